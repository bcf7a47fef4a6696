package pipeline

import (
	"context"

	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/step"
	"github.com/stepform/stepform/internal/store"
)

// line gives a repository's deploys their one order. A deploy holds it while
// it reads and takes over the ledgers, so two never interleave.
type line struct {
	Holder string `json:"holder,omitempty"`
	// Order and Commit are those of the last deploy to be selected.
	Order  int64  `json:"order"`
	Commit string `json:"commit,omitempty"`
	// Covered is the last commit at which a deploy looked at every stack.
	Covered string `json:"covered,omitempty"`
}

func lineKey(r run.Run) store.Key {
	return store.Key{Partition: "lines", Sort: r.Request.Repository}
}

// joinLine needs no expiry: whatever ends a run also makes it leave.
func (p *Pipeline) joinLine(ctx context.Context, r run.Run) (line, error) {
	return store.Upsert(ctx, p.Records, lineKey(r), func(l *line) error {
		if l.Holder != "" && l.Holder != r.ID {
			holder, err := p.Run(ctx, l.Holder)
			if err != nil {
				return err
			}
			if !holder.Status.Ended() {
				return &step.Busy{Reason: "run " + l.Holder + " is selecting its stacks"}
			}
		}
		l.Holder = r.ID
		return nil
	})
}

// leaveLine takes the selection that the run has written, if it has one.
func (p *Pipeline) leaveLine(ctx context.Context, r run.Run, written *run.Selection) error {
	_, err := store.Upsert(ctx, p.Records, lineKey(r), func(l *line) error {
		if l.Holder != r.ID {
			return store.ErrKeep
		}
		l.Holder = ""
		if written != nil && written.Order > l.Order {
			if l.Order, l.Commit = written.Order, written.Commit; written.Whole {
				l.Covered = written.Commit
			}
		}
		return nil
	})
	return err
}

// Covered returns the last commit at which a deploy looked at every stack of
// the repository. While the branch is elsewhere, something may be forgotten.
func (p *Pipeline) Covered(ctx context.Context, repository string) (string, error) {
	l, err := store.GetOrZero[line](ctx, p.Records, lineKey(run.Run{Request: run.Request{Repository: repository}}))
	return l.Covered, err
}
