// Package functions_test holds the five programs to their limits.
package functions_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/testkit/awsenv"
)

func TestFunctionsLinkNothingHeavy(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", "./steps", "./review", "./broker", "./web", "./events").Output()
	if err != nil || !strings.Contains(string(out), "internal/steps") {
		t.Fatalf("go list: %v\n%s", err, out)
	}
	if heavy := regexp.MustCompile(`.*(sqlite|awscdk|jsii|cobra|/jsonschema|lipgloss).*`).FindAllString(string(out), -1); heavy != nil {
		t.Errorf("the functions link %v", heavy)
	}
}

func TestOnlyReviewLinksOPA(t *testing.T) {
	for _, program := range []string{"./steps", "./review", "./broker", "./web", "./events", "../container"} {
		out, err := exec.Command("go", "list", "-deps", program).Output()
		if links := strings.Contains(string(out), "open-policy-agent"); err != nil || links != (program == "./review") {
			t.Errorf("%s links OPA: %t (%v)", program, links, err)
		}
	}
}

// firstEvents each make their function handle a request, with calls to AWS where it needs no sign-in.
var firstEvents = [][2]string{
	{"steps", `{"step": "begin", "state": {"run": "20260101-000000-000aaaa"}}`},
	{"review", `{"step": "review", "state": {"run": "20260101-000000-000aaaa"}}`},
	{"broker", `{"doctor": true}`},
	{"web", `{"rawPath": "/healthz", "requestContext": {"http": {"method": "GET"}}}`},
	{"events", `{"sweep": true}`},
}

// BenchmarkStart runs each real binary against Lambda's runtime API. ready-ms is
// the time from exec until it asks for an event, answer-ms until it has answered
// the first, and MB its resident memory then. cpu-ms covers the same span as
// answer-ms, and holds on a busy machine too.
func BenchmarkStart(b *testing.B) {
	dir := b.TempDir()
	if out, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", dir, "./...").CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	config, err := deployment.Load("../internal/config/deployment/testdata/deployment.yaml")
	if err != nil {
		b.Fatal(err)
	}
	encoded, _ := json.Marshal(config)
	if err := os.WriteFile(filepath.Join(dir, "deployment.json"), encoded, 0o600); err != nil {
		b.Fatal(err)
	}
	for _, first := range firstEvents {
		b.Run(first[0], func(b *testing.B) {
			var total cost
			for b.Loop() {
				start(b, filepath.Join(dir, first[0]), first[1], &total)
			}
			for unit, spent := range map[string]time.Duration{"ready-ms": total.ready, "answer-ms": total.answered, "cpu-ms": total.cpu} {
				b.ReportMetric(spent.Seconds()*1000/float64(b.N), unit)
			}
			b.ReportMetric(total.megabytes, "MB")
		})
	}
}

// cost has the sums of the times, and the most memory.
type cost struct {
	ready, answered, cpu time.Duration
	megabytes            float64
}

func start(b *testing.B, program, event string, total *cost) {
	asked, events := make(chan time.Time, 2), make(chan string, 1)
	events <- event
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		switch {
		case strings.HasSuffix(r.URL.Path, "/invocation/next"):
			asked <- time.Now()
			select {
			case event := <-events:
				w.Header().Set("Lambda-Runtime-Aws-Request-Id", "1")
				w.Header().Set("Lambda-Runtime-Deadline-Ms", fmt.Sprint(time.Now().Add(time.Minute).UnixMilli()))
				fmt.Fprint(w, event)
			case <-r.Context().Done():
			}
		case strings.Contains(r.URL.Path, "/invocation/"):
			w.WriteHeader(http.StatusAccepted)
		default:
			// An account that has nothing in it.
			fmt.Fprint(w, "{}")
		}
	}))
	defer server.Close()
	cmd := exec.Command(program)
	cmd.Env = append(awsenv.Variables(server.URL), "AWS_LAMBDA_RUNTIME_API="+server.Listener.Addr().String(),
		"STEPFORM_TABLE=records", "STEPFORM_BUCKET=objects", "STEPFORM_KEY=key", "STEPFORM_QUEUE=events", "STEPFORM_RUNNER_ROLES=plan=plan",
		"STEPFORM_STATE_MACHINE=arn:aws:states:us-east-1:111111111111:stateMachine:stepform")
	began := time.Now()
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	defer func() {
		_, _ = cmd.Process.Kill(), cmd.Wait()
		total.cpu += cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	}()
	next := func() time.Duration {
		select {
		case at := <-asked:
			return at.Sub(began)
		case <-time.After(time.Minute):
			b.Fatal(program, " asks for no event")
			return 0
		}
	}
	total.ready += next()
	total.answered += next()
	out, _ := exec.Command("ps", "-o", "rss=", "-p", strconv.Itoa(cmd.Process.Pid)).Output()
	kilobytes, err := strconv.Atoi(strings.TrimSpace(string(out)))
	if err != nil {
		b.Fatalf("ps printed %q", out)
	}
	total.megabytes = max(total.megabytes, float64(kilobytes)/1024)
}
