package runner

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/testkit/brokertest"
)

func scripts(texts ...string) (all []flow.Script) {
	for i, text := range texts {
		all = append(all, flow.Script{Name: fmt.Sprint("s", i), Run: text})
	}
	return all
}

// following offers an apply, or with the kind Plan a check, of a saved plan.
func (r *rig) following(planned *brokertest.Job, kind job.Kind, hooks flow.Hooks) *brokertest.Job {
	work := r.work
	work.Digest, work.Engine, work.Hooks, work.Check = planned.Result().Digest, planned.Result().Engine, hooks, kind == job.Plan
	return r.offer(kind, work, planned.Planned())
}

func TestScriptsAndInputsAcrossPlanCheckAndApply(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.ownBackend()
		r.write("main.tf", `variable "shape" {}
variable "text" { type = any }
variable "password" { sensitive = true }
variable "size" { type = list(number) }
variable "owner" {}
variable "passed" {}
output "all" { value = [var.shape.a[0], var.text, var.size[1], var.owner, var.passed, local.generated] }
output "secret" {
  value     = strrev(var.password)
  sensitive = true
}
output "private" { value = 1 }`)
		r.work.Stack.Exports = []string{"all", "secret"}
		r.work.Stack.Variables = map[string]string{"size": "[1, 2]", "owner": "repository"}
		r.work.Variables = map[string]job.Value{"owner": {Text: "operator"}}
		r.work.Inputs = job.Exports{
			"shape": {Value: json.RawMessage(`{"a": [true]}`)}, "text": {Value: json.RawMessage(`"${x} %{y}"`)}, "owner": {Value: json.RawMessage(`"upstream"`)},
			"password": {Value: json.RawMessage(`"hunter2-in"`), Sensitive: true}, "for-scripts": {Value: json.RawMessage(`7`)},
		}
		r.work.Hooks = flow.Hooks{
			BeforeInit: scripts(`echo 'locals { generated = "yes" }' >gen.tf; echo "in $STEPFORM_INPUT_password $STEPFORM_INPUT_for_scripts $STEPFORM_INPUT_shape"`),
			Before:     scripts(`echo TF_VAR_passed=on >>"$STEPFORM_ENV"; echo "export API_TOKEN=abcdefghij" >>"$STEPFORM_ENV"`),
			After: scripts(
				`cat "$STEPFORM_PLAN_JSON"; printf '\033[1m%s %s %s %s' "$STEPFORM_KIND" "$STEPFORM_STACK" "$STEPFORM_CHANGES" "$API_TOKEN" >"$STEPFORM_NOTES"`,
				`"$STEPFORM_ENGINE" show "$STEPFORM_PLAN" >/dev/null; echo junk >"$STEPFORM_PLAN"; echo junk >"$STEPFORM_ROOT/../saved.tfplan"`),
		}
		planned := r.plan()
		r.has(planned.Log(), `in *** 7 {"a":[true]}`, `"format_version"`, "owner is the operator's to set")
		r.lacks(planned.Log(), "hunter2-in", "ni-2retnuh", "undeclared")
		r.has(fmt.Sprint(planned.Result().Notes), "[{s0 plan envs/app true ***}]")

		r.work.Inputs["for-scripts"] = plan.Output{Value: json.RawMessage(`8`)}
		checked := r.run(r.following(planned, job.Plan, flow.Hooks{After: scripts(`"$STEPFORM_ENGINE" show -no-color "$STEPFORM_PLAN"`)}), job.Succeeded)
		r.has(checked.Log(), "Changes to Outputs")

		applied := r.run(r.following(planned, job.Apply, flow.Hooks{
			Before: scripts(`echo "planned with $STEPFORM_INPUT_for_scripts"; echo TF_VAR_passed=off >"$STEPFORM_ENV"`),
			After:  scripts(`echo "out $STEPFORM_OUTPUT_secret $STEPFORM_OUTPUT_private"; grep -q private "$STEPFORM_OUTPUTS"`),
		}), job.Succeeded)
		r.has(applied.Log(), "planned with 7", "out *** 1")
		for _, j := range []*brokertest.Job{applied, r.plan()} {
			want := `{"all":{"value":[true,"${x} %{y}",2,"operator","on","yes"]},"secret":{"value":"ni-2retnuh","sensitive":true}}`
			if got := string(j.Object(job.ObjectExports)); got != want || !j.Result().Exported {
				r.Errorf("got the exports %s", got)
			}
		}
	})
}

