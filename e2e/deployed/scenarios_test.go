//go:build deployed

package deployed

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/sfn"
	"github.com/aws/aws-sdk-go-v2/service/ssm"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/awsenv"
)

// stepform runs the command line against the deployment, signed in as who.
func (s *site) stepform(t *testing.T, who principal, args ...string) (stdout []byte, stderr string, status int) {
	t.Helper()
	return s.stepformIn(t, s.dir, who, args...)
}

func (s *site) stepformIn(t *testing.T, dir string, who principal, args ...string) (stdout []byte, stderr string, status int) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), filepath.Join(s.binaries(), "stepform"), append(args, "--json", "--server", s.URL)...)
	cmd.Dir, cmd.Env = dir, s.env(who, "HOME="+s.dir)
	return output(t, cmd)
}

func command[T any](t *testing.T, s *site, wantStatus int, args ...string) (document T) {
	t.Helper()
	stdout, stderr, status := s.stepform(t, operator, args...)
	if status != wantStatus || json.Unmarshal(stdout, &document) != nil {
		t.Fatalf("stepform %v: exit status %d\n%s%s", args, status, stdout, stderr)
	}
	return document
}

func (s *site) signIn(t *testing.T) {
	if who, err := s.Whoami(t.Context()); err != nil || who.Name != ana || !who.Admin {
		t.Errorf("got %+v, %v", who, err)
	}
	stranger := principal{operator.role, "ben"}
	if _, stderr, status := s.stepform(t, stranger, "runs"); status != 1 || !strings.Contains(stderr, "does not know "+stranger.arn()) {
		t.Errorf("a stranger got %d: %s", status, stderr)
	}
}

func (s *site) doctor(t *testing.T) {
	kinds := map[string]int{}
	for _, c := range command[api.Checks](t, s, 0, "doctor").Checks {
		kind, _, _ := strings.Cut(c.Name, " ")
		kinds[kind+" "+c.Status]++
	}
	for kind, want := range map[string]int{
		"broker ok": 1, "events ok": 1, "secret ok": 4, "role ok": 4, "reach ok": 2, "repository ok": 3,
		"CodeBuild ok": 2, "SES warning": 1, "sender ok": 1,
	} {
		if kinds[kind] != want {
			t.Errorf("want %d of %q in %v", want, kind, kinds)
		}
	}
}

// sessionsOf returns, for each role that a run's jobs were given, what the engine did with it.
func (s *site) sessionsOf(id string) map[string][]string {
	did := map[string][]string{}
	for _, c := range s.recorded(func(c call) bool { return strings.Contains(c.session, id) }) {
		what := c.action
		if what == "" {
			what = c.method + " " + c.path
		}
		did[c.role] = append(did[c.role], what)
	}
	return did
}

// bucket is the whole product: the command line, the AWS provider, the S3
// backend, and a profile whose role changes under the saved plan.
func (s *site) bucket(t *testing.T, embedded *engine) {
	r := command[api.Run](t, s, 3, "run", "--repository", "infra", "--stack", "bucket")
	s.awaitApproval(t, r)
	if _, err := s.s3().HeadBucket(t.Context(), &s3.HeadBucketInput{Bucket: aws.String("made-by-stepform")}); err == nil || r.Stacks[0].Counts.Add != 2 {
		t.Fatalf("before the approval: %v, %+v", err, r)
	}
	planned := s.sessionsOf(r.ID)
	if got := slices.Sorted(maps.Keys(planned)); !slices.Equal(got, []string{"shared-read", s.role("plan")}) {
		t.Errorf("the plan ran as %v", got)
	}
	for role, did := range planned {
		if slices.ContainsFunc(did, func(what string) bool {
			return !strings.HasPrefix(what, "Get") && !strings.HasPrefix(what, "GET ") && !strings.HasPrefix(what, "HEAD ")
		}) {
			t.Errorf("%s did more than read: %v", role, did)
		}
	}

	r = command[api.Run](t, s, 0, "approve", r.ID)
	if log := s.expect(t, r, run.Applied); strings.Contains(log, password) {
		t.Errorf("the log has the secret:\n%s", log)
	}
	applied := s.sessionsOf(r.ID)
	for role, want := range map[string][]string{
		s.role("apply"): {"PUT /team-state/bucket.tfstate.tflock", "PUT /made-by-stepform", "PUT /team-state/bucket.tfstate"},
		"shared-write":  {"PutParameter"},
	} {
		for _, what := range want {
			if !slices.Contains(applied[role], what) {
				t.Errorf("%s did not %s: %v", role, what, applied)
			}
		}
	}
	for role, did := range planned {
		if len(applied[role]) != len(did) {
			t.Errorf("the apply used %s: %v", role, applied[role][len(did):])
		}
	}
	minted := s.recorded(func(c call) bool { return c.params.Get("RoleSessionName") == "sf="+r.ID+",bucket,ana@example.com" })
	if len(minted) < 2 || minted[0].params.Get("SourceIdentity") != "ana@example.com" {
		t.Errorf("the apply's sessions do not name the approver: %v", minted)
	}

	_, err := s.s3().HeadBucket(t.Context(), &s3.HeadBucketInput{Bucket: aws.String("made-by-stepform")})
	check(t, err)
	parameter, err := ssm.NewFromConfig(s.aws).GetParameter(t.Context(), &ssm.GetParameterInput{Name: aws.String("/made-by-stepform"), WithDecryption: aws.Bool(true)})
	check(t, err)
	if state := s.object(t, "team-state", "bucket.tfstate"); *parameter.Parameter.Value != password || !strings.Contains(string(state), `"aws_s3_bucket"`) {
		t.Errorf("the parameter is %q, and the state\n%s", *parameter.Parameter.Value, state)
	}
	sameStates(t, s.states(t, r.ID), flows[0].trace(t, embedded))
}

