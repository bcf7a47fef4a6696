package runner

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
)

// fiveAndThen is five resources, and then one that runs script.
func fiveAndThen(script string) string {
	return `
		resource "terraform_data" "done" { count = 5 }
		resource "terraform_data" "last" {
		  depends_on = [terraform_data.done]
		  provisioner "local-exec" { command = "` + script + `" }
		}`
}

func TestAKilledEngineLeavesWhatItWouldByHand(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.write("main.tf", fiveAndThen("kill -KILL $PPID"))
		got := r.run(r.addApply(r.plan()), job.Failed).Result()
		r.has(got.Error, "lock id "+r.Get().Holder.ID, "signal: killed")
		kept := plan.MarkOf(r.Get().State)
		if got.State.StateMark != kept || got.ErroredState {
			r.Errorf("the result is %+v, and the state %+v", got, kept)
		}
		// OpenTofu saves no state more often than every 20 seconds, so the error must name the rest.
		if named := strings.Count(got.Error, "], with id "); kept.Count+named != 5 || named > 0 && r.work.Stack.Engine != engine.OpenTofu {
			r.Errorf("the state has %d objects, and the error is %s", kept.Count, got.Error)
		}
	})
}

func TestKeptStateIsStoredWhileTheApplyRuns(t *testing.T) {
	r := oneEngine(t)
	r.write("main.tf", strings.Replace(fiveAndThen("while [ -d $SCRATCH ]; do sleep 0.2; done"), "5", "60", 1))
	j := r.addApply(r.plan())
	wait := r.start(r.Context(), j)
	r.await("what is finished to be stored", func() bool { return plan.MarkOf(r.Get().State).Count == 60 })
	if writes := r.Get().Writes; writes > 30 {
		r.Errorf("60 resources made %d versions", writes)
	}
	j.Cancel()
	r.must(wait())
}

func TestARefusedWriteStopsTheApply(t *testing.T) {
	r := oneEngine(t)
	j := r.hangingApply()
	r.Set(failRoute(job.RouteStateCommit, http.StatusConflict))
	r.has(r.run(j, job.Failed).Result().Error, "--errored run-1", "refused with 409")
	r.has(string(j.Object(job.ObjectErroredState)), `"done"`)
}

func TestAHalfWrittenStateIsNeverStored(t *testing.T) {
	r := oneEngine(t)
	r.write("main.tf", `resource "terraform_data" "a" {}`)
	r.deploy()
	before := string(r.Get().State)
	r.provision("true")
	r.write("more.tf", `resource "terraform_data" "b" {}`)
	r.wrapEngine(`printf '{"version": 4, "serial": 9, "lin' >../../../../state/default/terraform.tfstate; kill -KILL $$`)
	if got := r.run(r.addApply(r.plan()), job.Failed).Result(); got.ErroredState || got.State.Count != 1 {
		r.Errorf("the result is %+v", got)
	}
	r.equal("the state", string(r.Get().State), before)
}

func TestAnApplyThatWritesNoKeptStateFails(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.provision("true")
		r.work.Env["TF_CLI_ARGS_apply"] = job.Value{Text: "-state-out=" + r.scratch + "/elsewhere.tfstate"}
		r.has(r.run(r.addApply(r.plan()), job.Failed).Result().Error, "did not write the state that Stepform keeps")
	})
}

func TestWhatAnApplysScriptWritesIsKept(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.write("main.tf", `resource "terraform_data" "a" { count = 2 }`)
		planned := r.plan()
		r.work.Hooks.After = scripts(`"$STEPFORM_ENGINE" state rm 'terraform_data.a[1]'`, "exit 1")
		left := r.run(r.addApply(planned), job.Failed).Result().State
		if got := r.Get(); left.StateMark != plan.MarkOf(got.State) || left.Count != 1 || got.Holder != nil {
			r.Errorf("the apply left %+v, and the lock %+v", left, got.Holder)
		}
	})
}

func TestAStateThatFitsInNoFileIsStoredAndNotLogged(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.write("main.tf", `output "o" {
		  value     = "made-up-secret${join("", range(1000))}"
		  sensitive = true
		}`)
		// The limit is 1 KB at most, which leaves room for the engine's lock.
		r.wrapEngine(`trap '' XFSZ; ulimit -f 1; exec "$engine" "$@"`)
		applied := r.deploy()
		r.has(applied.Log(), "so the runner stores it")
		r.lacks(applied.Log(), "made-up-secret")
		r.has(r.output("o"), "made-up-secret")
	})
}