func TestAnApplysScriptsCannotSwapThePlanOrHideThatItWasApplied(t *testing.T) {
	r := oneEngine(t)
	r.provision(`echo applied >>"$SCRATCH/count"`)
	planned, report := r.plan(), scripts("exit 9", `echo "$STEPFORM_ERROR" >"$STEPFORM_NOTES"`)

	swapped := r.run(r.following(planned, job.Apply, flow.Hooks{Before: scripts(`echo >>"$STEPFORM_ROOT/../saved.tfplan"`), OnFailure: report}), job.Failed).Result()
	r.has(swapped.Error, "a script changed the saved plan")
	r.has(fmt.Sprint(swapped.Notes), "a script changed the saved plan")

	stopped := r.run(r.following(planned, job.Apply, flow.Hooks{Before: scripts("false")}), job.Failed).Result()
	r.has(stopped.Error, `nothing was applied, because the script "s0" failed`)

	failed := r.run(r.following(planned, job.Apply, flow.Hooks{After: scripts("echo smoke; false; echo never"), OnFailure: report}), job.Failed).Result()
	if want := "the apply itself succeeded, but the script \"s0\" failed with exit status 1\n\nsmoke"; failed.Error != want || failed.Outputs == "" {
		t.Errorf("got %+v", failed)
	}
	if count := r.read(r.scratch, "count"); count != "applied\n" {
		t.Errorf("got %q", count)
	}
}

func TestTheWaysInWhichAScriptFails(t *testing.T) {
	r := oneEngine(t)
	r.provision("true")
	for want, script := range map[string]flow.Script{
		"did not end within its timeout of 1s":              {Run: "sleep 600", Timeout: time.Second},
		"failed with exit status 127":                       {Run: "true", Shell: "no-such-shell"},
		"a line, number 2, that is not NAME=value":          {Run: `printf 'A=1\nhunter2' >"$STEPFORM_ENV"`},
		"the reserved name TF_CLI_ARGS_plan":                {Run: `echo TF_CLI_ARGS_plan=-destroy >"$STEPFORM_ENV"`},
		"the name SCRATCH, which the rule":                  {Run: `echo SCRATCH=x >"$STEPFORM_ENV"`},
		"failed with exit status 3\n\nown " + r.scratch[:4]: {Run: `echo "$A $SCRATCH"; exit 3`, Env: map[string]string{"A": "own", "SCRATCH": "mine"}},
	} {
		script.OnFailure = scripts(`echo own >"$STEPFORM_NOTES"`)
		advisory := flow.Script{Name: "lint", Run: "false", ContinueOnError: true}
		r.work.Hooks = flow.Hooks{BeforeInit: []flow.Script{advisory, script}, OnFailure: scripts(`echo job >"$STEPFORM_NOTES"`)}
		result := r.run(r.add(job.Preview), job.Failed).Result()
		r.has(result.Error, want)
		r.lacks(result.Error, "hunter2")
		r.has(fmt.Sprint(result.Notes), `"lint" failed with exit status 1, and the flow carried on} {s0 own} {s0 job}]`)
	}

	r.work.Hooks = flow.Hooks{BeforeInit: scripts("echo holding; sleep 600"), OnFailure: scripts("echo cleaning")}
	j := r.add(job.Plan)
	wait := r.start(t.Context(), j)
	j.AwaitLog("holding")
	j.Cancel()
	r.must(wait())
	r.lacks(r.ended(j, job.Canceled).Log(), "cleaning")
}

func TestConditionsAreTriedOnceBeforeInit(t *testing.T) {
	r := oneEngine(t)
	r.provision("true")
	ecs := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if !strings.Contains(request.Header.Get("Authorization"), "Credential=plan-") {
			w.WriteHeader(http.StatusForbidden)
		}
		fmt.Fprint(w, `{"services":[]}`)
	}))
	defer ecs.Close()
	r.opts.Environ = append(r.opts.Environ, "AWS_ENDPOINT_URL="+ecs.URL)
	r.work.Role, r.work.Region = true, "eu-west-1"
	r.work.Inputs = job.Exports{"name": {Value: json.RawMessage(`"shop"`)}}
	r.work.Hooks = flow.Hooks{OnFailure: scripts("echo paging")}
	probe := func(text string) flow.Condition { return flow.Condition{Probe: &scripts(text)[0]} }
	service := flow.Condition{ECSService: &flow.ECSService{Cluster: "${name}-eu", Service: "web"}}

	for want, condition := range map[string]flow.Condition{
		"shop-eu has no service web": service, "shop is down": probe(`echo a; echo "$STEPFORM_INPUT_name is down"; false`), "it failed with exit status 1": probe("false"),
	} {
		r.work.WaitFor = []flow.Condition{probe("true"), condition}
		j := r.run(r.add(job.Plan), job.Unready)
		r.lacks(j.Log(), "Initializing", "paging")
		if result := j.Result(); result.Unmet != 1 || result.Error != want {
			t.Errorf("got %+v, want %q", result, want)
		}
	}

	r.work.WaitFor = []flow.Condition{probe("./missing.sh")}
	r.has(r.run(r.add(job.Plan), job.Failed).Result().Error, "checking the probe s0", "127")
	r.work.Role, r.work.WaitFor = false, []flow.Condition{service}
	r.has(r.run(r.add(job.Plan), job.Failed).Result().Error, "has no plan_role")
}
