//go:build deployed

package deployed

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/sfn"
	"github.com/coreos/go-oidc/v3/oidc"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/drift"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/store/dynamo"
	"github.com/stepform/stepform/internal/testkit"
)

// only returns the run as if it had one stack.
func only(r api.Run, path string) api.Run {
	r.Stacks = slices.DeleteFunc(slices.Clone(r.Stacks), func(s api.Stack) bool { return s.Path != path })
	return r
}

func (s *site) awaitStack(t *testing.T, id, path string, enough func(api.Stack) bool) (r api.Run) {
	t.Helper()
	eventually(t, path+" in run "+id, func() bool {
		r = only(s.await(t, id, func(run.Status) bool { return true }), path)
		return r.Status.Ended() || len(r.Stacks) == 1 && (enough(r.Stacks[0]) || r.Stacks[0].Status.Ended())
	})
	return r
}

// guarded takes one stack through every feature that needs a job, since each job is slow.
func (s *site) guarded(t *testing.T, config string, mirror *testkit.NetworkMirror) {
	check(t, os.WriteFile(filepath.Join(s.scratch(s.name), "world"), []byte("as planned"), 0o600))
	r, err := s.Start(t.Context(), api.RunRequest{Repository: "infra", Stacks: []string{"guarded", "impatient"}})
	check(t, err)
	for _, step := range []struct {
		name string
		test func(t *testing.T, id string)
	}{
		{"signal", s.signal},
		{"denial and waiver", s.waiver},
		{"deploy while a run waits", func(t *testing.T, id string) { s.redeployed(t, id, config) }},
		{"identity token", s.identityToken},
		{"scheduled drift", s.scheduledDrift},
		{"provider store", func(t *testing.T, _ string) { s.providerStore(t, mirror) }},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.test(t, r.ID) }) {
			return
		}
	}
}

func (s *site) signal(t *testing.T, id string) {
	// Nothing but the timeout of the state Turn can end this one.
	s.expect(t, s.awaitStack(t, id, "impatient", func(api.Stack) bool { return false }), run.Expired)
	r := s.awaitStack(t, id, "guarded", func(s api.Stack) bool { return s.Wait != nil })
	if states, _ := s.history(t, id); r.Stacks[0].Wait == nil || r.Stacks[0].Wait.Signal != "go" || slices.Contains(states, "Plan") {
		t.Fatalf("it does not wait for the signal: %+v, after %v", r, states)
	}
	if woken := command[api.Signals](t, s, 0, "signal", "go", "--repository", "infra").Woken; !slices.Equal(woken, []api.Woken{{Run: id, Path: "guarded"}}) {
		t.Errorf("the signal woke %v", woken)
	}
}

func (s *site) waiver(t *testing.T, id string) {
	r := s.awaitStack(t, id, "guarded", func(s api.Stack) bool { return s.Status == run.AwaitingApproval })
	s.awaitApproval(t, r)
	said, _ := json.Marshal(r.Stacks[0].Policy)
	if !r.Stacks[0].Approval.Waiver || !strings.Contains(string(said), "the operator forbids") || !strings.Contains(string(said), "the repository guards") {
		t.Fatalf("both sets should deny the plan: %s", said)
	}
	if _, err := s.Approve(t.Context(), id, api.Decide{}); err == nil {
		t.Fatal("a denied plan was approved")
	}
	r, err := s.Waive(t.Context(), id, api.Waive{Reason: "it is a test"})
	check(t, err)
	r = only(r, "guarded")
	s.expect(t, r, run.AwaitingApproval)
	if gate := r.Stacks[0].Approval; gate.Waiver || !gate.MayApprove || len(gate.Decisions) != 1 || !gate.Decisions[0].Waiver {
		t.Errorf("after the waiver: %+v", gate)
	}
}

