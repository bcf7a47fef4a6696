package pipelinetest

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"

	"github.com/stepform/stepform/internal/broker"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
)

// The headers in which a runner's platform vouches for it.
const (
	headerKind    = "X-Test-Kind"
	headerSession = "X-Test-Session"
)

func caller(r *http.Request) (broker.Caller, error) {
	if r.Header.Get(headerKind) == "" {
		return broker.Caller{}, errors.New("the caller is no runner")
	}
	return broker.Caller{Kind: job.Kind(r.Header.Get(headerKind)), Session: r.Header.Get(headerSession)}, nil
}

// Job is one runner. A copy with a field changed is another caller.
type Job struct {
	ID, Run, Stack string
	Kind           job.Kind
	Session, Nonce string
	// Secret and Description come with the claim.
	Secret      string
	Description job.Description

	rig    *Rig
	ref    run.Ref
	chunks int
	// found is what a checkout saw when it claimed.
	found    job.Findings
	notFound error
	resume   chan Script
	done     chan struct{}
}

// Status returns the HTTP status behind an error of Call, and 200 for none.
func Status(err error) int {
	if refused, ok := errors.AsType[*job.Refused](err); ok {
		return refused.Status
	} else if err != nil {
		return 0
	}
	return http.StatusOK
}

// Call posts in to one of the broker's routes, and repeats it while the broker
// fails, as a runner does. Either of in and out may be nil.
func (j *Job) Call(route string, in, out any) error {
	body, err := json.Marshal(in)
	if err != nil {
		return err
	}
	for try := 0; ; try++ {
		request := httptest.NewRequestWithContext(context.Background(), http.MethodPost, route, bytes.NewReader(body))
		for name, value := range map[string]string{job.HeaderID: j.ID, job.HeaderSecret: j.Secret, headerKind: string(j.Kind), headerSession: j.Session} {
			request.Header.Set(name, value)
		}
		answer := httptest.NewRecorder()
		j.rig.Broker.ServeHTTP(answer, request)
		switch {
		case answer.Code >= http.StatusInternalServerError && try < 50:
		case answer.Code != http.StatusOK:
			var refusal job.Refusal
			byBroker := json.Unmarshal(answer.Body.Bytes(), &refusal) == nil
			return &job.Refused{Status: answer.Code, Reason: refusal.Error, ByBroker: byBroker}
		case out == nil:
			return nil
		default:
			return json.Unmarshal(answer.Body.Bytes(), out)
		}
	}
}

// Claim takes the job. A checkout reads the repository at this moment, and an
// apply has begun to change the world.
func (j *Job) Claim() error {
	var claim job.Claim
	if err := j.Call(job.RouteClaim, job.ClaimRequest{Nonce: j.Nonce, Format: job.Format}, &claim); err != nil {
		return err
	}
	first := j.Secret == ""
	j.Secret, j.Description = claim.Secret, claim.Description
	switch {
	case first && j.Kind == job.Checkout:
		j.rig.with(func() { j.found, j.notFound = j.rig.survey(*claim.Description.Source) })
	case first && j.Kind == job.Apply && claim.Description.Kind == job.Apply:
		j.rig.beginApply(j)
	}
	return nil
}

// Rival is another runner that has learnt the job's id.
func (j *Job) Rival() *Job {
	return &Job{ID: j.ID, Run: j.Run, Stack: j.Stack, Kind: j.Kind, Session: rand.Text(), Nonce: rand.Text(), rig: j.rig, ref: j.ref}
}

// Beat sends a heartbeat with the next piece of the log, and reports whether the job should stop.
func (j *Job) Beat(log string) (cancel bool, err error) {
	var pulse job.Pulse
	if err = j.Call(job.RouteHeartbeat, job.Heartbeat{Chunk: j.chunks, Log: []byte(log)}, &pulse); err == nil && log != "" {
		j.chunks++
	}
	return pulse.Cancel, err
}

// Follow uses a link.
func (j *Job) Follow(method string, link job.Link, body []byte) ([]byte, error) {
	answer := httptest.NewRecorder()
	j.rig.Mux.ServeHTTP(answer, httptest.NewRequest(method, link.URL, bytes.NewReader(body)))
	if answer.Code >= http.StatusMultipleChoices {
		return nil, &job.Refused{Status: answer.Code, Reason: answer.Body.String()}
	}
	return answer.Body.Bytes(), nil
}

// Upload writes one of the job's objects.
func (j *Job) Upload(name job.Object, content []byte) error {
	var link job.Link
	err := j.Call(job.RouteObject, job.ObjectRequest{Object: name, Write: true}, &link)
	if err == nil {
		_, err = j.Follow(http.MethodPut, link, content)
	}
	return err
}

// Download reads one of the job's objects.
func (j *Job) Download(name job.Object) ([]byte, error) {
	var link job.Link
	if err := j.Call(job.RouteObject, job.ObjectRequest{Object: name}, &link); err != nil {
		return nil, err
	}
	return j.Follow(http.MethodGet, link, nil)
}

// Lock takes the kept state's lock, or returns who has it.
func (j *Job) Lock() (*job.LockHolder, error) {
	var answer job.LockAnswer
	err := j.Call(job.RouteStateLock, job.Lock{ID: "lock-" + j.Run}, &answer)
	return answer.Holder, err
}

// ReadState returns the kept state, or nothing.
func (j *Job) ReadState() ([]byte, error) {
	var link job.Link
	if err := j.Call(job.RouteStateRead, nil, &link); err != nil || link.URL == "" {
		return nil, err
	}
	return j.Follow(http.MethodGet, link, nil)
}

// WriteState commits State(lineage, serial).
func (j *Job) WriteState(lineage string, serial uint64) error {
	return j.WriteStateFile(State(lineage, serial))
}

// WriteStateFile is WriteState for any state.
func (j *Job) WriteStateFile(file []byte) error {
	header, err := plan.ParseState(file)
	if err != nil {
		return err
	}
	var place job.StateUpload
	if err := j.Call(job.RouteStateUpload, nil, &place); err != nil {
		return err
	}
	if _, err := j.Follow(http.MethodPut, place.Link, file); err != nil {
		return err
	}
	return j.Call(job.RouteStateCommit, job.StateCommit{Upload: place.Upload, Lineage: header.Lineage, Serial: header.Serial}, nil)
}

// Finish reports the job's result.
func (j *Job) Finish(result job.Result) error {
	j.rig.endApply(j)
	return j.Call(job.RouteFinish, result, nil)
}

// Release lets a held job go on with a script, and waits for its process to end.
func (j *Job) Release(script Script) {
	j.resume <- script
	<-j.done
}
