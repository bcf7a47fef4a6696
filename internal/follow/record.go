package follow

import (
	"context"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// Subject names a pull request, or a merge queue's commit.
type Subject struct{ Repository, ID string }

const groupMark = "queue-"

func groupSubject(repository, head string) Subject { return Subject{repository, groupMark + head} }

func subjectOf(r run.Run) Subject {
	if r.Origin.Pull.Merged {
		return groupSubject(r.Request.Repository, r.Origin.Pull.Head)
	}
	return Subject{r.Request.Repository, r.Origin.Pull.Number}
}

// ParseSubject reads a task's key.
func ParseSubject(key string) Subject {
	repository, id, _ := strings.Cut(key, "#")
	return Subject{repository, id}
}

func (s Subject) String() string { return s.Repository + "#" + s.ID }

// Queued reports whether the subject is a merge queue's commit.
func (s Subject) Queued() bool { return strings.HasPrefix(s.ID, groupMark) }

func (s Subject) key() store.Key { return records.PullKey(s.Repository, s.ID) }

// Hold says why a pull request's head has no preview.
type Hold string

// The holds.
const (
	// Elsewhere is for a pull request into a branch that does not deploy.
	Elsewhere   Hold = "elsewhere"
	PreviewsOff Hold = "previews-off"
	Draft       Hold = "draft"
	// Untrusted is for a fork, or an author without write access.
	Untrusted Hold = "untrusted"
)

// Record is what is remembered of a Subject.
type Record struct {
	// Pull is as it was last read. A merge queue's commit is its Head, and Base what that is on.
	Pull forge.Pull `json:"pull"`
	Hold Hold       `json:"hold,omitempty"`
	// Run is the preview of the head, if it has one. Last is the latest of any head.
	Run  string `json:"run,omitempty"`
	Last string `json:"last,omitempty"`
	// Covered is the commit that deploys had covered when Run began. Wanted has
	// the fingerprints that its stacks have on the branch that it was merged into.
	Covered string            `json:"covered,omitempty"`
	Wanted  map[string]string `json:"wanted,omitzero"`

	// Since is a time, by the forge's clock, from which the head has been what it is.
	Since time.Time `json:"since,omitzero"`
	// Asked is true once someone with write access has asked for a plan of this head.
	Asked bool `json:"asked,omitempty"`
	// Answered has the ids of the latest commands, and Reply says why the last one was turned down.
	Answered []string `json:"answered,omitempty"`
	Reply    Reply    `json:"reply,omitzero"`

	// Deploys are the runs that have brought it to the branch's stacks, oldest first.
	Deploys []string `json:"deploys,omitempty"`
}

// Record returns what is remembered of a subject, which may be nothing.
func (f *Follower) Record(ctx context.Context, subject Subject) (Record, error) {
	return store.GetOrZero[Record](ctx, f.DB.Records, subject.key())
}

func (f *Follower) openPulls(ctx context.Context, repository string) ([]string, error) {
	return store.List[string](ctx, f.DB.Records, records.All(records.OpenPullKey(repository, "")))
}

// Previewed reports whether a commit is the head of an open pull request that has a preview.
func (f *Follower) Previewed(ctx context.Context, repository, commit string) (bool, error) {
	numbers, err := f.openPulls(ctx, repository)
	for _, number := range numbers {
		if record, err := f.Record(ctx, Subject{repository, number}); err != nil || record.Run != "" && record.Pull.Head == commit {
			return err == nil, err
		}
	}
	return false, err
}

func (r *Record) followed() bool { return r.Pull.State == forge.Open && r.Hold != Elsewhere }

func lastOf[T any](all []T, most int) []T { return all[max(0, len(all)-most):] }
