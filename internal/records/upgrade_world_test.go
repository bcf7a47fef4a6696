package records_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/step"
	"github.com/stepform/stepform/internal/store"
)

// This file is all that lives through an upgrade: executions, runners, people
// and the cloud. It speaks only protocols, so it also compiles with the release
// that wrote format 1, for which testdata/record_test.go made the journal.

const config = `version: 1
max_jobs: 2
email: {from: stepform@example.com}
repositories: [{name: infra, provider: git, url: /srv/git/infra, branch: main}]
people: [{email: ann@example.com}, {email: bob@example.com}]
admins: [ann@example.com]
rules: [{match: cache, approval: none}, {match: "**"}]
`

const ann, bob = "ann@example.com", "bob@example.com"

// commits has each stack's fingerprint. That of cache cannot be applied from the second on.
var commits = []map[string]string{
	{"app": "v1", "cache": "v1", "db": "v1", "network": "v1", "web": "v1"},
	{"app": "v2", "cache": "broken", "db": "v2", "network": "v2", "web": "v2"},
	{"app": "v3", "cache": "broken", "db": "v2", "network": "v2", "web": "v2"},
	{"app": "v4", "cache": "broken", "db": "v2", "network": "v2", "web": "v2"},
}

// script is what people do. Each act waits until nothing else moves.
var script = []func(*world){
	func(w *world) { w.start(0, "runs", `{}`) },
	func(w *world) { w.decide(0, "approve", "network") },
	func(w *world) { w.post(ann, "runs/"+w.Runs[0]+"/approve", `{}`) },
	func(w *world) { w.Head = 1; w.start(1, "runs", `{"select": "changed"}`) },
	func(w *world) { w.post(ann, "freeze", `{"pattern": "web", "reason": "launch"}`) },
	func(w *world) { w.Frozen = true; w.post(bob, "freeze", `{"pattern": "w*", "reason": "incident"}`) },
	func(w *world) { w.decide(1, "approve", "web") },
	func(w *world) { w.decide(1, "approve", "network") },
	func(w *world) { w.decide(1, "reject", "db") },
	func(w *world) { w.start(2, "runs", `{"kind": "unlock", "stacks": ["cache"], "lock": "lock-1"}`) },
	func(w *world) { w.decide(1, "approve", "app") },
	func(w *world) { w.post(ann, "unfreeze", `{"pattern": "web"}`) },
	func(w *world) { w.Frozen = false; w.post(bob, "unfreeze", `{"pattern": "w*"}`) },
	func(w *world) { w.Head = 2; w.start(3, "runs", `{"select": "changed"}`) },
	func(w *world) { w.Head = 3; w.start(4, "runs", `{"select": "changed"}`) },
	func(w *world) { w.post(ann, "runs/"+w.Runs[4]+"/cancel", `{}`) },
	func(w *world) { w.Cloud["web"] = "changed by hand"; w.start(5, "runs", `{"stacks": ["web"]}`) },
	func(w *world) { w.decide(5, "reject", "web") },
}

// write is one line of the journal: a change to a record or an object, and the scene just after it.
type write struct {
	Key store.Key `json:",omitzero"`
	// Version is zero for a deletion.
	Version int64           `json:",omitempty"`
	Value   json.RawMessage `json:",omitempty"`
	Object  string          `json:",omitempty"`
	Content []byte          `json:",omitempty"`
	Scene   json.RawMessage `json:",omitempty"`
}

// scene is the world's own state. What a write interrupts is not in it yet, and so is repeated.
type scene struct {
	Time time.Time
	// Act indexes the script, and Head the commits.
	Act, Head, Tokens int
	Frozen            bool
	// Runs has the executions in the order of their starts.
	Runs    []string
	Threads []*thread
	// Cloud has the fingerprint that each stack really has, and Applied the digests.
	Cloud   map[string]string
	Applied []string
	// Notified has each run as people last heard of it.
	Notified map[string]string
}

// thread is an execution, or one of its Map's children.
type thread struct {
	Child bool
	// At is a step, "job" or "stacks".
	At    step.Name
	State step.State
	Token string
	// Parked is true once a wait's handler has returned.
	Parked bool
	Answer *step.State
	Runner *runner
}

