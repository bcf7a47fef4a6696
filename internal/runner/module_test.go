package runner

import (
	"os"
	"reflect"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/text/mask"
)

func TestReadModuleReadsEverySyntaxAndSkipsWhatIsBroken(t *testing.T) {
	r := &rig{TB: t, source: t.TempDir()}
	r.write("a.tf", "\ufeffvariable \"a\" { ephemeral = true }\r\nvariable \"b\" { ephemeral = false }\r\nresource \"terraform_data\" \"x\" {}\r\n")
	r.write("b.tf.json", `{"variable": {"c": {"ephemeral": true}, "d": {"const": true}}, "data": {"aws_region": {"x": {}}}}`)
	r.write("c.tofu", `variable "e" { ephemeral = true }`)
	r.write("broken.tf", "resource {")
	r.write("broken.tf.json", "[")
	r.write("notes.txt", `variable "no" { ephemeral = true }`)
	want := map[string]bool{"a": true, "c": true, "e": true}
	if ephemeral, constants := readModule(r.source); !reflect.DeepEqual(ephemeral, want) || !constants {
		t.Errorf("got %v, %t", ephemeral, constants)
	}
}

func TestTheEngineKnowsOfVariablesThatAScriptDeclares(t *testing.T) {
	j := &claimedJob{secrets: new(mask.Set), log: newJobLog(new(mask.Set)), grace: time.Minute}
	j.Work = &job.Work{}
	j.Work.Hooks.BeforeInit = scripts(`echo 'variable "late" { ephemeral = true }' >late.tf`)
	tree, err := os.OpenRoot(t.TempDir())
	must(t, err)
	defer tree.Close()
	s := &session{
		claimedJob: j, dir: t.TempDir(), stackDir: tree.Name(), tree: tree, env: map[string]string{},
		cli: &engine.CLI{Binary: engine.Binary{Name: engine.Terraform, Path: "/bin/true"}},
	}
	must(t, (&flowJob{claimedJob: j, session: s}).beforeInit(t.Context()))
	if !s.cli.Ephemeral["late"] {
		t.Errorf("the ephemeral variables are %v", s.cli.Ephemeral)
	}
}
