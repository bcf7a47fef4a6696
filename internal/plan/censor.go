package plan

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text/mask"
)

// Withheld stands in for a value, where the reader may see none.
const Withheld = "(value)"

// Censor makes text that was written about a plan fit to show.
type Censor struct {
	secrets *secretSet
	// allowed has the words that give no value away, and values those that are one.
	allowed, values map[string]bool
	// unmarked is true when any value may be a secret.
	unmarked bool
}

// NewCensor takes secrets as Read does.
func NewCensor(planJSON []byte, secrets []string) (*Censor, error) {
	c := &Censor{allowed: map[string]bool{}, values: map[string]bool{}}
	doc := new(document)
	if err := decode(planJSON, doc); err != nil {
		return nil, fmt.Errorf("read the JSON plan: %w", err)
	}
	c.secrets, c.unmarked = gatherSecrets(doc, nil), !stack.ReleaseMarks(doc.Release)
	c.secrets.add(secrets)
	c.allowWritten(doc.Configuration.Root)
	c.Allow(Sensitive + " [cut] create read update delete replace forget no-op managed data")
	for name, variable := range doc.Variables {
		c.allowed[name] = true
		c.note(variable.Value)
		c.secrets.texts.AllowLonger(scalars(variable.Value)...)
	}
	for name, change := range doc.Outputs {
		c.allowed[name] = true
		c.note(change.Before)
		c.note(change.After)
	}
	for _, rc := range slices.Concat(doc.Changes, doc.Drift) {
		for _, name := range []string{rc.Address, rc.PreviousAddress, rc.ModuleAddress, rc.ProviderName} {
			c.Allow(name)
		}
		change := changeOf(rc)
		for _, side := range []any{change.Before, change.After, change.AfterUnknown} {
			attributes, _ := side.(map[string]any)
			for name := range attributes {
				c.allowed[name] = true
			}
			c.note(side)
		}
	}
	return c, nil
}

// allowWritten keeps a word of the configuration, such as web-production, from being hidden for a part of it.
func (c *Censor) allowWritten(m configModule) {
	for _, r := range m.Resources {
		c.secrets.texts.AllowLonger(Scalars(r.Arguments)...)
	}
	for _, call := range m.Calls {
		c.allowWritten(call.Module)
	}
}

func (c *Censor) note(value any) {
	anyScalar(value, func(text string) bool {
		c.values[text] = true
		return false
	})
}

// Mask hides the plan's sensitive values. A short one is hidden only where it stands as a word.
func (c *Censor) Mask(text string) string {
	text = c.secrets.texts.Replace(text, mask.All, Sensitive)
	if c.unmarked {
		return c.Withhold(text)
	}
	return text
}

func inWord(r rune) bool { return unicode.IsLetter(r) || unicode.IsNumber(r) || r == '_' }

func parts(word string) []string {
	return strings.FieldsFunc(word, func(r rune) bool { return !inWord(r) })
}

// wordPattern finds the words of a text. Punctuation within one, as in 10.0.0.0/8, is part of it.
var wordPattern = regexp.MustCompile(`[\pL\pN_]+(?:[-./:@+]+[\pL\pN_]+)*`)

// Allow lets Withhold keep the words of a text that holds nothing from the plan's values.
func (c *Censor) Allow(text string) {
	text = strings.ReplaceAll(strings.ReplaceAll(text, `\n`, " "), `\t`, " ")
	for _, word := range wordPattern.FindAllString(text, -1) {
		c.allowed[word] = true
		for _, part := range parts(word) {
			c.allowed[part] = true
		}
	}
}

// maxCount is the length of the longest number that is taken for a count.
const maxCount = 4

// Withhold keeps only the words that are known to be no values: addresses,
// actions, attribute names, counts and what was allowed. Looking for the values
// instead would miss one that was split, or put in upper case.
func (c *Censor) Withhold(text string) string {
	var out strings.Builder
	done, withholding := 0, false
	for _, span := range wordPattern.FindAllStringIndex(text, -1) {
		gap, word := text[done:span[0]], text[span[0]:span[1]]
		isCount := len(word) <= maxCount && strings.Trim(word, "0123456789") == ""
		isJoined := !slices.ContainsFunc(parts(word), func(part string) bool { return !c.allowed[part] || unicode.IsDigit(rune(part[0])) })
		switch {
		case c.allowed[word] || !c.values[word] && (isCount || isJoined):
			out.WriteString(gap + word)
			withholding = false
		case !withholding || strings.TrimSpace(gap) != "":
			out.WriteString(gap + Withheld)
			withholding = true
		}
		done = span[1]
	}
	return out.String() + text[done:]
}
