package main

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/testkit/brokertest"
)

const asRunner = "TEST_BINARY_IS_THE_RUNNER"

func TestMain(m *testing.M) {
	if os.Getenv(asRunner) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

// platform is a machine whose role's sessions have always just expired, and a
// function URL that checks signatures.
type platform struct {
	*brokertest.Broker
	t        *testing.T
	env      []string
	sessions atomic.Int32
}

func newPlatform(t *testing.T) *platform {
	t.Parallel()
	p := &platform{Broker: brokertest.New(t), t: t}
	role := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"AccessKeyId": "ASIA", "SecretAccessKey": "runner-key", "Token": "runner-%d", "Expiration": %q}`,
			p.sessions.Add(1), time.Now().UTC().Format(time.RFC3339))
	}))
	t.Cleanup(role.Close)
	p.Set(func(s *brokertest.Shared) { s.Fault = checkSignature })
	p.env = []string{
		asRunner + "=1", "PATH=" + filepath.Dir(testkit.Program(t, "terraform")) + ":" + os.Getenv("PATH"), "HOME=" + t.TempDir(),
		"AWS_REGION=eu-west-1", "AWS_EC2_METADATA_DISABLED=true", "AWS_CONTAINER_CREDENTIALS_FULL_URI=" + role.URL,
		job.EnvBroker + "=" + p.URL, envWorkDir + "=" + t.TempDir(),
	}
	return p
}

// checkSignature signs the request as it arrived, and compares.
func checkSignature(r *http.Request) int {
	if !strings.HasPrefix(r.URL.Path, "/v1/") {
		return 0
	}
	body, _ := io.ReadAll(r.Body)
	again, _ := http.NewRequest(r.Method, "http://"+r.Host+r.URL.Path, bytes.NewReader(body))
	for _, name := range []string{"Content-Type", job.HeaderID, job.HeaderSecret} {
		if value := r.Header.Get(name); value != "" {
			again.Header.Set(name, value)
		}
	}
	at, _ := time.Parse("20060102T150405Z", r.Header.Get("X-Amz-Date"))
	session := aws.Credentials{AccessKeyID: "ASIA", SecretAccessKey: "runner-key", SessionToken: r.Header.Get("X-Amz-Security-Token")}
	err := v4.NewSigner().SignHTTP(r.Context(), session, again, fmt.Sprintf("%x", sha256.Sum256(body)), "lambda", "eu-west-1", at)
	if err != nil || again.Header.Get("Authorization") != r.Header.Get("Authorization") {
		return http.StatusForbidden
	}
	return 0
}

func (p *platform) add(kind job.Kind, script string) *brokertest.Job {
	dir := p.t.TempDir()
	text := fmt.Sprintf("resource \"terraform_data\" \"a\" {\n  provisioner \"local-exec\" {\n    command = %q\n  }\n}\n", script)
	if os.WriteFile(filepath.Join(dir, "main.tf"), []byte(text), 0o644) != nil {
		p.t.Fatal("the source could not be written")
	}
	return p.AddWork(job.Description{Kind: kind, Work: work()}, dir)
}

func (p *platform) addApply(planned *brokertest.Job) *brokertest.Job {
	w := work()
	w.Digest, w.Engine = planned.Result().Digest, planned.Result().Engine
	return p.Add(job.Description{Kind: job.Apply, Work: w}, planned.Planned())
}

func work() *job.Work {
	return &job.Work{Stack: stack.Stack{Name: ".", Dir: ".", Engine: "terraform", State: stack.State{Kept: true}}}
}

func (p *platform) start(env ...string) *exec.Cmd {
	cmd := exec.CommandContext(p.t.Context(), os.Args[0])
	cmd.Env, cmd.Stderr = append(env, p.env...), &bytes.Buffer{}
	if err := testkit.StartAsOnLambda(cmd); err != nil {
		p.t.Fatal(err)
	}
	return cmd
}

func (p *platform) expect(j *brokertest.Job, outcome job.Outcome, text string) {
	p.t.Helper()
	if got := j.Result(); got.Outcome != outcome || !strings.Contains(got.Error, text) {
		p.t.Fatalf("got %+v, want %s with %q\n%s", got, outcome, text, j.Log())
	}
}

func TestOneJobFromTheEnvironment(t *testing.T) {
	p := newPlatform(t)
	planned := p.add(job.Plan, "env; echo half''way; exec sleep 600")
	// CodeBuild's Lambda compute has a runtime API, which must be left alone.
	if cmd := p.start(job.EnvID+"="+planned.ID, job.EnvTimeout+"=3600", "AWS_LAMBDA_RUNTIME_API="+strings.TrimPrefix(p.URL, "http://")); cmd.Wait() != nil {
		t.Fatal(cmd.Stderr)
	}
	p.expect(planned, job.Succeeded, "")
	if p.sessions.Load() < 2 {
		t.Error("the runner's credentials did not refresh")
	}

	applied := p.addApply(planned)
	cmd := p.start(job.EnvID + "=" + applied.ID)
	applied.AwaitLog("halfway")
	if cmd.Process.Signal(syscall.SIGTERM) != nil || cmd.Wait() != nil {
		t.Fatal(cmd.Stderr)
	}
	p.expect(applied, job.Interrupted, "")
	if log := applied.Log(); strings.Contains(log, "AWS_CONTAINER") || strings.Contains(log, "STEPFORM_") || p.Get().Writes == 0 {
		t.Errorf("%d writes of state after:\n%s", p.Get().Writes, log)
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	p := newPlatform(t)
	for want, env := range map[string][]string{"STEPFORM_JOB is not set": nil, "STEPFORM_TIMEOUT": {job.EnvID + "=x", job.EnvTimeout + "=1h"}} {
		if cmd := p.start(env...); cmd.Wait() == nil || !strings.Contains(fmt.Sprint(cmd.Stderr), want) {
			t.Errorf("want %q, got %s", want, cmd.Stderr)
		}
	}
}

func TestJobsFromLambdaInvocations(t *testing.T) {
	p := newPlatform(t)
	type event struct {
		id    string
		limit time.Duration
	}
	events, answers := make(chan event), make(chan string)
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasSuffix(r.URL.Path, "/next") {
			answers <- filepath.Base(r.URL.Path)
			w.WriteHeader(http.StatusAccepted)
			return
		}
		select {
		case e := <-events:
			w.Header().Set("Lambda-Runtime-Aws-Request-Id", e.id)
			w.Header().Set("Lambda-Runtime-Deadline-Ms", fmt.Sprint(time.Now().Add(e.limit).UnixMilli()))
			fmt.Fprintf(w, `{"job": %q}`, e.id)
		case <-r.Context().Done():
		}
	}))
	t.Cleanup(api.Close)
	cmd := p.start("AWS_LAMBDA_RUNTIME_API=" + strings.TrimPrefix(api.URL, "http://"))
	t.Cleanup(func() { _ = cmd.Wait() })
	invoke := func(j *brokertest.Job, limit time.Duration) *brokertest.Job {
		events <- event{j.ID, limit}
		if answer := <-answers; answer != "response" {
			t.Fatalf("the invocation ended with %s", answer)
		}
		return j
	}
	p.expect(invoke(p.add(job.Preview, "true"), 15*time.Minute), job.Failed, "takes no previews")
	planned := invoke(p.add(job.Plan, "exec sleep 600"), 15*time.Minute)
	p.expect(planned, job.Succeeded, "")
	p.expect(invoke(p.addApply(planned), 6*time.Second), job.Failed, "ran out of time")
}

func TestTheDeadlineCountsCodeBuildsOwnStart(t *testing.T) {
	now := time.UnixMilli(1_800_000_000_000)
	for ago, want := range map[time.Duration]time.Duration{-time.Minute: time.Hour, time.Minute: 59 * time.Minute, 2 * time.Hour: 55 * time.Minute} {
		env := map[string]string{job.EnvTimeout: "3600", "CODEBUILD_START_TIME": fmt.Sprint(now.Add(-ago).UnixMilli())}
		if got, err := deadline(func(name string) string { return env[name] }, now); err != nil || got.Sub(now) != want {
			t.Errorf("started %s ago: %s left, %v", ago, got.Sub(now), err)
		}
	}
}
