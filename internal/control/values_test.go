package control_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/store"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
	"github.com/stepform/stepform/internal/variables"
)

// sized declares the variable size.
func sized(version string) stack.Stack {
	s := pt.Stack("a", version)
	s.Declared = []string{"size"}
	return s
}

func ruleWith(settings string) string {
	return pt.Base + "rules:\n  - {match: '**', " + settings + "}\n"
}

func setRule(t *testing.T, rig *pt.Rig, settings string) {
	t.Helper()
	rig.Quiet()
	rig.Access.Config = ok(deployment.Parse("deployment.yaml", []byte(ruleWith(settings))))(t)
}

// withSecret is a deployment that has applied "a" with a secret for its size. An empty secret cannot be read.
func withSecret(t *testing.T) (rig *pt.Rig, rotate func(string)) {
	t.Parallel()
	var value atomic.Value
	value.Store("small")
	rig = pt.New(t, ruleWith("variables: {size: {secret: 'ssm:size', preview: {secret: 'ssm:other'}}}"))
	rig.Broker.Secrets = func(context.Context, deployment.Secret) (string, error) {
		if value.Load() == "" {
			return "", errOutage
		}
		return value.Load().(string), nil
	}
	rig.Control.Rehash = func(ctx context.Context, repository string) error {
		_, _, err := (variables.Hasher{DB: rig.DB, Access: rig.Access}).ReadSources(ctx, repository, rig.Broker.Sources())
		return err
	}
	rig.Commit(sized("v1"))
	rig.Deploy(run.Request{})
	return rig, func(to string) { value.Store(to) }
}

// differs is a plan with changes, as new values bring about.
func differs(rig *pt.Rig) { rig.SetWorld("a", "other") }

func TestWhichChangesOfARuleMakeAStackUnapplied(t *testing.T) {
	roles := func(account, name string) string {
		return "plan_role: 'arn:aws:iam::" + account + ":role/plan', apply_role: 'arn:aws:iam::" + account + ":role/" + name + "'"
	}
	for name, c := range map[string]struct {
		before, after string
		counts        bool
	}{
		"a value":              {"variables: {size: small}", "variables: {size: large}", true},
		"a new variable":       {"variables: {}", "variables: {size: small}", true},
		"a new empty variable": {"variables: {}", "variables: {size: ''}", true},
		"a removed variable":   {"variables: {size: small}", "variables: {}", true},
		"another secret":       {"variables: {size: {secret: 'ssm:a'}}", "variables: {size: {secret: 'ssm:b'}}", true},
		"env":                  {"env: {GOOGLE_PROJECT: a}", "env: {GOOGLE_PROJECT: b}", true},
		"the region":           {"region: eu-west-1", "region: eu-west-2", true},
		"the account":          {roles("111111111111", "apply"), roles("222222222222", "apply"), true},
		"a role's name":        {roles("111111111111", "apply"), roles("111111111111", "write"), false},
		"an undeclared one":    {"variables: {size: small, other: a}", "variables: {size: small, other: b}", false},
		"a preview's value":    {"variables: {size: {value: small, preview: a}}", "variables: {size: {value: small, preview: b}}", false},
		"the approvers":        {"variables: {size: small}", "variables: {size: small}, approval: {team: sre}", false},
	} {
		t.Run(name, func(t *testing.T) {
			rig := deployed(t, ruleWith(c.before), sized("v1"))
			setRule(t, rig, c.after)
			standing, stacks, jobs := "a:applied", "", ""
			if c.counts {
				standing, stacks, jobs = "a:unapplied", "a:unchanged", "plan a"
			}
			equal(t, "standing", standings(t, rig), standing)
			ends(t, rig, rig.Submit(push), run.Succeeded, stacks, jobs)
			equal(t, "standing after a push", standings(t, rig), "a:applied")
			ends(t, rig, rig.Submit(run.Request{}), run.Succeeded, "", "")
		})
	}
}

