package runner

import "testing"

func TestAnOverrideThatSortsLastDoesNotTakeKeptState(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.write("main.tf", `output "files" { value = "seen: ${join(" ", fileset(".", "*"))}." }`)
		r.write("zzz_override.tf", "terraform {\n  backend \"local\" {}\n}\n")
		r.write("é_override.tf.json", `{"terraform": {"backend": {"local": {"path": "moved.tfstate"}}}}`)
		r.deploy()
		r.has(string(r.Get().State), "seen: main.tf zzz_override.tf é_override.tf.json.")
	})
}
