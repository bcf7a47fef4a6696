package testkit

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

// ProviderMirror returns a filesystem mirror with the providers hashicorp/null
// and hashicorp/archive, for both engines.
func ProviderMirror(t testing.TB) string {
	t.Helper()
	NeedsTools(t)
	mirror := filepath.Join(Root(), ".tools", "plugins")
	for _, registry := range []string{"registry.terraform.io", "registry.opentofu.org"} {
		for _, name := range []string{"null", "archive"} {
			dir := filepath.Join(mirror, registry, "hashicorp", name)
			versions, _ := os.ReadDir(dir)
			if len(versions) > 0 {
				if _, err := os.Stat(filepath.Join(dir, versions[0].Name(), runtime.GOOS+"_"+runtime.GOARCH)); err == nil {
					continue
				}
			}
			t.Fatalf("the %s provider is not in %s: run make tools", name, dir)
		}
	}
	return mirror
}

// CLIConfig writes a file for TF_CLI_CONFIG_FILE and returns its path. An engine
// that reads it takes providers from the given mirrors and from no registry.
func CLIConfig(t testing.TB, mirrors ...string) string {
	t.Helper()
	text := "disable_checkpoint = true\nprovider_installation {\n"
	for _, mirror := range mirrors {
		text += fmt.Sprintf("  filesystem_mirror {\n    path = %q\n  }\n", mirror)
	}
	path := filepath.Join(t.TempDir(), "mirror.tfrc")
	if err := os.WriteFile(path, []byte(text+"}\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}
