package discover

import (
	"fmt"

	"github.com/stepform/stepform/internal/git"
)

// filtered names a file that is under a Git filter, with advice. It is empty for anything else.
func (s *snapshot) filtered(place git.Place) string {
	switch filter := s.attributes[place.Path].Filter; {
	case filter == "" || place.Kind != git.AtFile:
		return ""
	case filter == "lfs":
		return place.Path + ", which is in Git LFS, and Stepform would get only the pointer: commit the file itself"
	default:
		return fmt.Sprintf("%s, which is under the Git filter %q, and Stepform runs no filters: commit the file without the filter, "+
			"or give a secret as a variable of the deployment", place.Path, filter)
	}
}

// holdFiltered holds the stack if a file that it reads is under a filter.
func (t *tracer) holdFiltered(place git.Place) bool {
	filtered := t.filtered(place)
	if filtered != "" {
		t.hold("it needs %s", filtered)
	}
	return filtered != ""
}
