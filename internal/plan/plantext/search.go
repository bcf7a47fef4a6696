package plantext

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	"golang.org/x/text/unicode/norm"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

// Query is a search of a plan. It finds an entry that has each of its terms. An empty one finds all.
type Query []term

// term is a word or a quoted phrase, in each spelling that a plan may have for it.
type term []string

var (
	// token takes a phrase without the punctuation that HCL or JSON puts around it.
	token = regexp.MustCompile(`[\[{]*"((?:[^"\\]|\\.)+)"[\]},:]*|\S+`)
	// plainKey matches a key that a path has after a dot.
	plainKey = regexp.MustCompile(`\["([A-Za-z_][\w-]*)"\]`)
	escape   = regexp.MustCompile(`\\(?:u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|x[0-9a-fA-F]{2}|.)`)
	// signs are what a line that is pasted from code or from a plan has between its words.
	signs = []string{"=", "->", "→", "+", "-", "−", "~", "{", "}", "[", "]"}
)

// ParseQuery takes a value as it is, as it is written in HCL or JSON, or as a plan shows it. Case does not matter.
func ParseQuery(typed string) (q Query) {
	tokens := token.FindAllStringSubmatch(typed, -1)
	if words := lo.Reject(tokens, func(t []string, _ int) bool { return slices.Contains(signs, t[0]) }); len(words) > 0 {
		tokens = words
	}
	for _, t := range tokens {
		word := cmp.Or(t[1], strings.TrimSuffix(t[0], ","), t[0])
		literal := strings.NewReplacer("$${", "${", "%%{", "%{").Replace(unescaped(word))
		q = append(q, lo.UniqMap([]string{word, literal, plainKey.ReplaceAllString(word, ".$1")}, func(spelling string, _ int) string {
			return folded(spelling)
		}))
	}
	return q
}

func folded(s string) string { return strings.ToLower(norm.NFC.String(s)) }

func unescaped(s string) string {
	return escape.ReplaceAllStringFunc(s, func(sequence string) string {
		if character, err := strconv.Unquote(`"` + sequence + `"`); err == nil {
			return character
		}
		return sequence
	})
}

// missing returns the terms that none of the texts has, as it is or as it is shown.
func (q Query) missing(texts ...string) Query {
	for _, s := range texts {
		if len(q) == 0 {
			break
		}
		forms := []string{folded(s)}
		if strings.Contains(s, `\`) && !strings.HasPrefix(s, plan.TextOpen) {
			forms = append(forms, folded(unescaped(s)))
		}
		if shown := text.SafeLines(s); shown != s {
			forms = append(forms, folded(shown))
		}
		q = lo.Reject(q, func(t term, _ int) bool {
			return lo.SomeBy(t, func(spelling string) bool {
				return lo.SomeBy(forms, func(form string) bool { return strings.Contains(form, spelling) })
			})
		})
	}
	return q
}

// Found is an entry, with the values that a search shows of it.
type Found struct {
	Action  Action
	Address string
	Notes   []string
	Values  []Value
}

// An entry with no more values than fewValues, or a diff of no more lines than fewLines, is shown whole.
const (
	fewValues = 30
	fewLines  = 30
)

// Find reports whether the entry matches. Of a large one it keeps the values and
// lines that do, so that they are not on some later page, and says that it has.
func (q Query) Find(e Entry) (Found, bool) {
	found := Found{Action: e.Action, Address: e.Address, Notes: e.Notes}
	if q = q.missing(e.Address).missing(e.Notes...); len(q) == 0 {
		found.Values = values(e.Attributes)
		return found, true
	}
	left, lacks := q, make([]int, len(e.Attributes))
	for i, a := range e.Attributes {
		if lacks[i] = len(q.missing(a.Path, a.Before, a.After)); lacks[i] < len(q) {
			left = left.missing(a.Path, a.Before, a.After)
		}
	}
	if len(left) > 0 {
		return Found{}, false
	}
	attributes := e.Attributes
	if len(attributes) > fewValues {
		// Those that have every term or, failing that, those that have any.
		most := lo.Ternary(slices.Contains(lacks, 0), 0, len(q)-1)
		attributes = lo.Filter(attributes, func(_ plan.Attribute, i int) bool { return lacks[i] <= most })
		found.Notes = append(slices.Clone(e.Notes), fmt.Sprintf("%d of %d values match", len(attributes), len(e.Attributes)))
	}
	found.Values = values(attributes)
	for i, v := range found.Values {
		found.Values[i].Lines = q.missing(v.Path).lines(v)
	}
	return found, true
}

// lines unfolds those of a text that match, changed or not. In a long diff it folds the others.
func (q Query) lines(v Value) []Line {
	if len(q) == 0 || v.Lines == nil {
		return v.Lines
	}
	all, fewest := allLines(v.Attribute), len(q)
	for _, line := range all {
		fewest = min(fewest, len(q.missing(line.Text)))
	}
	if fewest == len(q) {
		return v.Lines
	}
	most := lo.Ternary(fewest == 0, 0, len(q)-1)
	return fold(all, func(line Line) bool {
		return len(v.Lines) <= fewLines && (line.Kind != Same || v.Unchanged) || len(q.missing(line.Text)) <= most
	})
}
