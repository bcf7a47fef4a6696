package run

import (
	"fmt"
	"path"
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

// Holds reports whether the pattern matches a stack, or a directory above it.
func (f Freeze) Holds(name string) bool {
	return stack.Match(f.Pattern, name) || stack.Match(path.Join(f.Pattern, "**"), name)
}

// Frozen returns the freeze that holds the stack's apply, if one does.
func (s Stack) Frozen(freezes []Freeze) *Freeze {
	for _, f := range freezes {
		if s.Kind == Deploy && f.Repository == s.Repository && f.Holds(s.Name()) {
			return &f
		}
	}
	return nil
}

// Frozen is what people call a run or a stack that only a freeze holds. It is no stored status.
const Frozen = "frozen"

// AwaitsApply reports whether the stack's plan is approved, and its apply has yet to start.
func AwaitsApply(s Stack) bool { return s.Status == Queued && s.Approved() }