// redeployed changes the definition, the tasks, every function and the repository's name under a waiting execution, which then applies.
func (s *site) redeployed(t *testing.T, id, config string) {
	definition := func() string {
		machine, err := sfn.NewFromConfig(s.aws).DescribeStateMachine(t.Context(), &sfn.DescribeStateMachineInput{StateMachineArn: new(localARN("states", "stateMachine:"+s.name))})
		check(t, err)
		return *machine.Definition
	}
	old := definition()
	s.repository = "platform"
	config = strings.NewReplacer("name: infra", "name: platform", "repository: infra", "repository: platform").Replace(config)
	s.update(t, strings.NewReplacer("\naws:\n", "\naws:\n  fargate: {timeout: 5h}\n", "teams: [sre]", "teams: [sre, release]").Replace(config))
	if who, err := s.Whoami(t.Context()); err != nil || !slices.Contains(who.Teams, "release") || definition() == old {
		t.Fatalf("the definition or the configuration is still the old one: %+v, %v", who, err)
	}
	_, err := s.Approve(t.Context(), id, api.Decide{})
	check(t, err)
	s.states(t, id)
	s.expect(t, only(s.await(t, id, run.Status.Ended), "guarded"), run.Applied)
	// CloudFormation deregisters the revision that it replaces, and an old execution could not run that.
	for _, c := range s.recorded(func(c call) bool { return c.action == "RunTask" }) {
		if task := c.params.Get("taskDefinition"); strings.Contains(filepath.Base(task), ":") {
			t.Errorf("the definition names a revision: %s", task)
		}
	}
}

// identityToken checks the token that the apply had, as a cloud would.
func (s *site) identityToken(t *testing.T, id string) {
	raw, err := os.ReadFile(filepath.Join(s.scratch(s.name), "token"))
	check(t, err)
	ctx := oidc.ClientContext(t.Context(), s.visitor(t).client)
	issuer, err := oidc.NewProvider(ctx, s.public())
	check(t, err)
	token, err := issuer.Verifier(&oidc.Config{ClientID: "https://vault.example.com"}).Verify(ctx, string(raw))
	check(t, err)
	var claims struct {
		Run       string
		Approvers []string
	}
	check(t, token.Claims(&claims))
	if token.Subject != "repo:infra:stack:guarded:job:apply" || claims.Run != id || !slices.Equal(claims.Approvers, []string{ana}) {
		t.Errorf("the token is for %s, with %+v", token.Subject, claims)
	}
}

// scheduledDrift delivers the schedule's own input twice, as Scheduler may.
func (s *site) scheduledDrift(t *testing.T, _ string) {
	check(t, os.WriteFile(filepath.Join(s.scratch(s.name), "world"), []byte("changed by hand"), 0o600))
	target := s.template.OfType("AWS::Scheduler::Schedule")[0].Properties.At("Target")
	input := strings.Replace(target.At("Input").String(), "<aws.scheduler.scheduled-time>", time.Now().UTC().Format(time.RFC3339), 1)
	function := s.template.Find("AWS::Lambda::Function", target.At("Arn").String()).Name
	deliver := func() {
		s.note(call{principal: principal{role: strings.TrimPrefix(target.At("RoleArn").String(), rolePrefix)}, path: "/2015-03-31/functions/" + function + "/invocations"})
		if answer, _ := s.functions[function].invoke([]byte(input)); string(answer) != noFailures {
			t.Fatalf("the function answered %s to %s", answer, input)
		}
	}
	checks := func() []api.Run {
		page, err := s.Runs(t.Context(), api.RunFilter{Repository: s.repository})
		check(t, err)
		return slices.DeleteFunc(page.Runs, func(r api.Run) bool { return r.Kind != run.Drift })
	}
	if deliver(); len(checks()) != 1 {
		t.Fatalf("the schedule started %+v", checks())
	}
	id := checks()[0].ID
	s.states(t, id)
	s.expect(t, s.await(t, id, run.Status.Ended), run.Drifted)
	if deliver(); len(checks()) != 1 {
		t.Errorf("a repeat started another check: %+v", checks())
	}
	status := command[api.Drift](t, s, 2, "drift", "--status", "--repository", s.repository)
	if !slices.ContainsFunc(status.Stacks, func(d api.StackDrift) bool { return d.Path == "guarded" && d.Status == drift.Drifted && d.Run == id }) {
		t.Errorf("got %+v", status)
	}
}

