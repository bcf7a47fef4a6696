package run

import (
	"errors"
	"fmt"
	"slices"
	"time"
)

// Phase is how far a run has come. It only moves forward.
type Phase string

// The phases.
const (
	// CheckingOut has no stacks yet.
	CheckingOut Phase = "checkout"
	// Selecting has a stored selection, whose records are not all written.
	Selecting Phase = "selecting"
	// Working has its stacks.
	Working Phase = "stacks"
	// Closing has no execution to carry it further, and ends once its stacks have.
	Closing Phase = "closing"
	Closed  Phase = "closed"
)

// ErrPhase refuses a change that the run's phase does not allow. Another handler has come first.
var ErrPhase = errors.New("the run has moved on")

func (r *Run) move(to Phase, from ...Phase) error {
	if !slices.Contains(from, r.Phase) {
		return fmt.Errorf("run %s is in the phase %s: %w", r.ID, r.Phase, ErrPhase)
	}
	r.Phase = to
	return nil
}

// Selected reports whether the run's stacks are all on record.
func (r Run) Selected() bool { return r.Selection != "" && r.Phase != Selecting }

// AddCheckout gives the run a further checkout job. seen is the repository's order.
func (r *Run) AddCheckout(id string, seen int64, now time.Time) error {
	err := r.move(CheckingOut, CheckingOut)
	if err == nil {
		r.Checkouts, r.Seen, r.Looked = append(r.Checkouts, id), seen, now
	}
	return err
}

// Select fixes the run's selection, which is stored at that key.
func (r *Run) Select(key string, stacks int) error {
	err := r.move(Selecting, CheckingOut)
	if err == nil {
		r.Selection, r.Stacks = key, stacks
	}
	return err
}

// StartStacks is for a run whose selection has been written.
func (r *Run) StartStacks() error { return r.move(Working, Selecting) }

// Abandon has whatever is left of the run fail for that reason.
func (r *Run) Abandon(why string) error {
	err := r.move(Closing, CheckingOut, Working)
	if r.Abandoned == "" && err == nil {
		r.Abandoned = why
	}
	if err == nil && r.Selection == "" && r.CanceledBy == "" {
		r.Error = why
	}
	return err
}

// Close gives a run whose stacks have all ended its final status.
func (r *Run) Close(stacks []Stack, now time.Time) error {
	err := r.move(Closed, Working, Closing)
	if err == nil {
		r.Status, r.Ended = r.Outcome(stacks), now
	}
	return err
}
