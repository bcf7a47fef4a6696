package runner

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/testkit/brokertest"
)

func TestAnOverrideThatSortsLastDoesNotTakeKeptState(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.write("main.tf", `output "files" { value = "seen: ${join(" ", fileset(".", "*"))}." }`)
		r.write("zzz_override.tf", "terraform {\n  backend \"local\" {}\n}\n")
		r.write("é_override.tf.json", `{"terraform": {"backend": {"local": {"path": "moved.tfstate"}}}}`)
		r.deploy()
		r.has(string(r.Get().State), "seen: main.tf zzz_override.tf é_override.tf.json.")
	})
}

// writesBackend is a script that gives the stack a local backend at path.
func writesBackend(path string) string {
	return `printf 'terraform {\n  backend "local" { path = "%s" }\n}\n' "` + path + `" >backend.tf`
}

func TestABackendThatAScriptWritesIsUsed(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.provision("echo made >>$SCRATCH/ran")
		r.work.Hooks.BeforeInit = scripts(writesBackend("$SCRATCH/own.tfstate"))
		left := r.deploy().Result().State
		if want := plan.MarkOf([]byte(r.read(r.scratch, "own.tfstate"))); !left.Own || left.StateMark != want || left.Count != 1 || r.Get().Writes > 0 {
			r.Errorf("the apply left %+v, and wrote kept state %d times", left, r.Get().Writes)
		}
		r.rests(job.Plan)

		// One that would leave the state in the tree gets kept state.
		r.work.Hooks.BeforeInit = scripts(writesBackend("states/app.tfstate"))
		if left := r.deploy().Result().State; left.Own || !plan.StateManages(r.Get().State) {
			r.Errorf("the apply left %+v", left)
		}
	})
}

func TestAnUnlockUsesTheBackendThatAScriptWrites(t *testing.T) {
	eachEngine(t, func(r *rig) {
		b := r.useBucket("")
		b.with(func() { b.open, b.objects["app.tflock"] = true, `{"ID":"3f2a-lock"}` })
		dir := filepath.Join(r.source, r.work.Stack.Dir)
		r.must(os.Rename(filepath.Join(dir, "backend.tf"), filepath.Join(dir, "backend.in")))
		r.work.Role, r.work.Unlock, r.work.Stack.State = true, "3f2a-lock", stack.State{Kept: true}
		r.work.Hooks.BeforeInit = scripts("cp backend.in backend.tf")
		r.run(r.add(job.Unlock), job.Succeeded)
		b.with(func() { r.equal("the lock", b.objects["app.tflock"], "") })
	})
}

func TestAPlanRefusesWhatAScriptWouldDoToTheStateInVain(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.write("main.tf", `resource "terraform_data" "a" {}`)
		r.write("theirs", firstState)
		for want, hooks := range map[string]flow.Hooks{
			"leaves the repository":                       {BeforeInit: scripts(writesBackend("../../../lost.tfstate"))},
			"wrote the state envs/app/terraform.tfstate":  {BeforeInit: scripts("cp theirs terraform.tfstate")},
			"write the backend in before_init":            {Before: scripts(writesBackend("$SCRATCH/late.tfstate"))},
			"the plan would not be for the stack's state": {Before: scripts("rm -r *override.tf .terraform")},
			"only an apply may write it":                  {Before: scripts(`"$STEPFORM_ENGINE" state push theirs`)},
		} {
			r.work.Hooks = hooks
			r.has(r.run(r.add(job.Plan), job.Failed).Result().Error, want)
		}
		r.ownBackend()
		r.work.Stack.BackendConfig, r.work.Hooks = nil, flow.Hooks{BeforeInit: scripts("rm backend.tf")}
		r.has(r.run(r.add(job.Plan), job.Failed).Result().Error, "a job would lose it")
	})
}

func TestACommittedStateStaysAsItIs(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.write("terraform.tfstate", firstState)
		r.write("terraform.tfstate.d/eu/terraform.tfstate", firstState)
		r.write("main.tf", `output "o" { value = jsondecode(file("terraform.tfstate")).serial }`)
		r.Set(func(s *brokertest.Shared) { s.State = []byte(firstState) })
		r.deploy()
		r.equal("the committed serial", r.output("o"), "0")
		r.rests(job.Plan)
	})
}
