package migrate

import (
	"errors"
	"fmt"
	"slices"

	"github.com/stepform/stepform/internal/stack"
)

// CheckStacks compares discovery before and after files are added. It refuses
// unless each new directory is a sound stack with a state of its own, and every
// earlier stack is still one. It returns the new stacks.
func CheckStacks(before, after stack.Catalog, dirs []string) (added []stack.Stack, warnings []string, err error) {
	var faults []error
	for _, dir := range dirs {
		found := slices.DeleteFunc(slices.Clone(after.Stacks), func(s stack.Stack) bool { return s.Dir != dir })
		if _, err := after.Find(dir); len(found) == 0 {
			faults = append(faults, err)
		}
		for _, s := range found {
			switch other := sharer(after, s); {
			case s.Error != "":
				faults = append(faults, fmt.Errorf("%s would not be valid: %s", s.Name, s.Error))
			case other != "":
				faults = append(faults, fmt.Errorf("%s would use the same state as %s: put the stack's path in the state's key", s.Name, other))
			case s.Held != "":
				warnings = append(warnings, s.Name+" is held: "+s.Held)
			case s.State.Key == "":
				warnings = append(warnings, "Git does not say where the state of "+s.Name+" is: make sure that it is the stack's own")
			}
			added = append(added, s)
		}
	}
	for _, s := range before.Stacks {
		if _, err := after.Find(s.Name); err != nil {
			faults = append(faults, fmt.Errorf("with the new stacks, %w", err))
		}
	}
	const most = 5
	if len(faults) > most {
		faults = append(faults[:most], fmt.Errorf("and %d more", len(faults)-most))
	}
	return added, warnings, errors.Join(faults...)
}

// sharer names a stack, or a directory that is left out, which has the same state as s.
func sharer(c stack.Catalog, s stack.Stack) string {
	for _, other := range c.Stacks {
		sameKey := s.State.Key != "" && s.State.Key == other.State.Key
		// Without a bucket in Git, one name is as much of a collision as can be seen.
		sameName := (s.State.Key == "" || other.State.Key == "") && s.State.Address != "" &&
			s.State.Address == other.State.Address && s.Workspace == other.Workspace
		if other.Name != s.Name && (sameKey || sameName) {
			return other.Name
		}
	}
	if s.Workspace == "" && s.State.Address != "" {
		return c.Unlisted[s.State.Address]
	}
	return ""
}
