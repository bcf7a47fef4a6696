package broker_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/state"
	"github.com/stepform/stepform/internal/store"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func serials(t *testing.T, rig *pt.Rig) string {
	t.Helper()
	history, err := rig.Client(pt.Admin).StateHistory(t.Context(), api.StateRef{Stack: "app"})
	equal(t, "error", err, nil)
	var all []uint64
	for _, v := range history.Versions {
		all = append(all, v.Serial)
	}
	return fmt.Sprint(all, history.Lock != nil)
}

func TestOneOfManySimultaneousClaimsWins(t *testing.T) {
	_, j := started(t, job.Apply)
	var winners atomic.Int64
	var runners sync.WaitGroup
	for range 20 {
		runners.Go(func() {
			if j.Rival().Claim() == nil {
				winners.Add(1)
			}
		})
	}
	runners.Wait()
	equal(t, "more than one winner", winners.Load() > 1, false)
}

func TestEveryCallBearsALostAnswer(t *testing.T) {
	rig, j := started(t, job.Apply)
	rig.Quiet()
	var lost atomic.Int64
	var seen sync.Map
	rig.Intercept(func(op pt.Op, do func() error) error {
		err := do()
		if _, repeat := seen.LoadOrStore(fmt.Sprint(op.Key, shapeOf(op.Parts)), true); err == nil && op.Writes() && !repeat {
			lost.Add(1)
			return errors.New("the answer was lost")
		}
		return err
	})
	answers(t, "the job", pt.Succeed(j), http.StatusOK)
	rig.Intercept(nil)
	equal(t, "answers were lost", lost.Load() >= 6, true)
	answers(t, "another result", j.Finish(job.Result{Outcome: job.Failed}), http.StatusOK)
	j.Release(pt.Exit)
	rig.Await(j.Run, run.Succeeded)
	equal(t, "serials and lock", serials(t, rig), "[2 1] false")
	log, _ := rig.Client(pt.Ann).Log(t.Context(), j.Run, "app", "")
	equal(t, "log", log.Text, "plan app\napply app\n")
	equal(t, "alarms", alarms(rig), 0)
}

func TestStateIsWrittenOnlyUnderTheLockAndInOrder(t *testing.T) {
	rig, j := claimed(t, job.Apply)
	lock := func() {
		holder, err := j.Lock()
		equal(t, "the lock is refused", holder != nil || err != nil, false)
	}
	unlock := func() { answers(t, "unlock", j.Call(job.RouteStateUnlock, nil, nil), http.StatusOK) }
	commit := func(upload string) error {
		return j.Call(job.RouteStateCommit, job.StateCommit{Upload: upload, Lineage: "lineage-app", Serial: 3}, nil)
	}
	lock()
	lock()
	answers(t, "the next serial", j.WriteState("lineage-app", 2), http.StatusOK)
	answers(t, "an earlier serial", j.WriteState("lineage-app", 1), http.StatusConflict)
	answers(t, "another lineage", j.WriteState("other", 3), http.StatusConflict)
	answers(t, "no lineage", j.Call(job.RouteStateCommit, job.StateCommit{Upload: state.NewUpload(), Serial: 3}, nil), http.StatusBadRequest)
	answers(t, "nothing uploaded", commit(state.NewUpload()), http.StatusBadRequest)
	answers(t, "a path for an upload", commit("../network/"+state.NewUpload()), http.StatusBadRequest)

	var place job.StateUpload
	answers(t, "upload", j.Call(job.RouteStateUpload, nil, &place), http.StatusOK)
	answers(t, "put", second(j.Follow(http.MethodPut, place.Link, pt.State("lineage-app", 3))), http.StatusOK)
	unlock()
	unlock()
	answers(t, "a commit after the unlock", commit(place.Upload), http.StatusConflict)
	lock()
	answers(t, "a commit", commit(place.Upload), http.StatusOK)
	answers(t, "the commit again", commit(place.Upload), http.StatusOK)
	equal(t, "serials and lock", serials(t, rig), "[3 2 1] true")

	// A preview reads beside the lock, and cannot remove it.
	held := rig.Hold(job.Preview, "app")
	rig.Submit(run.Request{Kind: run.Preview, Stacks: []string{"app"}})
	preview := held.Claimed()
	state, _ := preview.ReadState()
	equal(t, "the state", string(state), string(pt.State("lineage-app", 3)))
	_ = preview.Call(job.RouteStateUnlock, job.Lock{ID: "lock-" + j.Run}, nil)
	answers(t, "its write", preview.WriteState("lineage-app", 4), http.StatusConflict)
	var link job.Link
	answers(t, "its link", preview.Call(job.RouteStateRead, nil, &link), http.StatusOK)
	answers(t, "a write by its link", second(preview.Follow(http.MethodPut, link, []byte("{}"))), http.StatusForbidden)
	equal(t, "serials and lock", serials(t, rig), "[3 2 1] true")
}

