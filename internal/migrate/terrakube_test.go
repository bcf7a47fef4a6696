package migrate

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stepform/stepform/internal/config/repoconfig"
)

func TestListsAndImportedCommands(t *testing.T) {
	dir := t.TempDir()
	tcl := base64.StdEncoding.EncodeToString([]byte("flow: [{type: terraformPlan, importCommands: {folder: \"/, other\"}, commands: [{runtime: GROOVY}]}]"))
	for name, text := range map[string]string{
		"commands.yaml": "commands: [{runtime: BASH, after: true, script: imported}]",
		"list.json":     fmt.Sprintf(`{"data": [{"attributes": {"name": "Plan/Apply", "tcl": %q}}, {"attributes": {"name": "plan apply", "tcl": %[1]q}}]}`, tcl),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	all, err := ReadTerrakube([]string{filepath.Join(dir, "list.json")})
	if err != nil || len(all) != 2 || all[0].Flow != "plan-apply" || all[1].Flow != "plan-apply-2" {
		t.Fatal(all, err)
	}
	c, err := repoconfig.ConvertTerrakube(all[0].Source, all[0].Data, dir)
	if err != nil || len(c.Refused) > 0 || !cmp.Equal(c.Flow[0].Plan.After, repoconfig.Scripts{{Shell: "bash", Run: "imported"}}) {
		t.Fatal(c, err)
	}
}

func FuzzListOfTemplates(f *testing.F) {
	f.Add([]byte(`{"data": {"attributes": {"tcl": "Zmxvdzo="}}}`))
	f.Add([]byte("flow: [{type: terraformPlan}]"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := listTemplates("t", data); err != nil && !strings.HasPrefix(err.Error(), "t:") {
			t.Errorf("no place in %q", err)
		}
	})
}
