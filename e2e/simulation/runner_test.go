package simulation

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"time"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/step"
	"github.com/stepform/stepform/internal/store"
)

var (
	errKilled  = errors.New("the runner was killed")
	errRefused = errors.New("the broker refused")
)

// runner speaks the broker's protocol, with a model in place of the engine.
type runner struct {
	*world
	execution         string
	id, nonce, secret string
	kind              job.Kind
	// heard is when the broker last renewed the job's lease.
	heard  time.Time
	chunks int
	// asked is when the runner first tried to claim.
	asked time.Time
	// earlier counts the plans made before it started. A slow call of its own can end after the next.
	earlier int
	job.Description
}

type runnerKey struct{}

// build stands for CodeBuild. Its verdict says nothing that the control plane may trust.
func (m machine) build(e *execution, kind job.Kind, id string) *step.Failure {
	r := &runner{world: e.world, execution: e.name, id: id, kind: kind, earlier: len(e.plans), nonce: "the nonce of " + id + strconv.Itoa(m.processes)}
	m.sleep(time.Duration(m.roll(8, "provision", id))*time.Second, id)
	if r.mishap("build refused") {
		return &step.Failure{Error: "CodeBuild.AccountLimitExceededException"}
	}
	m.builds++
	err := r.run()
	m.builds--
	m.note("%s %s job of %s ended: %v", e.name, kind, r.stack(), err)
	if err != nil {
		return &step.Failure{Error: "States.TaskFailed", Cause: "the build failed"}
	}
	return nil
}

func (r *runner) stack() string {
	if r.Work == nil {
		return "?"
	}
	return r.Work.Stack.Name
}

// mishap happens only in a storm.
func (r *runner) mishap(what string) bool {
	if r.odds == 0 || r.roll(40, what, r.id) != 0 {
		return false
	}
	r.seen[what]++
	return true
}

func (r *runner) run() error {
	r.asked, r.heard = time.Now(), time.Now()
	if r.mishap("runner vanished") {
		return errKilled
	}
	if r.kind != job.Checkout && r.roll(3, "eager", r.id) == 0 {
		// Whoever has the nonce can work out the secret, and need not wait for the claim's answer.
		mac := hmac.New(sha256.New, []byte(r.nonce))
		mac.Write([]byte(r.id))
		r.secret = hex.EncodeToString(mac.Sum(nil))
		r.after(3*beat, r.id, func() { r.try(job.RouteCredentials, nil) })
	}
	var claim job.Claim
	if err := r.post(job.RouteClaim, job.ClaimRequest{Nonce: r.nonce, Format: job.Format}, &claim); errors.Is(err, errRefused) {
		return nil
	} else if err != nil {
		return err
	}
	r.secret, r.Description = claim.Secret, claim.Description
	work := r.plan
	switch r.kind {
	case job.Checkout:
		work = r.checkout
	case job.Apply:
		work = r.apply
	}
	if r.kind != job.Checkout {
		if r.working++; r.working > r.Slots {
			r.broken(6, "%d jobs run at once, with max_jobs at %d", r.working, r.Slots)
		}
	}
	result, err := work()
	if r.kind != job.Checkout {
		r.working--
	}
	if errors.Is(err, errKilled) || r.mishap("runner vanished") {
		return errKilled
	} else if err != nil {
		if result.Outcome, result.Error = job.Failed, "Error: "+err.Error(); r.kind != job.Checkout {
			result.Error += "\n\n  value = " + canary
		}
	}
	r.seen[fmt.Sprint(r.kind, " ", result.Outcome)]++
	r.note("%s %s job of %s reports %s %v", r.Run, r.kind, r.stack(), result.Outcome, err)
	if result.Outcome == job.Succeeded && (r.kind == job.Apply || r.kind == job.Plan && result.Digest == "" && !r.Work.Check) {
		// The stop is spent if this ends the stack clean, and no later check may rest on it otherwise.
		defer delete(r.stops, r.stack())
		delete(r.stops, r.stack())
	}
	return r.post(job.RouteFinish, result, nil)
}