type runner struct {
	// Format is that of the release that launched it.
	Format                     int
	Secret, Stack, Fingerprint string
	Digest                     string
	Result                     *job.Result
}

// release is one release's control plane.
type release struct {
	handle      func(context.Context, step.Request) (step.State, error)
	sweep       func(context.Context) error
	api, broker http.Handler
	// notify hands do the key of each notify task that is due.
	notify func(do func(key string)) error
	// gone and unknown are its errors for a token and an execution.
	gone, unknown error
}

type world struct {
	scene
	release
	t       *testing.T
	objects *objects
	// mayRepeat is true until the first act after an upgrade, which may have been done already.
	mayRepeat bool
	// wrote, if set, is told of changes to the scene that must not be lost with a handler.
	wrote func(write)
	// answered, if set, is told when a runner has had its answer.
	answered func()
	mu       sync.Mutex
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) Now() time.Time { return w.Time }

func (w *world) change(do func() error) error {
	w.mu.Lock()
	err := do()
	w.mu.Unlock()
	if err == nil && w.wrote != nil {
		w.wrote(write{})
	}
	return err
}

func (w *world) Start(_ context.Context, name string, _ []byte) error {
	return w.change(func() error {
		if !slices.Contains(w.Runs, name) {
			w.Runs = append(w.Runs, name)
			w.Threads = append(w.Threads, &thread{At: step.Begin, State: step.State{Format: 1, Run: name}})
		}
		return nil
	})
}

func (w *world) Wake(_ context.Context, token string, output []byte) error {
	return w.change(func() error {
		for _, th := range w.Threads {
			if th.Token == token && th.Answer == nil {
				return json.Unmarshal(output, &th.Answer)
			}
		}
		return w.gone
	})
}

func (w *world) Running(_ context.Context, name string) (bool, error) {
	if !slices.Contains(w.Runs, name) {
		return false, w.unknown
	}
	return slices.ContainsFunc(w.Threads, func(th *thread) bool { return th.State.Run == name }), nil
}

// play goes on to the end of the script.
func (w *world) play() {
	for ; ; w.Act, w.mayRepeat = w.Act+1, false {
		w.settle()
		if w.Act == len(script) {
			return
		}
		script[w.Act](w)
	}
}

// settle returns when nothing moves without a person, and people have heard how each deploy stands.
func (w *world) settle() {
	for w.round() {
	}
	w.check(w.sweep(w.t.Context()))
	for w.round() {
	}
	// This outlasts the lease of a task whose worker was cut off.
	w.Time = w.Time.Add(5 * time.Minute)
	w.check(w.notify(func(id string) {
		if slices.Contains(w.Runs, id) {
			statuses := w.statuses(id)
			_ = w.change(func() error { w.Notified[id] = statuses; return nil })
		}
	}))
	for _, id := range w.Runs {
		if now := w.statuses(id); w.Notified[id] != now {
			w.t.Fatalf("people last heard %q of a run that is %q", w.Notified[id], now)
		}
	}
}

// round moves each thread once, and reports whether any could.
func (w *world) round() (moved bool) {
	for _, th := range slices.Clone(w.Threads) {
		w.Time = w.Time.Add(100 * time.Millisecond)
		moved = w.move(th) || moved
	}
	return moved
}

// move follows the state machine's definition.
func (w *world) move(th *thread) bool {
	switch {
	case th.At == "job":
		w.work(th)
	case th.At == "stacks":
		if slices.ContainsFunc(w.Threads, func(other *thread) bool { return other.Child && other.State.Run == th.State.Run }) {
			return false
		}
		th.At = step.Finish
	case th.Answer != nil:
		w.route(th, *th.Answer)
	case th.Parked:
		return false
	default:
		waits := th.At == step.Turn || th.At == step.Approval
		if waits {
			w.Tokens++
			th.Token = fmt.Sprint("token-", w.Tokens)
		}
		out, err := w.handle(w.t.Context(), step.Request{Step: th.At, State: th.State, Token: th.Token})
		w.check(err)
		if th.Parked = waits; !waits {
			w.route(th, out)
		}
	}
	return true
}