func TestALockLeftBehindStopsTheNextApply(t *testing.T) {
	rig, j := started(t, job.Apply)
	j.Release(pt.Vanish)
	rig.Await(j.Run, run.RunFailed)
	next := rig.Submit(run.Request{})
	rig.Approve(next, "app")
	equal(t, "the holder is named", strings.Contains(rig.Await(next, run.RunFailed).Stacks[0].Error, "locked by run "+j.Run), true)
	equal(t, "serials and lock", serials(t, rig), "[1] true")
}

func TestAStackWithItsOwnBackendHasNoKeptState(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	rig.Commit(pt.Stack("app", "v1"))
	held := rig.Hold(job.Apply, "app")
	rig.Approve(rig.Submit(run.Request{}), "app")
	equal(t, "powers", powers(t, held.Claimed()), "get source.tar.gz, get tree.tar.gz, get bundle.tar.gz, get plan.json.gz, put errored.tfstate")
}

func TestOutputsComeWithoutResources(t *testing.T) {
	_, j := claimed(t, job.Preview)
	var outputs job.Outputs
	answers(t, "outputs", j.Call(job.RouteOutputs, job.OutputsRequest{Stack: "network"}, &outputs), http.StatusOK)
	if state := string(outputs.State); !strings.Contains(state, `"value":1`) || strings.Contains(state, "private") {
		t.Errorf("the outputs are %s", state)
	}
}

func TestTheLogIsKeptOnceAndInOrder(t *testing.T) {
	rig, j := claimed(t, job.Plan)
	send := func(chunk int, text string) error {
		return j.Call(job.RouteHeartbeat, job.Heartbeat{Chunk: chunk, Log: []byte(text)}, nil)
	}
	largest := strings.Repeat("x", job.MaxChunk)
	answers(t, "the first chunk", send(0, "one "), http.StatusOK)
	answers(t, "a rewrite of it", send(0, "other "), http.StatusOK)
	answers(t, "a gap", send(2, "three "), http.StatusBadRequest)
	answers(t, "too large", send(1, largest+"x"), http.StatusBadRequest)
	answers(t, "the largest", send(1, largest), http.StatusOK)
	answers(t, "the result", j.Finish(job.Result{Outcome: job.Failed}), http.StatusOK)
	_ = send(2, "afterthought")
	log, _ := rig.Client(pt.Ann).Log(t.Context(), j.Run, "app", "")
	equal(t, "the log is the two chunks", log.Text == "one "+largest && !log.More, true)
}

func TestAResultIsCheckedAndBounded(t *testing.T) {
	rig, j := claimed(t, job.Plan)
	for _, outcome := range []job.Outcome{"", "great", job.Lost, job.Stale} {
		answers(t, string(outcome), j.Finish(job.Result{Outcome: outcome}), http.StatusBadRequest)
	}
	long := strings.Repeat("é", 30_000)
	j.Release(func(j *pt.Job) error {
		return j.Finish(job.Result{
			Outcome: job.Succeeded, Error: long, Digest: long, Outputs: long, Engine: job.Engine{Name: long, Version: long},
			Facts: plan.Facts{Changes: true, Unusual: strings.Fields(long + strings.Repeat(" odd", 30_000))},
		})
	})
	shown := rig.Await(j.Run, run.Waiting)
	if size := len(fmt.Sprint(shown.Stacks[0], shown.Stacks[0].Approval)); size > 10_000 {
		t.Errorf("the stack has %d bytes", size)
	}
}

type answered int

func (a answered) Error() string       { return "STS said no" }
func (a answered) HTTPStatusCode() int { return int(a) }

func TestOnlyARefusalOfTheRoleIsFinal(t *testing.T) {
	rig, j := claimed(t, job.Plan)
	for cause, want := range map[error]int{
		answered(http.StatusForbidden): http.StatusForbidden, answered(http.StatusServiceUnavailable): http.StatusBadGateway, context.DeadlineExceeded: http.StatusBadGateway,
	} {
		rig.Broker.Mint = func(context.Context, awsutil.Session) (job.Credentials, error) {
			return job.Credentials{}, fmt.Errorf("assuming the role: %w", cause)
		}
		answers(t, cause.Error(), j.Call(job.RouteCredentials, nil, nil), want)
	}
}

func TestAFaultsDetailStaysInTheLog(t *testing.T) {
	rig, j := claimed(t, job.Preview)
	rig.Intercept(func(pt.Op, func() error) error { return errors.New("table stepform-records is away") })
	err := second(j.Beat(""))
	answers(t, "heartbeat", err, http.StatusInternalServerError)
	equal(t, "the runner is told", strings.Contains(err.Error(), "stepform-records"), false)
	equal(t, "the log is told", strings.Contains(rig.Log(), "stepform-records"), true)
}

func shapeOf(parts []store.Op) (shape []string) {
	for _, part := range parts {
		shape = append(shape, fmt.Sprint(part.Key, len(part.Value)))
	}
	return shape
}
