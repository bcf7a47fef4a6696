package text

import (
	"cmp"
	"regexp"
	"strings"
)

var (
	// quoting takes an engine's error up to where a provider begins to cite
	// names and values, as in "creating RDS Instance (orders): ...".
	quoting = regexp.MustCompile(`^(\S+ \S+ failed: [^:=('"\x60\[{]*)`)
	// waiting stops before what a probe printed or ECS answered, which can quote an input's value.
	waiting = regexp.MustCompile(`^((?:it )?(?:waits for )?the (?:probe|ECS service) [^(]*|checking the ECS service \S+ (?:[^:"]|:\S)*)`)
	place   = regexp.MustCompile(` \([^()]+\.(tf|tofu)(\.json)?:\d+\)$`)
)

// Headline is the part of a job's error that may go where values may not.
func Headline(text string) string {
	first, _, _ := strings.Cut(strings.TrimSpace(text), "\n")
	first = strings.TrimSpace(first)
	at := place.FindString(first)
	first = strings.TrimSuffix(first, at)
	if kept := cmp.Or(quoting.FindString(first), waiting.FindString(first), first); kept != first {
		first = strings.TrimSpace(kept) + " …"
	}
	return first + at
}
