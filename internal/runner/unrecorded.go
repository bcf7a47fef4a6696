package runner

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/text"
)

var creationLine = regexp.MustCompile(`^(\S.*?): Creation complete after \S+ \[id=(.+)\]\s*$`)

// creations notes the objects that an apply says it has made. OpenTofu, and
// either engine with a remote backend, can die up to 20 seconds ahead of its state.
type creations struct {
	mu   sync.Mutex
	made []creation
}

type creation struct{ address, id string }

// note reads a line of the engine's output, and leaves it to the log.
func (c *creations) note(line []byte) (taken bool) {
	if !bytes.Contains(line, []byte(": Creation complete")) {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// A provisioner's lines begin with an address too.
	if match := creationLine.FindSubmatch(line); match != nil && !bytes.Contains(match[1], []byte("-exec)")) {
		c.made = append(c.made, creation{string(match[1]), string(match[2])})
	}
	return false
}

// unsaved returns the objects that were made and are not in the state that the apply left.
func (c *creations) unsaved(state []byte) []creation {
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
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.made), func(made creation) bool { return recorded[made.id] })
}

// explainUnsaved adds those objects to a failure, and to the result, by which they hold up the next plan.
func (a applyJob) explainUnsaved(failure error, state []byte) error {
	var missing strings.Builder
	for _, made := range a.made.unsaved(state) {
		fmt.Fprintf(&missing, "\n  %s, with id %s", made.address, made.id)
		a.result.Unsaved = text.First(append(a.result.Unsaved, made.address), job.MaxUnsaved)
	}
	if missing.Len() == 0 {
		return failure
	}
	return fmt.Errorf("%w\n\nThe engine made these and did not save them. Give each an import block:%s", failure, &missing)
}
