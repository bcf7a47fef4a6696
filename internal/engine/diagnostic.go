package engine

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/stepform/stepform/internal/plan"
)

var (
	heading = regexp.MustCompile(`(?m)^(Error|Warning): (.*)\n*`)
	place   = regexp.MustCompile(`\A(?:  with (.*),\n)?  on (.+) line (\d+)(?:, in (.*))?:\n(?:.+\n?)*`)
	check   = regexp.MustCompile(`^check "(.*)"$`)
)

// ReadDiagnostics finds those of one severity in what the engine printed for people.
func ReadDiagnostics(said, severity string) (found []plan.Diagnostic) {
	headings := heading.FindAllStringSubmatchIndex(said, -1)
	for i, at := range headings {
		body := said[at[1]:]
		if i+1 < len(headings) {
			body = said[at[1]:headings[i+1][0]]
		}
		d := plan.Diagnostic{Severity: strings.ToLower(said[at[2]:at[3]]), Summary: said[at[4]:at[5]]}
		if m := place.FindStringSubmatch(body); m != nil {
			d.Address, d.File, body = m[1], m[2], body[len(m[0]):]
			d.Line, _ = strconv.Atoi(m[3])
			if name := check.FindStringSubmatch(m[4]); name != nil && d.Address == "" {
				d.Address = "check." + name[1]
			}
		}
		body, _, _ = strings.Cut(body, "\n──────")
		if d.Detail = strings.TrimSpace(body); d.Severity == severity {
			found = append(found, d)
		}
	}
	return found
}
