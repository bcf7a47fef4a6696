package plantext

import (
	"regexp"
	"strings"
)

var (
	// quoting takes an engine's error up to where a provider begins to cite
	// names and values, as in "creating RDS Instance (orders): ...".
	quoting = regexp.MustCompile(`^(\S+ \S+ failed: [^:=('"\x60\[{]*)`)
	place   = regexp.MustCompile(` \([^()]+\.(tf|tofu)(\.json)?:\d+\)$`)
)

// Headline is the part of a job's error that may go where values may not.
func Headline(text string) string {
	first, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	first = strings.TrimSpace(first)
	at := place.FindString(first)
	first = strings.TrimSuffix(first, at)
	if parts := quoting.FindStringSubmatch(first); parts != nil && parts[1] != first {
		first = strings.TrimSpace(parts[1]) + " …"
	}
	return first + at
}
