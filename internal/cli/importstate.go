package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/migrate/importer"
	"github.com/stepform/stepform/internal/tfstate"
)

func (im *importRun) copyStates(ctx context.Context, client *importer.HCPClient) error {
	to := stateDestination{dryRun: im.options.DryRun, update: im.options.Force}
	s := &session{app: im.app, copy: im.Repo}
	dir, err := s.dataDir()
	if im.report.Store = s.serverURL(); im.report.Store == "" {
		if im.report.Store = dir; err != nil {
			return err
		}
		// Opening a store makes one.
		entries, _ := os.ReadDir(dir)
		if len(entries) == 0 && to.dryRun {
			return client.CopyStates(ctx, im.report.Workspaces, to.put)
		}
		// A new store ignores itself.
		if ignored, err := git.Ignores(ctx, dir, "objects/state/a"); len(entries) > 0 && err == nil && !ignored {
			return fmt.Errorf("the data directory %s is where Git would commit states, which hold secrets: ignore it, or choose another with --data", dir)
		}
	}
	return s.around(ctx, func(ctx context.Context) error {
		target, err := s.target(ctx)
		if err != nil {
			return err
		}
		to.client, to.repository = s.client, target.Name
		if err := client.CopyStates(ctx, im.report.Workspaces, to.put); err != nil {
			return errors.New("not every state could be copied\n" + indented(err.Error()))
		}
		return nil
	})
}

// stateDestination is where states go. They are never written to a file on the way.
type stateDestination struct {
	// client may be nil in a dry run, for a store that does not exist yet.
	client     *api.Client
	repository string
	dryRun     bool
	// update lets a later state of the service's follow the one that was imported.
	update bool
}

func (to stateDestination) put(ctx context.Context, stack string, state []byte) (string, error) {
	if state == nil {
		return importer.StateNone, nil
	}
	if to.client == nil {
		return importer.StateCopied, nil
	}
	ref := api.StateRef{Repository: to.repository, Stack: stack}
	outcome, err := to.compare(ctx, ref, state)
	if err == nil && outcome != importer.StatePresent && !to.dryRun {
		_, err = to.client.PushState(ctx, ref, state, false)
	}
	return outcome, err
}

// compare says what a state is to those that the stack has had.
func (to stateDestination) compare(ctx context.Context, ref api.StateRef, state []byte) (string, error) {
	history, err := to.client.StateHistory(ctx, ref)
	if err != nil || len(history.Versions) == 0 {
		return importer.StateCopied, err
	}
	header, _ := tfstate.Parse(state)
	current, applied := history.Versions[0], false
	for _, version := range history.Versions {
		applied = applied || version.Run != ""
		if version.Lineage == header.Lineage && version.Serial == header.Serial && current.Lineage == header.Lineage {
			if kept, err := to.client.PullState(ctx, ref, version.Version); err != nil || bytes.Equal(kept, state) {
				return importer.StatePresent, err
			}
		}
	}
	const byHand = "choose between them with `terraform state pull` and `stepform state push --force`"
	switch {
	case current.Lineage != header.Lineage:
		return "", fmt.Errorf("%s already has another state, of lineage %s, which stays: %s", ref.Stack, current.Lineage, byHand)
	case applied || header.Serial <= current.Serial:
		return "", fmt.Errorf("its state (serial %d) and that of %s (serial %d) have each changed: %s", header.Serial, ref.Stack, current.Serial, byHand)
	case !to.update:
		return "", fmt.Errorf("its state has gone from serial %d to %d since it was imported: pass --force to follow it", current.Serial, header.Serial)
	}
	return importer.StateUpdated, nil
}
