package runner

import (
	"reflect"
	"testing"
)

func TestReadModuleReadsEverySyntaxAndSkipsWhatIsBroken(t *testing.T) {
	r := &rig{TB: t, source: t.TempDir()}
	r.write("a.tf", "\ufeffvariable \"a\" { ephemeral = true }\r\nvariable \"b\" { ephemeral = false }\r\nresource \"terraform_data\" \"x\" {}\r\n")
	r.write("b.tf.json", `{"variable": {"c": {"ephemeral": true}, "d": {"const": true}}, "data": {"aws_region": {"x": {}}}}`)
	r.write("c.tofu", `variable "e" { ephemeral = true }`)
	r.write("broken.tf", "resource {")
	r.write("broken.tf.json", "[")
	r.write("notes.txt", `variable "no" { ephemeral = true }`)
	want := module{ephemeral: map[string]bool{"a": true, "c": true, "e": true}, constants: true}
	if got := readModule(r.source); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v", got)
	}
}
