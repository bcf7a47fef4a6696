package api_test

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/state"
	"github.com/stepform/stepform/internal/store"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

// colleague is a second admin.
const colleague = "colleague@example.com"

// kept is a deployment whose stack envs/prod has kept state.
type kept struct {
	*pt.Rig
	t      *testing.T
	admin  *api.Client
	serial uint64
}

func newKept(t *testing.T) *kept {
	t.Parallel()
	rig := pt.New(t, strings.Replace(pt.Deployment, "admins: [", "  - {email: "+colleague+"}\nadmins: ["+colleague+", ", 1))
	return &kept{Rig: rig, t: t, admin: rig.Client(pt.Admin)}
}

// file has a newer serial than any before it, and a resource for each word such as name=id.
func (k *kept) file(words string) []byte {
	var resources []string
	for word := range strings.FieldsSeq(words) {
		name, id, _ := strings.Cut(word, "=")
		resources = append(resources, fmt.Sprintf(`{"mode": "managed", "type": "db", "name": %q, "instances": [{"attributes": {"id": %q}}]}`, name, id))
	}
	k.serial += 50
	return fmt.Appendf(nil, `{"version": 4, "terraform_version": "1.11.0", "serial": %d, "lineage": "L", "resources": [%s]}`, k.serial, strings.Join(resources, ","))
}

func (k *kept) encrypted() []byte {
	k.serial += 50
	return fmt.Appendf(nil, `{"serial": %d, "lineage": "L", "encrypted_data": "AA==", "encryption_version": "v0"}`, k.serial)
}

// apply deploys a change whose apply writes each of the files.
func (k *kept) apply(request run.Request, files ...[]byte) {
	k.Commit(pt.Kept("envs/prod", fmt.Sprint(k.serial)))
	k.On(job.Apply, "envs/prod", pt.Work(func(j *pt.Job) (job.Result, error) {
		_, err := j.Lock()
		for _, file := range files {
			err = errors.Join(err, j.WriteStateFile(file))
		}
		return job.Result{Outcome: job.Succeeded}, errors.Join(err, j.Call(job.RouteStateUnlock, job.Lock{}, nil))
	}))
	id := k.Submit(request)
	k.AwaitStack(id, "envs/prod", run.AwaitingApproval)
	_, err := k.Client(pt.Bob).Approve(k.t.Context(), id, api.Decide{})
	must(k.t, err)
	k.Await(id, run.Succeeded)
}

func (k *kept) pull(who string) {
	_, err := k.Client(who).PullState(k.t.Context(), prod, 0)
	must(k.t, err)
}

// said is "" for a call that was taken, and otherwise its status and message.
func said[T any](_ T, err error) string {
	if refused, ok := errors.AsType[*api.Error](err); ok {
		return fmt.Sprint(refused.Status, " ", refused.Message)
	} else if err != nil {
		return err.Error()
	}
	return ""
}

