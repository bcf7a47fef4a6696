package run

import (
	"github.com/stepform/stepform/internal/job"
)

// Slots has the stacks of a pool that are in a job.
type Slots struct {
	Leases []Ref `json:"leases"`
}

// Place is the stack's place in its pool's queue: applies first, and then older runs.
func (s Stack) Place() string {
	if s.NextJob().Runner() == job.Apply {
		return "0/" + s.Ref.String()
	}
	return "1/" + s.Ref.String()
}
