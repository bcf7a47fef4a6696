package engine

import (
	"cmp"
	"fmt"
	"reflect"
	"regexp"
	"strconv"
	"strings"

	tfjson "github.com/hashicorp/terraform-json"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

// Diagnostic is an error or a warning with all that the engine said of it, which may hold secrets.
// Its File is from the root module.
type Diagnostic struct {
	plan.Diagnostic
	// Context names the block, and Code is the source from the line CodeLine on.
	Context, Code string
	CodeLine      int
	Values        []Value
}

// Value is what the engine says of a reference in a Diagnostic's code, as in `is "blue"`.
type Value struct{ Reference, Statement string }

// streamedDiagnostic is a Diagnostic as -json has it.
type streamedDiagnostic struct {
	tfjson.Diagnostic
	Address string `json:"address"`
}

func (s streamedDiagnostic) read() Diagnostic {
	d := Diagnostic{Diagnostic: plan.Diagnostic{Severity: string(s.Severity), Summary: s.Summary, Detail: strings.TrimSpace(s.Detail), Address: s.Address}}
	if s.Range != nil {
		d.File, d.Line = s.Range.Filename, s.Range.Start.Line
	}
	if snippet := s.Snippet; snippet != nil {
		if d.Code, d.CodeLine = snippet.Code, snippet.StartLine; snippet.Context != nil {
			d.Context = *snippet.Context
		}
		for _, value := range snippet.Values {
			d.Values = append(d.Values, Value{value.Traversal, value.Statement})
		}
	}
	return d
}

var checkBlock = regexp.MustCompile(`^check "(.*)"$`)

// Brief is the part that is kept as data. A failed check has its block for an address.
func (d Diagnostic) Brief() plan.Diagnostic {
	if name := checkBlock.FindStringSubmatch(d.Context); name != nil {
		d.Address = cmp.Or(d.Address, "check."+name[1])
	}
	return d.Diagnostic
}

// String lays it out as the engine does.
func (d Diagnostic) String() string {
	var place strings.Builder
	if d.Address != "" {
		fmt.Fprintf(&place, "  with %s,\n", d.Address)
	}
	if d.File != "" {
		fmt.Fprintf(&place, "  on %s line %d%s:\n", d.File, d.Line, strings.TrimSuffix(", in "+d.Context, ", in "))
	}
	number := d.CodeLine
	for line := range strings.Lines(d.Code) {
		fmt.Fprintf(&place, "%4d: %s\n", number, strings.TrimSuffix(line, "\n"))
		number++
	}
	if len(d.Values) > 0 {
		place.WriteString("    ├────────────────\n")
	}
	for _, value := range d.Values {
		fmt.Fprintf(&place, "    │ %s %s\n", value.Reference, value.Statement)
	}
	all := text.Capitalize(d.Severity) + ": " + d.Summary + "\n\n"
	if place.Len() > 0 {
		all += place.String() + "\n"
	}
	return strings.TrimSpace(all+d.Detail) + "\n"
}

var (
	heading      = regexp.MustCompile(`(?m)^(Error|Warning): (.*)\n*`)
	printedPlace = regexp.MustCompile(`\A(?:  with (.*),\n)?  on (.+) line (\d+)(?:, in (.*))?:\n((?:.+\n?)*)`)
	printedCode  = regexp.MustCompile(`(?m)^ *(\d+):(?: (.*))?$`)
	printedValue = regexp.MustCompile(`(?m)^ *│ (\S+) (.*)$`)
)

// censorPrinted finds the diagnostics in what a command without -json printed.
// It returns both as censor leaves them.
func censorPrinted(said string, censor func(Diagnostic) Diagnostic) (shown string, found []Diagnostic) {
	headings := append(heading.FindAllStringSubmatchIndex(said, -1), []int{len(said)})
	var out strings.Builder
	out.WriteString(said[:headings[0][0]])
	for i, at := range headings[:len(headings)-1] {
		end := headings[i+1][0]
		d, body := Diagnostic{Diagnostic: plan.Diagnostic{Severity: strings.ToLower(said[at[2]:at[3]]), Summary: said[at[4]:at[5]]}}, said[at[1]:end]
		if m := printedPlace.FindStringSubmatch(body); m != nil {
			d.Address, d.File, d.Context, body = m[1], m[2], m[4], body[len(m[0]):]
			d.Line, _ = strconv.Atoi(m[3])
			for _, code := range printedCode.FindAllStringSubmatch(m[5], -1) {
				number, _ := strconv.Atoi(code[1])
				d.Code, d.CodeLine = d.Code+code[2]+"\n", cmp.Or(d.CodeLine, number)
			}
			for _, value := range printedValue.FindAllStringSubmatch(m[5], -1) {
				d.Values = append(d.Values, Value{value[1], value[2]})
			}
		}
		d.Detail = strings.TrimSpace(body)
		censored := censor(d)
		if found = append(found, censored); reflect.DeepEqual(censored, d) {
			out.WriteString(said[at[0]:end])
		} else {
			out.WriteString(censored.String() + "\n")
		}
	}
	return out.String(), found
}