func (w *world) route(th *thread, out step.State) {
	from := th.At
	*th = thread{Child: th.Child, At: step.Name(out.Next), State: out}
	switch {
	case out.Job != "":
		th.At, th.Runner = "job", &runner{Format: job.Format}
	case out.Next == step.ToStacks:
		for _, i := range out.Stacks {
			w.Threads = append(w.Threads, &thread{Child: true, At: step.Turn, State: step.State{Format: 1, Run: out.Run, Stack: i}})
		}
	case out.Next != step.ToEnd:
	case from == step.Select:
		th.At = step.Finish
	default:
		w.Threads = slices.DeleteFunc(w.Threads, func(other *thread) bool { return other == th })
	}
}

// work takes a runner through one of its three parts: its claim, its work and its result.
func (w *world) work(th *thread) {
	r, kind := th.Runner, job.Kind(th.State.Next)
	ended := false
	switch {
	case r.Secret == "":
		ended = !w.claim(th)
	case r.Result == nil:
		w.do(th, kind)
	default:
		ended = true
		w.call(th, job.RouteFinish, r.Result, nil)
	}
	if ended {
		th.Runner, th.At = nil, step.Review
		switch kind {
		case job.Checkout:
			th.At = step.Select
		case job.Apply:
			th.At = step.Settle
		}
	}
	if w.answered != nil {
		w.answered()
	}
}

func (w *world) claim(th *thread) bool {
	r := th.Runner
	request := map[string]any{"nonce": "the nonce of " + th.State.Job}
	if r.Format > 1 {
		request["format"] = r.Format
	}
	var claim job.Claim
	if !w.call(th, job.RouteClaim, request, &claim) {
		return false
	}
	if r.Secret = claim.Secret; claim.Description.Format > r.Format {
		r.Result = &job.Result{Outcome: job.Failed, Error: "the job is from a newer Stepform than this runner"}
	} else if work := claim.Description.Work; work != nil {
		r.Stack, r.Fingerprint, r.Digest = work.Stack.Name, work.Stack.Fingerprint, work.Digest
	}
	return true
}

func (w *world) do(th *thread, kind job.Kind) {
	r, result := th.Runner, job.Result{Outcome: job.Succeeded}
	if r.Format == 1 && kind != job.Checkout {
		w.call(th, "/v1/provider/seal", json.RawMessage(`{"vouchers": []}`), nil)
	}
	switch {
	case kind == job.Checkout:
		catalog := stack.Catalog{Commit: fmt.Sprintf("%040d", w.Head+1)}
		for _, name := range slices.Sorted(maps.Keys(commits[w.Head])) {
			s := stack.Stack{Name: name, Dir: name, Fingerprint: commits[w.Head][name], State: stack.State{Backend: "s3", Key: "s3:" + name}}
			if name == "app" {
				s.After = []string{"network"}
			}
			catalog.Stacks = append(catalog.Stacks, s)
		}
		w.upload(th, job.ObjectSource, []byte(catalog.Commit))
		w.upload(th, job.ObjectFindings, encode(job.Findings{Catalog: catalog}))
	case kind == job.Plan:
		result.Facts = plan.Facts{Changes: true, Counts: plan.Counts{Change: 1}}
		var document bytes.Buffer
		zipper, _ := gzip.NewWriterLevel(&document, gzip.NoCompression)
		_, _ = io.WriteString(zipper, `{"format_version": "1.2"}`)
		w.check(zipper.Close())
		w.upload(th, job.ObjectPlan, document.Bytes())
		w.upload(th, job.ObjectSummary, encode(plan.Summary{Facts: result.Facts}))
		w.upload(th, job.ObjectBundle, []byte(th.State.Job))
		result.Digest = digest([]byte(th.State.Job))
	case r.Digest != "":
		var link job.Link
		w.call(th, job.RouteObject, job.ObjectRequest{Object: job.ObjectBundle}, &link)
		if digest(w.objects.get(link.URL)) != r.Digest || slices.Contains(w.Applied, r.Digest) || w.Frozen && r.Stack == "web" {
			w.t.Fatalf("%s is applied from another plan than the one approved, or twice, or in a freeze", r.Stack)
		}
		if w.Applied = append(w.Applied, r.Digest); r.Fingerprint == "broken" {
			result = job.Result{Outcome: job.Failed, Error: "no quota"}
		} else {
			w.Cloud[r.Stack], result.Outputs = r.Fingerprint, "plain-hash-"+r.Fingerprint
		}
	}
	r.Result = &result
}

