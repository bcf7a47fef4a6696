// Package brokertest is a broker in memory, for tests of a runner. It holds a
// runner to the protocol of package job, and has none of the real one's rules.
package brokertest

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
)

// Broker serves any number of jobs that share one kept state and its lock.
type Broker struct {
	URL string

	t      testing.TB
	mu     sync.Mutex
	shared Shared
	jobs   map[string]*Job
	blobs  map[string][]byte
}

// Shared is what all of a broker's jobs see.
type Shared struct {
	State []byte
	// Writes counts the commits of State.
	Writes int
	Holder *job.LockHolder
	// Outputs has the upstreams' states by stack.
	Outputs map[string][]byte
	// Lifetime is how long credentials last, and Minted lists those given out. An
	// access key is KIND-PROFILE-NUMBER.
	Lifetime time.Duration
	Minted   []job.Credentials
	// Fault, when it returns a status, answers in place of the broker.
	Fault func(*http.Request) int
}

// Job is one job, and what its runner has sent.
type Job struct {
	ID, Secret string

	broker      *Broker
	description job.Description
	nonce       string
	chunks      [][]byte
	cancel      bool
	result      *job.Result
}

// New serves a broker until the test ends.
func New(t testing.TB) *Broker {
	b := &Broker{t: t, jobs: map[string]*Job{}, blobs: map[string][]byte{}, shared: Shared{Lifetime: time.Hour}}
	server := httptest.NewServer(http.HandlerFunc(b.serve))
	t.Cleanup(server.Close)
	b.URL = server.URL
	return b
}

// Set changes what the jobs share.
func (b *Broker) Set(change func(*Shared)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change(&b.shared)
}

// Get returns what the jobs share.
func (b *Broker) Get() (shared Shared) {
	b.Set(func(s *Shared) { shared = *s })
	return shared
}

// Add offers a job that can read the given objects.
func (b *Broker) Add(description job.Description, objects map[job.Object][]byte) *Job {
	b.mu.Lock()
	defer b.mu.Unlock()
	j := &Job{ID: rand.Text(), Secret: rand.Text(), broker: b, description: description}
	b.jobs[j.ID] = j
	for object, content := range objects {
		b.blobs[j.blob(object)] = content
	}
	return j
}

func (j *Job) blob(object job.Object) string { return "/blob/" + j.ID + "/" + string(object) }

// Object returns one of the job's objects, or nil.
func (j *Job) Object(object job.Object) (content []byte) {
	j.broker.Set(func(*Shared) { content = j.broker.blobs[j.blob(object)] })
	return content
}

// Log returns the log so far.
func (j *Job) Log() (log string) {
	j.broker.Set(func(*Shared) { log = string(bytes.Join(j.chunks, nil)) })
	return log
}

// Result returns the job's result, which has no outcome until it is reported.
func (j *Job) Result() (result job.Result) {
	j.broker.Set(func(*Shared) {
		if j.result != nil {
			result = *j.result
		}
	})
	return result
}

// Cancel raises the cancel flag.
func (j *Job) Cancel() { j.broker.Set(func(*Shared) { j.cancel = true }) }

// AwaitLog waits until the log has text in it.
func (j *Job) AwaitLog(text string) {
	j.broker.t.Helper()
	for limit := time.Now().Add(3 * time.Minute); !strings.Contains(j.Log(), text); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(limit) || j.Result().Outcome != "" && !strings.Contains(j.Log(), text) {
			j.broker.t.Fatalf("the log never had %q:\n%s", text, j.Log())
		}
	}
}