func TestARotatedSecretIsUnappliedAndNoDrift(t *testing.T) {
	rig, rotate := withSecret(t)
	rotate("large")
	differs(rig)
	equal(t, "standing", standings(t, rig), "a:unapplied")
	shown := ends(t, rig, rig.Submit(run.Request{Kind: run.Drift}), run.Succeeded, "a:planned", "drift a")
	contains(t, shown.Stacks[0].Note, "this is no drift")
	ends(t, rig, rig.Deploy(push), run.Succeeded, "a:applied", "plan a, apply a")
	equal(t, "standing", standings(t, rig), "a:applied")
	differs(rig)
	rig.AwaitStack(rig.Submit(run.Request{Kind: run.Drift}), "a", run.Drifted)
}

func TestChangingAValueBackSupersedesItsPlan(t *testing.T) {
	rig, rotate := withSecret(t)
	rotate("large")
	differs(rig)
	id := rig.Submit(push)
	rig.Await(id, run.Waiting)
	ends(t, rig, rig.Submit(push), run.Succeeded, "", "")
	rotate("small")
	ends(t, rig, rig.Submit(push), run.Succeeded, "a:unchanged", "")
	rig.Await(id, run.RunSuperseded)
	equal(t, "standing", standings(t, rig), "a:applied")
}

func TestTheValuesOnRecordAreThoseOfThePlan(t *testing.T) {
	rig, rotate := withSecret(t)
	differs(rig)
	rotate("when selected")
	held := rig.Hold(job.Plan, "a")
	id := rig.Submit(push)
	plan := held.Started()
	rotate("when planned")
	plan.Release(pt.Succeed)
	rig.Await(id, run.Waiting)
	rotate("when applied")
	rig.Approve(id, "a")
	rig.Await(id, run.Succeeded)
	for value, want := range map[string]string{"when selected": "a:unapplied", "when planned": "a:applied", "when applied": "a:unapplied"} {
		rotate(value)
		equal(t, value, standings(t, rig), want)
	}
	rotate("when selected")
	ends(t, rig, rig.Submit(push), run.Succeeded, "a:unchanged", "plan a")
}

func TestARotationDoesNotBringBackWhatWasDestroyed(t *testing.T) {
	rig, rotate := withSecret(t)
	id := ok(rig.Control.Submit(t.Context(), access.Itself, run.Request{Destroy: true, Stacks: []string{"a"}}, run.Origin{}))(t).ID
	rig.Approve(id, "a")
	rig.Await(id, run.Succeeded)
	rotate("large")
	ends(t, rig, rig.Submit(push), run.Succeeded, "", "")
}

func TestASecretThatCannotBeRead(t *testing.T) {
	rig, rotate := withSecret(t)
	rotate("")
	ends(t, rig, rig.Submit(push), run.Succeeded, "", "")
	shown := ends(t, rig, rig.Submit(run.Request{}), run.RunFailed, "a:failed", "plan a")
	contains(t, shown.Stacks[0].Error, "reading the secret for size")
	rotate("small")
	equal(t, "standing", standings(t, rig), "a:applied")
}

func TestAPreviewsPlanIsNotKeptAcrossARotation(t *testing.T) {
	rig, rotate := withSecret(t)
	pull := &run.Pull{Number: "1", Head: rig.Branch("change", sized("v2"))}
	previous := ""
	for _, c := range []struct{ value, jobs string }{{"small", "preview a"}, {"small", ""}, {"large", "preview a"}} {
		rotate(c.value)
		previous = rig.SubmitPull(run.Origin{Pull: pull, Previous: previous})
		ends(t, rig, previous, run.Succeeded, "a:planned", c.jobs)
	}
}

func ledgersOf(t *testing.T, rig *pt.Rig) []run.Ledger {
	return ok(rig.DB.Ledgers(t.Context(), "infra"))(t)
}

