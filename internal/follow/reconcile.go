package follow

import (
	"context"
	"errors"
	"slices"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
)

// reconcile finds the pull requests and queued commits whose events never came.
func (f *Follower) reconcile(ctx context.Context, repository deployment.Repository) error {
	_, host, ok := f.Forge(repository.Name)
	if !ok {
		return nil
	}
	branch, err := f.branchName(ctx, repository)
	if errors.Is(err, forge.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	if err := f.reconcilePulls(ctx, repository, host, branch); err != nil {
		return err
	}
	groups, err := host.Groups(ctx, branch)
	if err != nil {
		return err
	}
	for _, group := range groups {
		subject := groupSubject(repository.Name, group.Head)
		record, err := f.Record(ctx, subject)
		if err == nil && record.Pull.State == "" {
			err = f.hint(ctx, subject, hint{Events: []forge.Event{{Kind: forge.GroupQueued, Group: &group}}})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (f *Follower) reconcilePulls(ctx context.Context, repository deployment.Repository, host forge.Forge, branch string) error {
	// What is left of these has been closed or retargeted.
	differing, err := f.openPulls(ctx, repository.Name)
	if err != nil {
		return err
	}
	pulls, err := host.OpenPulls(ctx, branch)
	if err != nil {
		return err
	}
	for _, pull := range pulls {
		record, err := f.Record(ctx, Subject{repository.Name, pull.Number})
		if err != nil {
			return err
		}
		differing = slices.DeleteFunc(differing, func(number string) bool { return number == pull.Number })
		lifted := record.Hold == PreviewsOff && f.Access.Previews(repository) || record.Hold == Draft && repository.Drafts
		if lifted || !record.followed() || !same(record.Pull, pull) {
			differing = append(differing, pull.Number)
		}
	}
	for _, number := range differing {
		if err := f.hint(ctx, Subject{repository.Name, number}, hint{Read: true}); err != nil {
			return err
		}
	}
	return nil
}

func same(a, b forge.Pull) bool {
	return a.Head == b.Head && a.Branch == b.Branch && a.Draft == b.Draft && !a.Updated.IsZero() && a.Updated.Equal(b.Updated)
}
