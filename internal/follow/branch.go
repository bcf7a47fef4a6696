package follow

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// retryPauses come between the deploys of one commit that fail before they
// have selected anything. The last is for a fault that needs a person.
var retryPauses = []time.Duration{30 * time.Second, 2 * time.Minute, 10 * time.Minute, time.Hour, 24 * time.Hour}

// lookAgain is how often a missing branch is looked for where nothing is polled.
const lookAgain = 5 * time.Minute

// branchRecord is what is remembered of a repository's branch.
type branchRecord struct {
	Name string `json:"name"`
	// Run is the last deploy started here. The head was then Commit, and From was covered.
	Run    string `json:"run,omitempty"`
	Commit string `json:"commit,omitempty"`
	From   string `json:"from,omitempty"`
	// Retries counts the earlier deploys of Commit.
	Retries int `json:"retries,omitempty"`
}

// knownBranch is empty for a default branch that has not been read yet.
func (f *Follower) knownBranch(ctx context.Context, repository deployment.Repository) (string, error) {
	if repository.Branch != "" || repository.Name == "" {
		return repository.Branch, nil
	}
	record, err := store.GetOrZero[branchRecord](ctx, f.DB.Records, records.BranchKey(repository.Name))
	return record.Name, err
}

func (f *Follower) branchName(ctx context.Context, repository deployment.Repository) (string, error) {
	if name, err := f.knownBranch(ctx, repository); err != nil || name != "" {
		return name, err
	}
	head, err := f.Remote(repository).Head(ctx)
	return head.Name, err
}

// branch has one rule: deploy when the branch's head, or one of its fingerprints, has not been attempted.
func (f *Follower) branch(ctx context.Context, repository deployment.Repository) error {
	key := records.BranchKey(repository.Name)
	record, err := store.GetOrZero[branchRecord](ctx, f.DB.Records, key)
	if err != nil {
		return err
	}
	last, err := f.DB.FindRun(ctx, record.Run)
	if err != nil {
		return err
	} else if last.Phase == run.CheckingOut || last.Phase == run.Closing && !last.Selected() {
		// Its checkout may yet see the newest push. Its selection, or its end, brings this task back.
		return nil
	}
	head, err := f.Remote(repository).Head(ctx)
	if errors.Is(err, forge.ErrNotFound) {
		f.DB.Logger().Warn("the repository has no branch to deploy", "repository", repository.Name, "error", err)
		if f.interval(repository) > 0 {
			return nil
		}
		// No poll will take the first look, and a push that does becomes the baseline.
		return f.DB.Outbox.AddAt(ctx, outbox.Branch, repository.Name, f.DB.Now().Truncate(lookAgain).Add(lookAgain))
	} else if err != nil {
		return err
	}
	deployed, err := f.DB.Repository(ctx, repository.Name)
	if err != nil {
		return err
	} else if deployed.Covers(head.Commit) {
		return store.Set(ctx, f.DB.Records, key, branchRecord{Name: head.Name})
	}
	next := branchRecord{Name: head.Name, Commit: head.Commit, From: deployed.Covered}
	// A checkout that reads another commit, as from a mirror that lags, has failed too.
	if last.ID != "" && record.Commit == next.Commit && record.From == next.From && (last.Selection == "" || last.Commit != head.Commit) {
		if due := cmp.Or(last.Ended, last.Created).Add(retryPauses[min(record.Retries, len(retryPauses)-1)]); due.After(f.DB.Now()) {
			return f.DB.Outbox.AddAt(ctx, outbox.Branch, repository.Name, due)
		}
		next.Retries = record.Retries + 1
	}
	return f.DB.Transact(ctx, func(tx records.Tx) error {
		request := run.Request{Repository: repository.Name, Kind: run.Deploy, Select: run.Changed}
		r, err := f.Control.SubmitIn(ctx, tx, access.Itself, request, run.Origin{Pushed: head.Commit})
		next.Run = r.ID
		return cmp.Or(err, store.Replace(ctx, tx.Tx, key, next))
	})
}
