// Package follow keeps runs in step with repositories: a deploy for the head
// of each branch, a preview for the head of each pull request, and a version
// of a module for each of its tags.
//
// Events, polls and the pipeline's own progress only say where to look. Each
// handler compares the forge with its record, so a hint that is repeated, late
// or lost does no harm. A record has one writer, the chore of its key, which
// stores a run's id before it starts that run.
package follow

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/pipeline"
	"github.com/stepform/stepform/internal/run"
)

const (
	// choreEvents has one key, and lists of events as its payloads.
	choreEvents = "forge-events"
	// These are keyed by repository.
	choreBranch    = "branch"
	choreReconcile = "reconcile"
	choreRefresh   = "refresh"
	choreTags      = "tags"
	// chorePull is keyed by Subject, and has hints as its payloads.
	chorePull = "pull"
	// ChoreShow is added, with a Subject as its key, when there may be news for it.
	ChoreShow = "show"
)

// Follower needs a Pipeline that has a Config and Chores.
type Follower struct {
	Pipeline *pipeline.Pipeline
	// Remote returns a repository's provider, which is a forge.Forge if it has pull requests.
	Remote func(deployment.Repository) forge.Remote
}

// Chores returns the handlers of every kind but ChoreShow.
func (f *Follower) Chores() map[string]outbox.Handler {
	handlers := map[string]outbox.Handler{
		choreEvents:          f.route,
		choreBranch:          f.ofRepository(f.branch),
		choreReconcile:       f.ofRepository(f.reconcile),
		choreRefresh:         f.ofRepository(f.refresh),
		chorePull:            f.pull,
		pipeline.ChoreReport: f.moved,
	}
	// Each kind costs a query every minute.
	if len(f.Pipeline.Config.Registry) > 0 {
		handlers[choreTags] = f.ofRepository(f.tags)
	}
	return handlers
}

// ofRepository drops the chores of a repository that has left deployment.yaml.
func (f *Follower) ofRepository(do func(context.Context, deployment.Repository) error) outbox.Handler {
	return func(ctx context.Context, name string, _ []json.RawMessage) error {
		if repository, ok := f.Pipeline.Config.Repository(name); ok {
			return do(ctx, repository)
		}
		return nil
	}
}

// Forge returns a repository and its forge, if it still has one.
func (f *Follower) Forge(name string) (deployment.Repository, forge.Forge, bool) {
	repository, ok := f.Pipeline.Config.Repository(name)
	if !ok {
		return repository, nil, false
	}
	host, ok := f.Remote(repository).(forge.Forge)
	return repository, host, ok
}

// Tick queues the polls that are due.
func (f *Follower) Tick(ctx context.Context) (err error) {
	const once = 100 * 365 * 24 * time.Hour
	for _, repository := range f.Pipeline.Config.Repositories {
		every, hasPulls := f.interval(repository), repository.Provider != deployment.ProviderGit
		if f.Pipeline.Config.HasModules(repository.Name) {
			err = errors.Join(err, f.Pipeline.Chores.Every(ctx, choreTags, repository.Name, cmp.Or(every, once)))
		}
		if repository.RegistryOnly {
			continue
		}
		// Without a first look, the first push would be taken for the baseline.
		if every > 0 || hasPulls {
			err = errors.Join(err, f.Pipeline.Chores.Every(ctx, choreBranch, repository.Name, cmp.Or(every, once)))
		}
		if every > 0 && hasPulls {
			err = errors.Join(err, f.Pipeline.Chores.Every(ctx, choreReconcile, repository.Name, every))
		}
	}
	return err
}

// interval is longer where events are expected, since a poll only finds the lost ones.
func (f *Follower) interval(r deployment.Repository) time.Duration {
	switch {
	case r.Poll != nil:
		return *r.Poll
	case r.App != "" || r.WebhookSecret != "" || r.Provider == deployment.ProviderCodeCommit && !f.Pipeline.Supervised:
		return 5 * time.Minute
	}
	return time.Minute
}

// Run reads a run, and gives the zero one for an id that has none, or none yet.
func (f *Follower) Run(ctx context.Context, id string) (run.Run, error) {
	r, err := f.Pipeline.Run(ctx, id)
	if refused(err) {
		return run.Run{}, nil
	}
	return r, err
}

func refused(err error) bool {
	_, ok := errors.AsType[*pipeline.Refusal](err)
	return ok
}

func (f *Follower) add(ctx context.Context, kind, key string) error {
	return f.Pipeline.Chores.Add(ctx, kind, key, nil)
}

// hint says why a pull request is looked at.
type hint struct {
	Events []forge.Event `json:"events,omitempty"`
	// Read asks for the forge to be read, as any event does.
	Read bool `json:"read,omitempty"`
	// Retry is a preview that a person has started, and Deploy a run that brings the pull request.
	Retry  string `json:"retry,omitempty"`
	Deploy string `json:"deploy,omitempty"`
}

func (f *Follower) hint(ctx context.Context, subject Subject, h hint) error {
	payload, err := json.Marshal(h)
	if err != nil {
		return err
	}
	return f.Pipeline.Chores.Add(ctx, chorePull, subject.String(), payload)
}

func decode[T any](payloads []json.RawMessage) ([]T, error) {
	all := make([]T, len(payloads))
	for i, payload := range payloads {
		if err := json.Unmarshal(payload, &all[i]); err != nil {
			return nil, fmt.Errorf("reading a chore: %w", err)
		}
	}
	return all, nil
}