func digest(bundle []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(bundle)) }

func encode(value any) []byte {
	raw, _ := json.Marshal(value)
	return raw
}

func (w *world) upload(th *thread, name job.Object, content []byte) {
	var link job.Link
	w.call(th, job.RouteObject, job.ObjectRequest{Object: name, Write: true}, &link)
	w.check(w.objects.Put(w.t.Context(), link.URL, content))
}

// call reports false for a claim that is turned away.
func (w *world) call(th *thread, route string, in, out any) bool {
	request, answer := httptest.NewRequest(http.MethodPost, route, bytes.NewReader(encode(in))), httptest.NewRecorder()
	request.Header.Set(job.HeaderID, th.State.Job)
	request.Header.Set(job.HeaderSecret, th.Runner.Secret)
	request.Header.Set("Runner", string(th.State.Next))
	w.broker.ServeHTTP(answer, request)
	if answer.Code == http.StatusGone && route == job.RouteClaim {
		return false
	} else if answer.Code != http.StatusOK {
		w.t.Fatalf("%s of a %s job: %d %s", route, th.State.Next, answer.Code, answer.Body)
	} else if out != nil {
		w.check(json.Unmarshal(answer.Body.Bytes(), out))
	}
	return true
}

func (w *world) ask(who, method, path, body string) *httptest.ResponseRecorder {
	request, answer := httptest.NewRequest(method, "/api/v1/"+path, bytes.NewReader([]byte(body))), httptest.NewRecorder()
	request.Header.Set("Person", who)
	request.Header.Set("Content-Type", "application/json")
	w.api.ServeHTTP(answer, request)
	return answer
}

func (w *world) post(who, path, body string) {
	answer := w.ask(who, http.MethodPost, path, body)
	if repeated := answer.Code == http.StatusConflict || answer.Code == http.StatusNotFound; answer.Code >= 300 && (!w.mayRepeat || !repeated) {
		w.t.Fatalf("act %d, %s: %d %s", w.Act, path, answer.Code, answer.Body)
	}
}

// start makes the nth run, unless there is one.
func (w *world) start(n int, path, body string) {
	if len(w.Runs) == n {
		w.post(ann, path, body)
	}
}

func (w *world) decide(n int, decision, name string) {
	w.post(bob, "runs/"+w.Runs[n]+"/"+decision, fmt.Sprintf(`{"plans": [{"stack": %q}]}`, name))
}

// statuses words a run as "failed app:applied db:rejected".
func (w *world) statuses(id string) string {
	var shown struct {
		Status string
		Stacks []struct{ Path, Status string }
	}
	_ = json.Unmarshal(w.ask(ann, http.MethodGet, "runs/"+id, "").Body.Bytes(), &shown)
	for _, s := range shown.Stacks {
		shown.Status += " " + s.Path + ":" + s.Status
	}
	return shown.Status
}

// objects is a store.Objects in memory, whose links are its keys.
type objects struct {
	content sync.Map
	wrote   func(write)
}

func (o *objects) get(key string) []byte {
	content, _ := o.content.Load(key)
	raw, _ := content.([]byte)
	return raw
}

func (o *objects) Open(_ context.Context, key string) (io.ReadCloser, error) {
	if o.get(key) == nil {
		return nil, store.ErrNotFound
	}
	return io.NopCloser(bytes.NewReader(o.get(key))), nil
}

func (o *objects) Put(_ context.Context, key string, body []byte) error {
	if o.content.Store(key, body); o.wrote != nil {
		o.wrote(write{Object: key, Content: body})
	}
	return nil
}

func (o *objects) Link(_ context.Context, _, key string, _ time.Duration) (string, error) {
	return key, nil
}

func (o *objects) Prune(context.Context, string, time.Time) error { return errors.ErrUnsupported }
