package run

import (
	"fmt"
	"time"

	"github.com/stepform/stepform/internal/stack"
)

// Freeze holds every apply that it matches and that has not begun.
type Freeze struct {
	Repository string    `json:"repository"`
	Pattern    string    `json:"pattern"`
	Reason     string    `json:"reason"`
	Actor      string    `json:"actor"`
	Since      time.Time `json:"since"`
}

func (f Freeze) String() string { return fmt.Sprintf("frozen by %s: %s", f.Actor, f.Reason) }

// Frozen returns the freeze that holds the stack's apply, if one does.
func (s Stack) Frozen(freezes []Freeze) *Freeze {
	for _, f := range freezes {
		if s.Kind == Deploy && f.Repository == s.Repository && stack.Match(f.Pattern, s.Name()) {
			return &f
		}
	}
	return nil
}