func (b *Broker) serve(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	status := 0
	if fault := b.Get().Fault; fault != nil {
		status = fault(r)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	var answer any
	switch j := b.jobs[r.Header.Get(job.HeaderID)]; {
	case status != 0:
	case strings.HasPrefix(r.URL.Path, "/blob/"):
		b.serveBlob(w, r, body)
		return
	case j == nil:
		status = http.StatusGone
	case r.URL.Path != job.RouteClaim && r.Header.Get(job.HeaderSecret) != j.Secret:
		status = http.StatusForbidden
	default:
		if answer = j.answer(r.URL.Path, body); answer == nil {
			b.t.Errorf("a %s job broke the protocol at %s: %.200s", j.description.Kind, r.URL.Path, body)
			status = http.StatusBadRequest
		}
	}
	if status != 0 {
		w.WriteHeader(status)
		answer = job.Refusal{Error: fmt.Sprintf("%s was refused with %d", r.URL.Path, status)}
	}
	_ = json.NewEncoder(w).Encode(answer)
}

// serveBlob is as strict as a presigned link.
func (b *Broker) serveBlob(w http.ResponseWriter, r *http.Request, body []byte) {
	content, found := b.blobs[r.URL.Path]
	switch {
	case r.Header.Get("Authorization") != "" || r.Header.Get(job.HeaderSecret) != "" || r.ContentLength < 0:
		w.WriteHeader(http.StatusForbidden)
	case r.Method == http.MethodPut:
		b.blobs[r.URL.Path] = body
	case found:
		_, _ = w.Write(content)
	default:
		w.WriteHeader(http.StatusNotFound)
	}
}

func decode[T any](body []byte) (value T) {
	_ = json.Unmarshal(body, &value)
	return value
}

// answer returns nil for a call that the protocol does not allow.
func (j *Job) answer(route string, body []byte) any {
	b, shared := j.broker, &j.broker.shared
	switch route {
	case job.RouteClaim:
		nonce := decode[job.ClaimRequest](body).Nonce
		if nonce == "" || j.nonce != "" && j.nonce != nonce {
			return nil
		}
		j.nonce = nonce
		return job.Claim{Secret: j.Secret, Description: j.description}
	case job.RouteHeartbeat:
		return j.heartbeat(decode[job.Heartbeat](body))
	case job.RouteObject:
		return job.Link{URL: b.URL + j.blob(decode[job.ObjectRequest](body).Object)}
	case job.RouteTree:
		// Object then finds a checkout's tree by its digest.
		return job.Link{URL: b.URL + j.blob(job.Object(decode[job.TreeRequest](body).Digest))}
	case job.RouteCredentials:
		shared.Minted = append(shared.Minted, job.Credentials{
			AccessKeyID:     fmt.Sprintf("%s-%s-%d", j.description.Kind, decode[job.CredentialsRequest](body).Profile, len(shared.Minted)),
			SecretAccessKey: rand.Text(), SessionToken: rand.Text(), Expiration: time.Now().Add(shared.Lifetime),
		})
		return shared.Minted[len(shared.Minted)-1]
	case job.RouteOutputs:
		outputs, _ := plan.OutputsOnly(shared.Outputs[decode[job.OutputsRequest](body).Stack], func(string, bool) bool { return true })
		return job.Outputs{State: outputs}
	case job.RouteStateRead:
		if shared.State == nil {
			return job.Link{}
		}
		b.blobs[j.blob("state")] = shared.State
		return job.Link{URL: b.URL + j.blob("state")}
	case job.RouteFinish:
		if j.result = new(decode[job.Result](body)); len(j.result.Error) > job.MaxError {
			return nil
		}
		return struct{}{}
	}
	if j.description.Kind != job.Apply {
		return nil
	}
	return j.changeState(route, body)
}

func (j *Job) heartbeat(beat job.Heartbeat) any {
	switch {
	case len(beat.Log) == 0:
	case len(beat.Log) > job.MaxChunk || beat.Chunk > len(j.chunks):
		return nil
	case beat.Chunk == len(j.chunks):
		j.chunks = append(j.chunks, beat.Log)
	case !bytes.Equal(j.chunks[beat.Chunk], beat.Log):
		return nil
	}
	return job.Pulse{Cancel: j.cancel}
}

func (j *Job) changeState(route string, body []byte) any {
	b, shared := j.broker, &j.broker.shared
	id := decode[job.Lock](body).ID
	switch route {
	case job.RouteStateLock:
		if shared.Holder != nil && shared.Holder.ID != id {
			return job.LockAnswer{Holder: shared.Holder}
		}
		shared.Holder = &job.LockHolder{ID: id, Run: j.description.Run, Since: time.Now()}
		return job.LockAnswer{}
	case job.RouteStateUnlock:
		if shared.Holder != nil && shared.Holder.ID != id {
			return nil
		}
		shared.Holder = nil
	case job.RouteStateUpload:
		upload := rand.Text()
		return job.StateUpload{Upload: upload, Link: job.Link{URL: b.URL + j.blob(job.Object(upload))}}
	case job.RouteStateCommit:
		commit := decode[job.StateCommit](body)
		state := b.blobs[j.blob(job.Object(commit.Upload))]
		if header, err := plan.ParseState(state); err != nil || header != (plan.StateHeader{Lineage: commit.Lineage, Serial: commit.Serial}) {
			return nil
		}
		shared.State = state
		shared.Writes++
	default:
		return nil
	}
	return struct{}{}
}
