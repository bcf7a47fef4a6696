package adopt

import (
	"bytes"
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/text"
)

// Report accounts for every resource: each is in Placed or in SetAside. It holds no value from a state.
type Report struct {
	Resources int        `json:"resources"`
	Stacks    []Stack    `json:"stacks"`
	Placed    []Placed   `json:"placed"`
	SetAside  []SetAside `json:"set_aside"`
	// Agreed are placed, since the rules that they match give one stack.
	Agreed    []Agreed   `json:"agreed"`
	Crossings []Crossing `json:"crossings"`
	// Variables must be set before their stacks can be planned.
	Variables []Variable `json:"variables"`
	Notes     []Note     `json:"notes"`
}

func newReport() Report {
	return Report{0, []Stack{}, []Placed{}, []SetAside{}, []Agreed{}, []Crossing{}, []Variable{}, []Note{}}
}

// Stack is one that the split makes.
type Stack struct {
	Path      string `json:"path"`
	Resources int    `json:"resources"`
	Imports   int    `json:"imports"`
}

// Placed is a resource with its new home.
type Placed struct {
	Address string `json:"address"`
	Where   string `json:"where"`
	Stack   string `json:"stack"`
	Now     string `json:"now"`
	// Removed are the arguments that the provider would have refused.
	Removed []string `json:"removed"`
}

// Reason says why a resource is in no stack.
type Reason string

const (
	Unmatched     Reason = "unmatched"
	Ambiguous     Reason = "ambiguous"
	NotImportable Reason = "not_importable"
	Duplicate     Reason = "duplicate"
	Skipped       Reason = "skipped"
)

// Unplaced names the resources that are set aside, but for those that a rule skips.
func (r Report) Unplaced() []string {
	return lo.FilterMap(r.SetAside, func(aside SetAside, _ int) (string, bool) { return aside.Address, aside.Reason != Skipped })
}

// SetAside is a resource that is in no stack.
type SetAside struct {
	Address string  `json:"address"`
	Where   string  `json:"where"`
	Reason  Reason  `json:"reason"`
	Detail  string  `json:"detail"`
	Matches []Match `json:"matches,omitempty"`
}

// Match is a rule, counted from 1, and the stack that it gives.
type Match struct {
	Rule  int    `json:"rule"`
	Stack string `json:"stack"`
}

// Agreed is a resource that matched several rules.
type Agreed struct {
	Address string  `json:"address"`
	Where   string  `json:"where"`
	Matches []Match `json:"matches"`
}

// Resolution says what became of a reference that leaves its stack.
type Resolution string

const (
	// Written is a local with the value from the state.
	Written Resolution = "value"
	// Literal is an id that was written out already.
	Literal Resolution = "literal"
	// Dropped is an element of depends_on or replace_triggered_by.
	Dropped Resolution = "dropped"
	// Sensitive and Unknown are variables without a default.
	Sensitive Resolution = "sensitive"
	Unknown   Resolution = "unknown"
)

// Crossing is a reference from one stack to something outside it.
type Crossing struct {
	Stack string `json:"stack"`
	From  string `json:"from"`
	Where string `json:"where"`
	To    string `json:"to"`
	// ToStack is empty when the target is in no stack.
	ToStack    string     `json:"to_stack"`
	Resolution Resolution `json:"resolution"`
	// Now is the expression in the reference's place.
	Now string `json:"now,omitempty"`
}

// Outcome says for people what became of the reference.
func (c Crossing) Outcome() string {
	switch c.Resolution {
	case Literal:
		return "its id, written out as before"
	case Dropped:
		return "removed: order the stacks with depends_on"
	}
	return c.Now
}

// Variable is one that a stack needs and that has no value.
type Variable struct {
	Stack     string `json:"stack"`
	Name      string `json:"name"`
	Sensitive bool   `json:"sensitive"`
	Why       string `json:"why"`
}

// Note is anything else that was not carried.
type Note struct {
	Where string `json:"where"`
	Text  string `json:"text"`
}

// Table is one part of a report, for people. Its cells are others' text, as it came.
type Table struct {
	Title  string
	Header []string
	Rows   [][]string
}

func table[T any](title, header string, items []T, row func(T) []string) Table {
	return Table{title, strings.Split(header, ","), lo.Map(items, func(item T, _ int) []string { return row(item) })}
}

// Findings are the stacks, and then what needs a person.
func (r Report) Findings() []Table {
	return []Table{
		table("Stacks", "Stack,Resources,Imports", r.Stacks, func(s Stack) []string {
			return []string{s.Path, strconv.Itoa(s.Resources), strconv.Itoa(s.Imports)}
		}),
		table("Set aside", "Resource,At,Because", r.SetAside, func(s SetAside) []string { return []string{s.Address, s.Where, s.Detail} }),
		table("References that cross stacks", "Stack,From,To,Which is in,Now", r.Crossings, func(c Crossing) []string {
			return []string{c.Stack, c.From, c.To, cmp.Or(c.ToStack, "no stack"), c.Outcome()}
		}),
		table("Variables to set before a plan", "Stack,Variable,Because", r.Variables, func(v Variable) []string { return []string{v.Stack, v.Name, v.Why} }),
		table("Not carried", "At,What", r.Notes, func(n Note) []string { return []string{n.Where, n.Text} }),
	}
}

var markup = strings.NewReplacer(`\`, `\\`, "|", `\|`, "`", "\\`", "<", "&lt;", "&", "&amp;", "[", `\[`, "*", `\*`, "@", "&#64;")

func (r Report) markdown() []byte {
	var out bytes.Buffer
	fmt.Fprintf(&out, "# Adoption report\n\nOf %d resources, %d are in stacks and %d are in %s.\n", r.Resources, len(r.Placed), len(r.SetAside), SetAsideFile)
	for _, t := range append(r.Findings(),
		table("Matched by several rules that agree", "Resource,Rules,Stack", r.Agreed, func(a Agreed) []string {
			rules := lo.Map(a.Matches, func(m Match, _ int) string { return strconv.Itoa(m.Rule) })
			return []string{a.Address, strings.Join(rules, ", "), a.Matches[0].Stack}
		}),
		table("Placed", "Resource,Stack,Now,Arguments removed", r.Placed, func(p Placed) []string {
			return []string{p.Address, p.Stack, p.Now, strings.Join(p.Removed, ", ")}
		})) {
		if len(t.Rows) == 0 {
			continue
		}
		fmt.Fprintf(&out, "\n## %s\n\n| %s |\n|%s\n", t.Title, strings.Join(t.Header, " | "), strings.Repeat("---|", len(t.Header)))
		for _, row := range t.Rows {
			for _, cell := range row {
				fmt.Fprintf(&out, "| %s ", markup.Replace(text.Safe(cell)))
			}
			out.WriteString("|\n")
		}
	}
	return out.Bytes()
}
