package follow

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/pipeline"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// retryPauses come between the deploys of one commit that fail before they
// have selected anything. The last is for a fault that needs a person.
var retryPauses = []time.Duration{30 * time.Second, 2 * time.Minute, 10 * time.Minute, time.Hour, 24 * time.Hour}

// branchRecord is what is remembered of a repository's branch.
type branchRecord struct {
	Name string `json:"name"`
	// Run is the last deploy started here. The head was then Commit, and From was covered.
	Run    string `json:"run,omitempty"`
	Commit string `json:"commit,omitempty"`
	From   string `json:"from,omitempty"`
	// Retries counts the earlier deploys of Commit.
	Retries int `json:"retries,omitempty"`
	// CanceledBy is who canceled one of those before it had selected anything.
	CanceledBy string `json:"canceled_by,omitempty"`
}

func branchKey(repository string) store.Key {
	return store.Key{Partition: "branches", Sort: repository}
}

// knownBranch is empty for a default branch that has not been read yet.
func (f *Follower) knownBranch(ctx context.Context, repository deployment.Repository) (string, error) {
	if repository.Branch != "" || repository.Name == "" {
		return repository.Branch, nil
	}
	record, err := store.GetOrZero[branchRecord](ctx, f.Pipeline.Records, branchKey(repository.Name))
	return record.Name, err
}

func (f *Follower) branchName(ctx context.Context, repository deployment.Repository) (string, error) {
	if name, err := f.knownBranch(ctx, repository); err != nil || name != "" {
		return name, err
	}
	head, err := f.Remote(repository).Head(ctx)
	return head.Name, err
}

// branch starts a deploy unless one has covered the branch's head.
func (f *Follower) branch(ctx context.Context, repository deployment.Repository) error {
	p := f.Pipeline
	record, err := store.GetOrZero[branchRecord](ctx, p.Records, branchKey(repository.Name))
	if err != nil {
		return err
	}
	last, err := f.Run(ctx, record.Run)
	if err != nil {
		return err
	}
	if last.ID != "" && !last.Selected && !last.Status.Ended() {
		// Its checkout may yet see the newest push.
		return awaitRun(p.Now().Sub(last.Created))
	}
	head, err := f.Remote(repository).Head(ctx)
	if errors.Is(err, forge.ErrNotFound) {
		p.Logger().Warn("the repository has no branch to deploy", "repository", repository.Name, "error", err)
		return nil
	} else if err != nil {
		return err
	}
	coverage, err := f.settledCoverage(ctx, repository.Name)
	if err != nil {
		return err
	}
	next := branchRecord{Name: head.Name, Run: run.NewID(p.Now()), Commit: head.Commit, From: coverage.Commit}
	unmoved := record.Commit == next.Commit && record.From == next.From
	// A checkout that reads another commit, as from a mirror that lags, has failed too.
	failed := last.ID != "" && unmoved && (!last.Selected || last.Commit != head.Commit)
	if unmoved && !last.Selected {
		next.CanceledBy = cmp.Or(last.CanceledBy, record.CanceledBy)
	}
	switch {
	case coverage.Covers(head.Commit):
		if record.Name == head.Name && (record.Run == "" || last.Selected) {
			return nil
		}
		// Another deploy has done what these tries could not, and their cancel is spent.
		return put(ctx, p.Records, branchKey(repository.Name), branchRecord{Name: head.Name})
	case failed:
		if due := cmp.Or(last.Ended, last.Created).Add(retryPauses[min(record.Retries, len(retryPauses)-1)]); due.After(p.Now()) {
			return p.Chores.AddAt(ctx, choreBranch, repository.Name, due)
		}
		next.Retries = record.Retries + 1
	}
	if err := put(ctx, p.Records, branchKey(repository.Name), next); err != nil {
		return err
	}
	request := run.Request{Repository: repository.Name, Kind: run.Deploy, Select: run.Changed}
	if _, err := p.SubmitAs(ctx, next.Run, pipeline.Itself, request, run.Origin{Pushed: head.Commit, CanceledBy: next.CanceledBy}); err != nil {
		return err
	}
	// Come back to see that it has covered the head.
	return &outbox.Later{After: 500 * time.Millisecond}
}

// settledCoverage puts the chore off while a deploy is selecting, since a run
// is selected a moment before its commit counts.
func (f *Follower) settledCoverage(ctx context.Context, repository string) (pipeline.Coverage, error) {
	coverage, err := f.Pipeline.Coverage(ctx, repository)
	if err != nil || coverage.Holder == "" {
		return coverage, err
	}
	holder, err := f.Run(ctx, coverage.Holder)
	if err != nil {
		return coverage, err
	} else if holder.ID != "" && !holder.Status.Ended() {
		return coverage, awaitRun(f.Pipeline.Now().Sub(holder.Created))
	}
	// It may have ended since the first read.
	return f.Pipeline.Coverage(ctx, repository)
}

// put is for a record that has one writer.
func put[T any](ctx context.Context, records store.Records, key store.Key, value T) error {
	_, err := store.Upsert(ctx, records, key, func(stored *T) error {
		*stored = value
		return nil
	})
	return err
}
