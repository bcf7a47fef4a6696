package engine

import (
	"fmt"
	"testing"
)

// The fingerprints are those that the makers publish, and that docs/engines.md repeats.
func TestBuiltInKeys(t *testing.T) {
	for name, want := range map[string]string{
		Terraform: "C874011F0AB405110D02105534365D9472D7468F",
		OpenTofu:  "E3E6E43D84CB852EADB0051D0C0AF313E5FD9F80",
	} {
		keys, err := readKeys(makers[name].key)
		if err != nil || len(keys) != 1 {
			t.Fatalf("%s: %d keys, %v", name, len(keys), err)
		}
		if got := fmt.Sprintf("%X", keys[0].PrimaryKey.Fingerprint); got != want {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestMakersAddresses(t *testing.T) {
	t.Setenv(EnvMirror, "")
	for name, want := range map[string]string{
		Terraform: "https://releases.hashicorp.com/terraform/index.json https://releases.hashicorp.com/terraform/1.9.0/file",
		OpenTofu:  "https://get.opentofu.org/tofu/api.json https://github.com/opentofu/opentofu/releases/download/v1.9.0/file",
	} {
		s, err := Finder{}.source(makers[name])
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(s.indexURL, s.file("1.9.0", "file")); got != want {
			t.Errorf("%s: %s", name, got)
		}
	}
}
