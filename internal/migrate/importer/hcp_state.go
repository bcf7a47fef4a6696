package importer

import (
	"context"
	"errors"
	"fmt"

	tfe "github.com/hashicorp/go-tfe"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

// What becomes of a workspace's state, or would in a dry run.
const (
	StateNone    = "none"
	StateCopied  = "copied"
	StateUpdated = "updated"
	StatePresent = "already there"
	StateFailed  = "failed"
)

// PutState stores a stack's state, which is nil if it has none, and says what became of it.
type PutState func(ctx context.Context, stack string, state []byte) (string, error)

// CopyStates makes each workspace's current state that of its stack, and sets
// its State. One that fails does not stop the others.
func (c *HCPClient) CopyStates(ctx context.Context, workspaces []Workspace, store PutState) error {
	// When the service is down, each further try only adds its retries.
	const patience = 5
	var failures []error
	inRow := 0
	for i := range workspaces {
		w := &workspaces[i]
		state, err := c.currentState(ctx, w)
		if inRow++; err == nil {
			inRow = 0
			w.State, err = store(ctx, w.Stack, state)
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
func (c *HCPClient) currentState(ctx context.Context, w *Workspace) ([]byte, error) {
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
	if _, err := plan.ParseState(state); err != nil {
		return nil, fmt.Errorf("the download is %w", err)
	}
	return text.Decode(state), nil
}
