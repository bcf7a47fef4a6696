package runner

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/text"
)

// creation is an object that an apply says it has made. OpenTofu, and either
// engine with a remote backend, can die up to 20 seconds ahead of its state.
type creation struct{ address, id, shownID string }

// notInState returns the objects that were made and are not in the state that the apply left.
func notInState(made []creation, state []byte) []creation {
	var file struct {
		Resources []struct {
			Instances []struct{ Attributes struct{ ID any } }
		}
	}
	if len(state) > 0 && json.Unmarshal(state, &file) != nil {
		return nil
	}
	recorded := map[string]bool{}
	for _, resource := range file.Resources {
		for _, instance := range resource.Instances {
			recorded[fmt.Sprint(instance.Attributes.ID)] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(made), func(made creation) bool { return recorded[made.id] })
}

// explainUnsaved adds those objects to a failure, and to the result, by which they hold up the next plan.
func (a applyJob) explainUnsaved(failure error, state []byte) error {
	var missing strings.Builder
	for _, made := range notInState(a.journal.made, state) {
		fmt.Fprintf(&missing, "\n  %s, with id %s", made.address, made.shownID)
		a.result.Unsaved = text.First(append(a.result.Unsaved, made.address), job.MaxUnsaved)
	}
	if missing.Len() == 0 {
		return failure
	}
	return fmt.Errorf("%w\n\nThe engine made these and did not save them. Give each an import block:%s", failure, &missing)
}
