//go:build deployed

package deployed

import (
	"context"
	"log/slog"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/sfn"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/app/embedded"
	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/asltest"
)

// engine is a deployment on either engine.
type engine struct {
	*api.Client
	// repository is the present name of the one with the test's stacks.
	repository string
	// history returns the states that an execution has entered, and whether it has succeeded.
	history func(t *testing.T, id string) (states []string, succeeded bool)
	// traces remembers each flow's states, since a stack is applied only once.
	traces  map[string][]string
	tracing sync.Mutex
}

func (s *site) execution(id string) *string {
	return new(localARN("states", "execution:"+s.name+":"+id))
}

func (s *site) motoHistory(t *testing.T, id string) (states []string, succeeded bool) {
	history, err := sfn.NewFromConfig(s.aws).GetExecutionHistory(t.Context(), &sfn.GetExecutionHistoryInput{ExecutionArn: s.execution(id)})
	check(t, err)
	for _, event := range history.Events {
		if entered := event.StateEnteredEventDetails; entered != nil {
			states = append(states, *entered.Name)
		}
		succeeded = event.Type == "ExecutionSucceeded"
	}
	return states, succeeded
}

// states waits for an execution to succeed, as it does however its stacks end.
func (e *engine) states(t *testing.T, id string) (states []string) {
	t.Helper()
	eventually(t, "the execution to succeed", func() (succeeded bool) {
		states, succeeded = e.history(t, id)
		return succeeded
	})
	return states
}

// awaitApproval returns once the execution waits for a decision. One that came
// sooner could rightly take another way through the states.
func (e *engine) awaitApproval(t *testing.T, r api.Run) {
	t.Helper()
	e.expect(t, r, run.AwaitingApproval)
	eventually(t, "the Approval state", func() bool {
		states, _ := e.history(t, r.ID)
		return slices.Contains(states, "Approval")
	})
}

// serveEmbedded runs the same deployment.yaml as stepform serve does.
func (r *rig) serveEmbedded(t *testing.T, text string) *engine {
	config, err := deployment.Parse("deployment.yaml", []byte(text))
	check(t, err)
	dir := t.TempDir()
	host, err := embedded.Open(embedded.Options{Dir: dir, Executable: filepath.Join(r.binaries(), "stepform"), Log: slog.New(slog.NewTextHandler(t.Output(), nil))})
	check(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	served := make(chan error, 1)
	go func() { served <- host.Serve(t.Context(), listener, config) }()
	t.Cleanup(func() {
		<-served
		check(t, host.Close())
	})
	address := listener.Addr().String()
	return &engine{
		Client: &api.Client{URL: "http://" + address, Token: awsutil.TokenSource(address)}, traces: map[string][]string{}, repository: "infra",
		history: func(t *testing.T, id string) (states []string, succeeded bool) {
			for _, event := range asltest.History(t, dir, id) {
				if event.Type == "StateEntered" {
					states = append(states, event.State)
				}
				succeeded = event.Type == "ExecutionSucceeded"
			}
			return states, succeeded
		},
	}
}

// start begins a run of one stack, and returns it once it has ended or waits for a person.
func (e *engine) start(t *testing.T, kind run.Kind, stack string) api.Run {
	t.Helper()
	r, err := e.Start(t.Context(), api.RunRequest{Repository: e.repository, Kind: kind, Stacks: []string{stack}})
	check(t, err)
	return e.await(t, r.ID, func(s run.Status) bool { return s != run.Running })
}

func (e *engine) await(t *testing.T, id string, enough func(run.Status) bool) (r api.Run) {
	t.Helper()
	eventually(t, "run "+id, func() bool {
		var err error
		r, err = e.Run(t.Context(), id)
		check(t, err)
		return enough(r.Status)
	})
	return r
}

// expect fails unless the run's only stack has status, and returns the stack's log.
func (e *engine) expect(t *testing.T, r api.Run, status run.StackStatus) string {
	t.Helper()
	if len(r.Stacks) != 1 {
		t.Fatalf("got %+v", r)
	}
	var log strings.Builder
	for page := (api.Log{More: true}); page.More; {
		var err error
		page, err = e.Log(t.Context(), r.ID, r.Stacks[0].Path, page.Cursor)
		check(t, err)
		log.WriteString(page.Text)
	}
	if r.Stacks[0].Status != status {
		t.Fatalf("want %s, got %+v\n%s", status, r, log.String())
	}
	return log.String()
}

// flow is a stack of testdata/repository, named for how its deploy ends.
type flow struct {
	stack string
	// decide is nil when nobody answers.
	decide func(*api.Client, context.Context, string, api.Decide) (api.Run, error)
	log    string
}

var flows = []flow{
	{stack: "applied", decide: (*api.Client).Approve, log: "Apply complete!"},
	{stack: "rejected", decide: (*api.Client).Reject},
	{stack: "expired"},
	{stack: "failed", decide: (*api.Client).Approve, log: "the key is ***"},
}

// trace takes the flow to its end, and returns the states on the way.
func (f flow) trace(t *testing.T, e *engine) []string {
	e.tracing.Lock()
	defer e.tracing.Unlock()
	if e.traces[f.stack] != nil {
		return e.traces[f.stack]
	}
	r := e.start(t, run.Deploy, f.stack)
	if f.decide != nil {
		e.awaitApproval(t, r)
		_, err := f.decide(e.Client, t.Context(), r.ID, api.Decide{})
		check(t, err)
	}
	e.traces[f.stack] = e.states(t, r.ID)
	r = e.await(t, r.ID, run.Status.Ended)
	if log := e.expect(t, r, run.StackStatus(f.stack)); !strings.Contains(log, f.log) || strings.Contains(log+r.Stacks[0].Error, apiKey) {
		t.Errorf("want %q and no secret in %s\n%s", f.log, r.Stacks[0].Error, log)
	}
	return e.traces[f.stack]
}

func (f flow) compare(t *testing.T, deployed, embedded *engine) {
	onMoto, inProcess := f.trace(t, deployed), f.trace(t, embedded)
	if f.decide == nil {
		onMoto, inProcess = untimed(onMoto), untimed(inProcess)
	}
	sameStates(t, onMoto, inProcess)
}

// untimed drops what depends on who first sees an expiry: the state's timeout, or
// a handler, which leaves by AfterApproval or waits once more.
func untimed(states []string) (kept []string) {
	for _, state := range states {
		if state != "AfterApproval" && !slices.Contains(kept, state) {
			kept = append(kept, state)
		}
	}
	return kept
}

func sameStates(t *testing.T, deployed, embedded []string) {
	t.Helper()
	if !slices.Equal(deployed, embedded) || !slices.Contains(deployed, "Approval") {
		t.Errorf("the engines disagree\nmoto:     %v\nembedded: %v", deployed, embedded)
	}
	t.Log(deployed)
}