// try makes one request. A broker that has crashed answers nothing.
func (r *runner) try(route string, in any) *httptest.ResponseRecorder {
	body, _ := json.Marshal(in)
	request := &http.Request{Method: http.MethodPost, URL: &url.URL{Path: route}, Body: io.NopCloser(bytes.NewReader(body)), Header: http.Header{}}
	request.Header.Set(job.HeaderID, r.id)
	request.Header.Set(job.HeaderSecret, r.secret)
	answer := httptest.NewRecorder()
	if r.invoke("broker", func(ctx context.Context) error {
		r.broker.ServeHTTP(answer, request.WithContext(context.WithValue(ctx, runnerKey{}, r)))
		return nil
	}) != nil {
		answer.Code = http.StatusBadGateway
	}
	return answer
}

// post gives up after half a lease without the broker, as a real runner does.
func (r *runner) post(route string, in, out any) error {
	for wait := time.Second; !r.over && time.Since(r.heard) < job.Lease/2; wait = min(2*wait, 30*time.Second) {
		switch answer := r.try(route, in); {
		case answer.Code >= http.StatusInternalServerError:
			r.sleep(wait, r.id)
		case answer.Code != http.StatusOK:
			return fmt.Errorf("%w %s: %s", errRefused, route, answer.Body)
		case out == nil:
			return nil
		default:
			return json.Unmarshal(answer.Body.Bytes(), out)
		}
	}
	return errKilled
}

// toil takes some time, and reports whether the job should stop.
func (r *runner) toil() (cancel bool, err error) {
	if r.sleep(time.Duration(r.roll(20, "toil", r.id))*time.Second, r.id); r.mishap("runner vanished") {
		return false, errKilled
	}
	var pulse job.Pulse
	sent := time.Now()
	if err = r.post(job.RouteHeartbeat, job.Heartbeat{Chunk: r.chunks, Log: []byte(canary)}, &pulse); err == nil {
		r.chunks, r.heard = r.chunks+1, sent
	}
	return pulse.Cancel, err
}

func (r *runner) upload(name job.Object, body []byte) error {
	var link job.Link
	if err := r.post(job.RouteObject, job.ObjectRequest{Object: name, Write: true}, &link); err != nil {
		return err
	}
	if name == job.ObjectErroredState {
		r.states = append(r.states, savedState{key: r.bucket.key(link.URL), body: body, errored: true})
	}
	return r.bucket.Put(context.Background(), r.bucket.key(link.URL), body)
}

func (r *runner) download(name job.Object) ([]byte, error) {
	var link job.Link
	if err := r.post(job.RouteObject, job.ObjectRequest{Object: name}, &link); err != nil {
		return nil, err
	}
	body, err := store.Read(context.Background(), r.bucket, r.bucket.key(link.URL))
	if err != nil {
		r.broken(4, "the %s that %s needs in run %s is gone", name, r.stack(), r.Run)
	}
	return body, err
}

func (r *runner) clone() error {
	for _, part := range []job.Object{job.ObjectSource, job.ObjectTree} {
		if got, err := r.download(part); err != nil {
			return err
		} else if string(got) != r.Work.Commit {
			r.broken(1, "%s is run at %.4s from the %s of %.4s", r.stack(), r.Work.Commit, part, got)
		}
	}
	return nil
}

func (r *runner) checkout() (job.Result, error) {
	found := r.survey(*r.Source)
	r.pushes[r.Run] = len(r.forge.History)
	tree := []byte(found.Catalog.Commit)
	found.Tree = digestOf(tree)
	raw, _ := json.Marshal(found)
	if r.roll(4, "slow clone", r.id) == 0 {
		r.sleep(40*time.Second, r.id)
	}
	if r.mishap("checkout error") {
		return job.Result{}, errors.New("the remote hung up")
	}
	var link job.Link
	err := r.post(job.RouteTree, job.TreeRequest{Digest: found.Tree, Write: true}, &link)
	if err == nil {
		err = r.bucket.Put(context.Background(), r.bucket.key(link.URL), tree)
	}
	if err == nil {
		err = r.upload(job.ObjectSource, tree)
	}
	if err != nil {
		return job.Result{}, err
	}
	return job.Result{Outcome: job.Succeeded}, r.upload(job.ObjectFindings, raw)
}