// keptState reads and replaces the state that the stack "applied" left in the deployment's bucket.
func (s *site) preview(t *testing.T) {
	r := s.start(t, run.Preview, "secret")
	if s.expect(t, r, run.Failed); !strings.Contains(r.Stacks[0].Error, "password") || !strings.Contains(r.Stacks[0].Error, "preview") {
		t.Errorf("the preview does not say what it lacks: %s", r.Stacks[0].Error)
	}
}

// intercepting calls hook before each job of a kind, until the test ends.
func (s *site) intercepting(t *testing.T, kind job.Kind, hook func(launch) error) {
	s.intercept.Store(new(func(next launch) error {
		if next.name != s.name+"-"+string(kind) {
			return nil
		}
		return hook(next)
	}))
	t.Cleanup(func() { s.intercept.Store(nil) })
}

// failedBuild loses a job before its runner starts, as a failed image pull does.
func (s *site) failedBuild(t *testing.T) {
	s.intercepting(t, job.Plan, func(launch) error { return errors.New("no image") })
	r := s.start(t, run.Deploy, "waiting")
	s.expect(t, r, run.Failed)
	s.states(t, r.ID)
}

// claims tries a waiting job's id as the wrong callers, and then lets its own runner have it.
func (s *site) claims(t *testing.T) {
	ids, tried := make(chan string, 1), make(chan struct{})
	defer close(tried)
	s.intercepting(t, job.Plan, func(next launch) error {
		ids <- next.job
		<-tried
		return nil
	})
	r, err := s.Start(t.Context(), api.RunRequest{Repository: "infra", Stacks: []string{"waiting"}})
	check(t, err)
	eventually(t, "the plan's build", func() bool { return len(ids) > 0 })
	id := <-ids
	for who, want := range map[principal]string{
		{s.role("job-preview"), "AWSCodeBuild-1"}: "a preview runner cannot take this kind of job",
		operator: "not one of this deployment's runners",
	} {
		request, err := http.NewRequest(http.MethodPost, s.urls[s.name+"-broker"]+job.RouteClaim, strings.NewReader(`{"nonce": "0123456789abcdef"}`))
		check(t, err)
		request.Header.Set(job.HeaderID, id)
		request.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential="+s.key(who)+"/20260101/"+awsenv.Region+"/lambda/aws4_request")
		response, err := http.DefaultClient.Do(request)
		check(t, err)
		var refusal job.Refusal
		check(t, errors.Join(json.NewDecoder(response.Body).Decode(&refusal), response.Body.Close()))
		if response.StatusCode != http.StatusForbidden || !strings.Contains(refusal.Error, want) {
			t.Errorf("%s got %s: %s", who.role, response.Status, refusal.Error)
		}
	}
	tried <- struct{}{}
	s.awaitApproval(t, s.await(t, r.ID, func(status run.Status) bool { return status != run.Running }))
	_, err = s.Cancel(t.Context(), r.ID, api.Cancel{})
	check(t, err)
	s.expect(t, s.await(t, r.ID, run.Status.Ended), run.Canceled)
}

// aborted stops an execution as someone in the console might, and has settle clean up.
func (s *site) aborted(t *testing.T, settle func(t *testing.T, id string)) {
	r := s.start(t, run.Deploy, "waiting")
	s.awaitApproval(t, r)
	_, err := sfn.NewFromConfig(s.aws).StopExecution(t.Context(), &sfn.StopExecutionInput{ExecutionArn: s.execution(r.ID)})
	check(t, err)
	settle(t, r.ID)
	r = s.await(t, r.ID, run.Status.Ended)
	if s.expect(t, r, run.Failed); r.Status != run.RunFailed || !strings.Contains(r.Stacks[0].Error, "ended early") {
		t.Errorf("got %+v", r)
	}
	if _, err := s.Approve(t.Context(), r.ID, api.Decide{}); err == nil {
		t.Error("the plan can still be approved")
	}
}

// deliverStatus announces what Step Functions would, since moto's does not.
func (s *site) deliverStatus(t *testing.T, id string) {
	event := fmt.Sprintf(`{"source": "aws.states", "detail-type": "Step Functions Execution Status Change",
		"detail": {"executionArn": %q, "stateMachineArn": %q, "name": %q, "status": "ABORTED"}}`, *s.execution(id), localARN("states", "stateMachine:"+s.name), id)
	check(t, s.announce(t.Context(), []byte(event)))
}

func (s *site) sweep(t *testing.T, _ string) { s.fire(t, "sweep") }