func TestNoStoredHashFollowsFromTheValuesAlone(t *testing.T) {
	t.Parallel()
	var hashes []string
	for range 2 {
		rig := pt.New(t, ruleWith("variables: {size: small}"))
		rig.Commit(sized("v1"))
		rig.Deploy(run.Request{})
		l := ledgersOf(t, rig)[0]
		hashes = append(hashes, l.Values.Variables, l.Values.Rule, l.Outputs)

		key := ok(rig.DB.HashKey(t.Context()))(t)
		record := ok(rig.DB.Records.Get(t.Context(), store.Key{Partition: "hash-key", Sort: "object"}))(t)
		equal(t, "the key is in its record", strings.Contains(string(record.Value), string(key)), false)
		another := records.New(rig.DB.Records, rig.DB.Objects, nil)
		equal(t, "another process's key", ok(another.HashKey(t.Context()))(t), key)
	}
	for i, hash := range hashes[:3] {
		if hash == hashes[i+3] {
			t.Errorf("two deployments both have the hash %q", hash)
		}
	}
}

func TestLedgersWithoutValuesOnRecord(t *testing.T) {
	rig := deployed(t, ruleWith("region: eu-west-1, variables: {size: small}"), sized("v1"), pt.Stack("b", "v1", "a"), pt.Stack("c", "v1"))
	rig.Quiet()
	for _, l := range ledgersOf(t, rig) {
		// The scripted runners' hash of outputs is the version.
		if l.Values, l.AttemptedValues, l.Outputs, l.Last.Spec.Declared = (run.Values{}), (run.Values{}), "v1", nil; l.Name == "b" {
			l.Upstream["a"] = "v1"
		}
		equal(t, "error", store.Set(t.Context(), rig.DB.Records, records.LedgerKey("infra", l.Name), l), nil)
	}
	equal(t, "standings", standings(t, rig), "a:applied b:applied c:applied")
	// The plan of a replaces the plain hash of its outputs, so b is planned once too.
	ends(t, rig, rig.Submit(push), run.Succeeded, "a:unchanged b:unchanged", "plan a, plan b")
	ends(t, rig, rig.Submit(run.Request{}), run.Succeeded, "", "")
	equal(t, "standings", standings(t, rig), "a:applied b:applied c:applied")
	setRule(t, rig, "region: eu-west-2, variables: {size: small}")
	equal(t, "standings in another region", standings(t, rig), "a:unapplied b:unapplied c:unapplied")
}

func TestARotatedEncryptionKeyIsUnappliedAndARotatedCredentialIsNot(t *testing.T) {
	for name, want := range map[string]string{job.Encryption: "a:unapplied", "API_TOKEN": "a:applied"} {
		t.Run(name, func(t *testing.T) {
			rig, rotate := withSecret(t)
			setRule(t, rig, "env: {"+name+": {secret: 'ssm:key'}}")
			differs(rig)
			rig.Deploy(run.Request{})
			equal(t, "standing", standings(t, rig), "a:applied")
			rotate("new")
			equal(t, "standing after the rotation", standings(t, rig), want)
		})
	}
}

func TestACheckoutIsToldItsRunsVariablesAndNoSecret(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, ruleWith("variables: {env: {value: prod, preview: dev}, password: {secret: 'ssm:password'}}"))
	rig.Commit()
	for kind, want := range map[run.Kind]string{run.Deploy: `map["env":"prod" "password":"\x00"]`, run.Preview: `map["env":"dev"]`} {
		var told atomic.Value
		rig.On(job.Checkout, "", pt.Work(func(j *pt.Job) (job.Result, error) {
			told.Store(fmt.Sprintf("%q", j.Description.Source.Rules[0].Variables))
			return job.Result{Outcome: job.Failed, Error: "that is all"}, nil
		}))
		rig.Await(rig.Submit(run.Request{Kind: kind}), run.RunFailed)
		equal(t, string(kind), told.Load().(string), want)
	}
}