func says(t *testing.T, what, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) || want == "" && got != "" {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func TestAPushMayNotUndoWhatWasWrittenSinceItsPull(t *testing.T) {
	// A step is a pull by the pusher, one by a colleague, or the resources after an apply.
	for name, c := range map[string]struct{ steps, file, want string }{
		"an addition":                      {"a=1|pull|a=1 b=2", "z=1", "would drop db.b."},
		"a replacement and an addition":    {"a=1|pull|a=2|a=2 b=3", "a=1", "would drop db.b, and bring back an earlier db.a."},
		"a destroy":                        {"a=1 b=2|pull|a=1", "a=1 b=2", "bring back an earlier db.b."},
		"a colleague's fresh pull":         {"a=1|pull|a=1 b=2|colleague", "a=1", "would drop db.b."},
		"an old file after a fresh pull":   {"a=1|pull|a=2 b=3|pull", "a=1", "would drop db.b, and bring back"},
		"a file that was never pulled":     {"a=1|a=1 b=2", "a=1", "would drop db.b."},
		"one from the middle of an apply":  {"a=1|pull|a=1 b=2|a=1 b=2 c=3", "a=1 b=2", "would drop db.c."},
		"a fresh file without the newest":  {"a=1|pull|a=1 b=2|pull", "a=1", ""},
		"a fresh file, renamed":            {"a=1 b=2|pull", "z=2", ""},
		"an old file that was merged":      {"a=1 b=2|pull|a=1 b=2 c=3", "a=1 c=3", ""},
		"a backup that was applied to":     {"a=1|a=1 b=2|a=1 b=2 c=3", "c=3 d=4", ""},
		"the same, long after a last pull": {"a=1|pull|a=1 b=2|a=1 b=2 c=3", "c=3 d=4", ""},
	} {
		t.Run(name, func(t *testing.T) {
			k := newKept(t)
			for step := range strings.SplitSeq(c.steps, "|") {
				if who, pulls := map[string]string{"pull": pt.Admin, "colleague": colleague}[step]; pulls {
					k.pull(who)
				} else {
					k.apply(run.Request{}, k.file(step))
				}
			}
			says(t, "the push", said(k.admin.PushState(t.Context(), prod, k.file(c.file), false)), c.want)
			says(t, "by force", said(k.admin.PushState(t.Context(), prod, k.file(c.file), true)), "")
			says(t, "a further edit of that file", said(k.admin.PushState(t.Context(), prod, k.file(""), false)), "")
		})
	}
}

func TestAnEncryptedPushNeedsTheCurrentVersionPulled(t *testing.T) {
	k := newKept(t)
	k.apply(run.Request{}, k.encrypted())
	k.pull(pt.Admin)
	k.apply(run.Request{}, k.encrypted())
	says(t, "an old file", said(k.admin.PushState(t.Context(), prod, k.encrypted(), false)), "you have not pulled the current version")
	k.pull(pt.Admin)
	says(t, "a fresh file", said(k.admin.PushState(t.Context(), prod, k.encrypted(), false)), "")
}

func TestAnErroredStateMayHaveDestroyedWhatItsApplyFound(t *testing.T) {
	k := newKept(t)
	k.apply(run.Request{}, k.file("a=1"))
	k.Commit(pt.Kept("envs/prod", "next"))
	errored := k.file("a=2")
	k.On(job.Apply, "envs/prod", pt.Work(func(j *pt.Job) (job.Result, error) {
		return job.Result{Outcome: job.Failed, Error: "refused", ErroredState: true}, j.Upload(job.ObjectErroredState, errored)
	}))
	id := k.Submit(run.Request{})
	k.Approve(id, "envs/prod")
	k.Await(id, run.RunFailed)
	_, err := k.admin.ErroredState(t.Context(), id, "envs/prod")
	must(t, err)
	says(t, "the push", said(k.admin.PushState(t.Context(), prod, errored, false)), "")
}

func (k *kept) remove(address string) string {
	return said(k.admin.RemoveFromState(k.t.Context(), api.StateAddresses{StateRef: prod, Addresses: []string{address}}))
}

func (k *kept) move(from, to string) string {
	return said(k.admin.ReaddressState(k.t.Context(), api.StateReaddress{StateRef: prod, StateFromTo: api.StateFromTo{From: from, To: to}}))
}

func (k *kept) listed() string {
	listing, err := k.admin.ListState(k.t.Context(), api.StateAddresses{StateRef: prod})
	must(k.t, err)
	return strings.Join(listing.Addresses, " ")
}

func TestEditsWaitForAnApplyAndItsLock(t *testing.T) {
	k := newKept(t)
	says(t, "with no state", k.remove("db.a"), "404 Stepform keeps no state")
	k.apply(run.Request{}, k.file("a=1"))
	k.Commit(pt.Kept("envs/prod", "next"))
	held := k.Hold(job.Apply, "envs/prod")
	id := k.Submit(run.Request{})
	k.Approve(id, "envs/prod")
	apply := held.Claimed()
	says(t, "before the apply has the lock", k.remove("db.a"), "409 run "+id+" is still applying")
	apply.Release(pt.Vanish)
	k.Await(id, run.RunFailed)
	says(t, "with the lock left", k.move("db.a", "db.b"), "409 the state is still locked")
	equal(t, "a read meanwhile", k.listed(), "db.a")
	says(t, "the unlock", said(k.admin.UnlockState(t.Context(), api.StateUnlock{StateRef: prod})), "")
	says(t, "after it", k.move("db.a", "db.b"), "")
}

func TestAnEditCannotOverwriteAWriteThatCameBetween(t *testing.T) {
	k := newKept(t)
	k.apply(run.Request{}, k.file("a=1 b=2"))
	var refused string
	k.Intercept(func(op pt.Op, do func() error) error {
		if op.Verb == pt.PutObject && refused == "" {
			refused = op.Key
			says(t, "the write between", k.remove("db.b"), "")
		}
		return do()
	})
	says(t, "the edit", k.move("db.a", "db.z"), "409 the state of envs/prod changed while this command ran")
	equal(t, "the state", k.listed(), "db.a")
	left, err := store.Read(t.Context(), k.DB.Objects, refused)
	must(t, err)
	equal(t, "the refused write is still stored", bytes.Contains(left, []byte("lineage")), false)
}

func TestShowTrustsOnlyTheMarksOfAWholeApplyByARecentEngine(t *testing.T) {
	k := newKept(t)
	shows := func(what, want string) {
		t.Helper()
		shown, err := k.admin.ShowState(t.Context(), api.StateAddress{StateRef: prod, Address: "db.a"})
		must(t, err)
		equal(t, what, shown.Values[0].Value, want)
	}
	k.apply(run.Request{}, bytes.Replace(k.file("a=1"), []byte("1.11.0"), []byte("1.10.9"), 1))
	shows("after an older engine", "(value)")
	k.apply(run.Request{Stacks: []string{"envs/prod"}, Targets: []string{"db.b"}}, k.file("a=1 b=2"))
	shows("after a targeted apply", "(value)")
	k.apply(run.Request{}, k.file("a=1 b=2 c=3"))
	says(t, "a rm and a mv", k.remove("db.b")+k.move("db.c", "db.d"), "")
	shows("after an apply, a rm and a mv", `"1"`)
	says(t, "a push and a rm", said(k.admin.PushState(t.Context(), prod, k.file("a=1 b=2"), true))+k.remove("db.b"), "")
	shows("after a push and a rm", "(value)")
}

func TestShowHidesTheDataSourcesOfOpenTofu(t *testing.T) {
	k := newKept(t)
	for engine, hidden := range map[string]bool{"terraform": false, "opentofu": true} {
		k.On(job.Plan, "envs/prod", pt.Work(func(j *pt.Job) (job.Result, error) {
			result, err := j.Do()
			result.Engine.Name = engine
			return result, err
		}))
		k.apply(run.Request{}, bytes.Replace(k.file("a=1 b=2"), []byte("managed"), []byte("data"), 1))
		shown, err := k.admin.ShowState(t.Context(), api.StateAddress{StateRef: prod, Address: "data.db.a"})
		must(t, err)
		equal(t, "hidden with "+engine, shown.Hidden, hidden)
	}
}

func TestAStackWithItsOwnBackendIsSentToTheEngine(t *testing.T) {
	k := newKept(t)
	k.Commit(pt.Stack("envs/prod", "v1"))
	k.Deploy(run.Request{})
	says(t, "rm", k.remove("db.a"), "its own s3 backend: run the engine's own `state rm`")
}

func TestAPurgeLeavesTheCurrentVersionAndTheHistory(t *testing.T) {
	k, ctx := newKept(t), t.Context()
	purge := func(keep int) string {
		return said(k.admin.PurgeState(ctx, api.StatePurge{StateRef: prod, Keep: keep}))
	}
	history := func() api.StateHistory {
		history, err := k.admin.StateHistory(ctx, prod)
		must(t, err)
		return history
	}
	k.apply(run.Request{}, k.file("a=secret"), k.file("a=secret b=2"))
	equal(t, "left in clear, with no encryption", history().LeftInClear, false)
	says(t, "a push", said(k.admin.PushState(ctx, prod, k.encrypted(), true)), "")
	equal(t, "left in clear", history().LeftInClear, true)
	says(t, "with a version that no engine has read", purge(3), "409 no run has ended well with version 3")
	current := k.encrypted()
	k.apply(run.Request{}, current)
	says(t, "with a version that is no longer current", purge(3), "409 the current version")

	k.Intercept(func(op pt.Op, do func() error) error {
		if op.Verb == pt.PutObject {
			return errors.New("the bucket is down")
		}
		return do()
	})
	says(t, "a purge that fails", purge(4), "500")
	equal(t, "purged after that", history().Versions[3].Purged, false)
	k.Intercept(nil)
	says(t, "the purge, twice", purge(4)+purge(4), "")

	states, id := state.Store{DB: k.DB}, state.ID{Repository: "infra", State: "envs/prod"}
	_, versions, err := states.History(ctx, id)
	must(t, err)
	after := history()
	for i, v := range versions {
		raw, err := store.Read(ctx, k.DB.Objects, v.Object)
		must(t, err)
		equal(t, fmt.Sprint("version ", v.Number, " is stored, and shown so"), [2]bool{bytes.Contains(raw, []byte("lineage")), !after.Versions[i].Purged}, [2]bool{i == 0, i == 0})
	}
	equal(t, "left in clear afterwards", after.LeftInClear, false)
	equal(t, "a pull of version 1", statusOf(k.admin.PullState(ctx, prod, 1)), http.StatusNotFound)
	got, err := k.admin.PullState(ctx, prod, 0)
	must(t, err)
	equal(t, "the current version", string(got), string(current))
	says(t, "the trail", ask(k.Rig, pt.Admin, "GET /audit", "").Body.String(), `"detail":"versions 1 to 3"`)
}