// providerStore looks back at the plan, the apply and the check, each of which began with an empty disk.
func (s *site) providerStore(t *testing.T, mirror *testkit.NetworkMirror) {
	var methods []string
	for _, c := range s.recorded(func(c call) bool { return c.role == s.role("broker") && strings.Contains(c.path, "/providers/") }) {
		methods = append(methods, c.method)
	}
	// The stack has no lock file. So its plan downloads the provider, and then looks for the zip and the unpacked package,
	// and adds each. Its apply has the plan's lock file, and takes the package. The check downloads, and finds both.
	if want := strings.Fields("GET PUT GET PUT GET GET GET"); !slices.Equal(methods, want) {
		t.Errorf("the provider store saw %v, want %v", methods, want)
	}
	if n := mirror.Downloads(); n != 2 {
		t.Errorf("the provider was downloaded %d times, want 2", n)
	}
}

// uploadedTree plans an edit that is in no commit.
func (s *site) uploadedTree(t *testing.T) {
	clone := testkit.NewRepo(t)
	clone.Git("remote", "add", "origin", s.origin)
	clone.Git("pull", "-q", "origin", "main")
	clone.Write(map[string]string{"waiting/draft.tf": `resource "terraform_data" "uncommitted" {}`})
	stdout, stderr, status := s.stepformIn(t, clone.Dir, operator, "plan", "waiting", "--repository", "infra")
	var r api.Run
	if status != 0 || json.Unmarshal(stdout, &r) != nil || !r.Uploaded || !strings.Contains(stderr, "terraform_data.uncommitted") {
		t.Fatalf("exit status %d\n%s%s", status, stdout, stderr)
	}
	if s.expect(t, r, run.Planned); r.Stacks[0].Counts.Add != 2 {
		t.Errorf("got %+v", r.Stacks[0])
	}
}

// pruning makes every run two years old, and then gives the site its first tick.
func (s *site) pruning(t *testing.T) {
	keys := func() (all []string) {
		page, err := s.s3().ListObjectsV2(t.Context(), &s3.ListObjectsV2Input{Bucket: new(s.template.Outputs["Bucket"])})
		check(t, err)
		for _, object := range page.Contents {
			all = append(all, *object.Key)
		}
		return all
	}
	records := dynamo.New(s.aws, s.template.Outputs["Table"])
	runs, err := store.List[run.Run](t.Context(), records, store.Query{Partition: "runs"})
	check(t, err)
	repository, err := store.Get[run.Repository](t.Context(), records, store.Key{Partition: "repositories", Sort: "infra"})
	check(t, err)
	gone := []string{"runs/"}
	for _, r := range runs {
		_, err := store.Update(t.Context(), records, store.Key{Partition: "runs", Sort: r.ID}, func(r *run.Run) error {
			r.Created, r.Ended = r.Created.AddDate(-2, 0, 0), r.Ended.AddDate(-2, 0, 0)
			return nil
		})
		check(t, err)
		// Nothing was ever applied from these, so no destroy needs their source. The last deploy's has the catalog.
		if slices.Equal(r.Request.Stacks, []string{"waiting"}) && r.ID != run.SourceRun(repository.Catalog) {
			gone = append(gone, fmt.Sprint("source/", r.ID, "/"))
		}
	}
	want := keys()
	for _, prefix := range gone {
		had := len(want)
		if want = slices.DeleteFunc(want, func(key string) bool { return strings.HasPrefix(key, prefix) }); len(want) == had {
			t.Errorf("there is nothing under %s to prune", prefix)
		}
	}
	s.fire(t, "tick")
	eventually(t, "the pass to end", func() bool {
		progress, err := store.GetOrZero[struct{ Finished time.Time }](t.Context(), records, store.Key{Partition: "retention", Sort: "progress"})
		check(t, err)
		return !progress.Finished.IsZero()
	})
	if got := keys(); !slices.Equal(got, want) {
		t.Errorf("the bucket has\n%v\nwant\n%v", got, want)
	}
	if state, err := s.PullState(t.Context(), api.StateRef{Repository: s.repository, Stack: "applied"}, 0); err != nil || !strings.Contains(string(state), "terraform_data") {
		t.Errorf("the state is %s, %v", state, err)
	}
}
