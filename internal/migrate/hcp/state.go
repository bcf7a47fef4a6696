package hcp

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	tfe "github.com/hashicorp/go-tfe"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/tfstate"
)

// What becomes of a workspace's state, or would in a dry run.
const (
	StateNone    = "none"
	StateCopied  = "copied"
	StateUpdated = "updated"
	StatePresent = "already there"
	StateFailed  = "failed"
)

// Destination is where states go. They are never written to a file on the way.
type Destination struct {
	// Client may be nil in a dry run, for a store that does not exist yet.
	Client     *api.Client
	Repository string
	DryRun     bool
	// Update lets a later state of the service's follow the one that was imported.
	Update bool
}

// CopyStates makes each workspace's current state that of its stack, and sets
// its State. One that fails does not stop the others.
func (c *Client) CopyStates(ctx context.Context, workspaces []Workspace, to Destination) error {
	// When the service is down, each further try only adds its retries.
	const patience = 5
	var failures []error
	inRow := 0
	for i := range workspaces {
		w := &workspaces[i]
		state, err := c.currentState(ctx, w)
		if inRow++; err == nil {
			inRow = 0
			w.State, err = to.put(ctx, w.Stack, state)
		}
		if err != nil {
			w.State, failures = StateFailed, append(failures, fmt.Errorf("%s: %w", w.Name, err))
		}
		if inRow == patience || ctx.Err() != nil {
			break
		}
	}
	return errors.Join(failures...)
}

// currentState is nil for a workspace that has none.
func (c *Client) currentState(ctx context.Context, w *Workspace) ([]byte, error) {
	version, err := c.api.StateVersions.ReadCurrent(ctx, w.id)
	switch {
	// The same answer hides a state from a token, and its stack would then create everything again.
	case errors.Is(err, tfe.ErrResourceNotFound) && !w.hasState:
		return nil, nil
	case err != nil:
		return nil, c.explain("its state", err)
	case version.DownloadURL == "":
		return nil, errors.New("its state cannot be downloaded: it is still being written, or is encrypted with the organization's own key, or the token may read only outputs")
	}
	state, err := c.api.StateVersions.Download(ctx, version.DownloadURL)
	if err != nil {
		return nil, c.explain("its state", err)
	}
	if _, err := tfstate.Parse(state); err != nil {
		return nil, fmt.Errorf("the download is %w", err)
	}
	return tfstate.Clean(state), nil
}

func (to Destination) put(ctx context.Context, stack string, state []byte) (string, error) {
	if state == nil {
		return StateNone, nil
	}
	if to.Client == nil {
		return StateCopied, nil
	}
	ref := api.StateRef{Repository: to.Repository, Stack: stack}
	outcome, err := to.compare(ctx, ref, state)
	if err == nil && outcome != StatePresent && !to.DryRun {
		_, err = to.Client.PushState(ctx, ref, state, false)
	}
	return outcome, err
}

// compare says what a state is to those that the stack has had.
func (to Destination) compare(ctx context.Context, ref api.StateRef, state []byte) (string, error) {
	history, err := to.Client.StateHistory(ctx, ref)
	if err != nil || len(history.Versions) == 0 {
		return StateCopied, err
	}
	header, _ := tfstate.Parse(state)
	current, applied := history.Versions[0], false
	for _, version := range history.Versions {
		applied = applied || version.Run != ""
		if version.Lineage == header.Lineage && version.Serial == header.Serial && current.Lineage == header.Lineage {
			if kept, err := to.Client.PullState(ctx, ref, version.Version); err != nil || bytes.Equal(kept, state) {
				return StatePresent, err
			}
		}
	}
	const byHand = "choose between them with `terraform state pull` and `stepform state push --force`"
	switch {
	case current.Lineage != header.Lineage:
		return "", fmt.Errorf("%s already has another state, of lineage %s, which stays: %s", ref.Stack, current.Lineage, byHand)
	case applied || header.Serial <= current.Serial:
		return "", fmt.Errorf("its state (serial %d) and that of %s (serial %d) have each changed: %s", header.Serial, ref.Stack, current.Serial, byHand)
	case !to.Update:
		return "", fmt.Errorf("its state has gone from serial %d to %d since it was imported: pass --force to follow it", current.Serial, header.Serial)
	}
	return StateUpdated, nil
}
