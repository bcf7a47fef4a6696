package engine

import (
	"fmt"
	"strings"

	"github.com/hashicorp/go-version"

	"github.com/stepform/stepform/internal/stack"
)

// want is a parsed version constraint. The zero value accepts any supported version.
type want struct {
	text string
	all  version.Constraints
	// exact is set when the constraint names its one version.
	exact  *version.Version
	anyAge bool
}

func parseWant(constraint string) (want, error) {
	w := want{text: strings.TrimSpace(constraint)}
	if w.text == "" {
		return w, nil
	}
	var err error
	if w.all, err = version.NewConstraint(w.text); err != nil {
		return want{}, fmt.Errorf(`%q is not a version constraint such as "1.9.8" or "~> 1.9"`, w.text)
	}
	for part := range strings.SplitSeq(w.text, ",") {
		if v, err := version.NewVersion(strings.TrimLeft(strings.TrimSpace(part), "= \t")); err == nil {
			w.exact = v
		}
	}
	return w, nil
}

// accepts judges a build as the engines judge themselves: 1.9.0-dev satisfies ">= 1.9".
func (w want) accepts(text string) bool {
	v, err := version.NewVersion(text)
	if err != nil || !w.anyAge && !stack.ReleaseRuns(text) || w.exact != nil && !w.exact.Equal(v) {
		return false
	}
	for _, c := range w.all {
		if !c.Check(v) && (c.Prerelease() || !c.Check(v.Core())) {
			return false
		}
	}
	return true
}

// String is a phrase to follow an engine's name.
func (w want) String() string {
	if w.text == "" {
		return ""
	}
	return fmt.Sprintf(" matching %q", w.text)
}
