// Package follow keeps runs in step with repositories: a deploy for the head
// of each branch, a preview for the head of each pull request, and a version
// of a module for each of its tags.
//
// Events, polls and the pipeline's own progress only say where to look. Each
// handler compares the forge with its record, so a hint that is repeated, late
// or lost does no harm. A record has one writer, the task of its key, which
// commits it together with the runs that it starts and cancels.
package follow

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/records"
)

// Follower needs a deployment.
type Follower struct {
	DB      *records.DB
	Access  *access.Authorizer
	Control *control.Control
	// Remote returns a repository's provider, which is a forge.Forge if it has pull requests.
	Remote func(deployment.Repository) forge.Remote
}

// Tasks returns the handlers of every kind but outbox.Show.
func (f *Follower) Tasks() map[outbox.Kind]outbox.Handler {
	handlers := map[outbox.Kind]outbox.Handler{
		outbox.Events:    f.route,
		outbox.Branch:    f.ofRepository(f.branch),
		outbox.Reconcile: f.ofRepository(f.reconcile),
		outbox.Refresh:   f.ofRepository(f.refresh),
		outbox.Pull:      f.pull,
		outbox.Report:    f.moved,
	}
	if len(f.Access.Config.Registry) > 0 {
		handlers[outbox.Tags] = f.ofRepository(f.tags)
	}
	return handlers
}

// ofRepository drops the tasks of a repository that has left deployment.yaml.
func (f *Follower) ofRepository(do func(context.Context, deployment.Repository) error) outbox.Handler {
	return func(ctx context.Context, name string, _ []json.RawMessage) error {
		if repository, ok := f.Access.Config.Repository(name); ok {
			return do(ctx, repository)
		}
		return nil
	}
}

// Forge returns a repository and its forge, if it still has one.
func (f *Follower) Forge(name string) (deployment.Repository, forge.Forge, bool) {
	repository, ok := f.Access.Config.Repository(name)
	if !ok {
		return repository, nil, false
	}
	host, ok := f.Remote(repository).(forge.Forge)
	return repository, host, ok
}

// Tick queues the polls that are due.
func (f *Follower) Tick(ctx context.Context) (err error) {
	const once = 100 * 365 * 24 * time.Hour
	for _, repository := range f.Access.Config.Repositories {
		every, hasPulls := f.interval(repository), repository.Provider != deployment.ProviderGit
		if f.Access.Config.HasModules(repository.Name) {
			err = errors.Join(err, f.DB.Outbox.Every(ctx, outbox.Tags, repository.Name, cmp.Or(every, once)))
		}
		if repository.RegistryOnly {
			continue
		}
		// Without a first look, the first push would be taken for the baseline.
		if every > 0 || hasPulls {
			err = errors.Join(err, f.DB.Outbox.Every(ctx, outbox.Branch, repository.Name, cmp.Or(every, once)))
		}
		if every > 0 && hasPulls {
			err = errors.Join(err, f.DB.Outbox.Every(ctx, outbox.Reconcile, repository.Name, every))
		}
	}
	return err
}

// interval is longer where events are expected, since a poll only finds the lost ones.
func (f *Follower) interval(r deployment.Repository) time.Duration {
	switch {
	case r.Poll != nil:
		return *r.Poll
	case r.App != "" || r.WebhookSecret != "" || r.Provider == deployment.ProviderCodeCommit && !f.Access.Embedded:
		return 5 * time.Minute
	}
	return time.Minute
}

func (f *Follower) add(ctx context.Context, kind outbox.Kind, key string) error {
	return f.DB.Outbox.Add(ctx, kind, key, nil)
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
	return f.DB.Outbox.Add(ctx, outbox.Pull, subject.String(), payload)
}
