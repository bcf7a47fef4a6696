package deployment

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/config/yamlfile"
)

// shape is a form of text, with the words that describe it in an error.
type shape struct{ pattern, want string }

func (s shape) matches(value string) bool {
	return regexp.MustCompile(`^(?:` + s.pattern + `)$`).MatchString(value)
}

// section collects the faults under one key, so that one attempt reports them all.
type section struct {
	at     yamlfile.Place
	faults *[]error
}

func (s section) in(keys ...any) section {
	return section{s.at.In(keys...), s.faults}
}

func (s section) refuse(format string, args ...any) {
	*s.faults = append(*s.faults, s.at.Errorf(format, args...))
}

func (s section) require(value string, form shape) {
	if !form.matches(value) {
		s.refuse("%q is not %s", value, form.want)
	}
}

func (s section) optional(value string, form shape) {
	if value != "" {
		s.require(value, form)
	}
}

func (s section) each(values []string, form shape) {
	for i, value := range values {
		s.in(i).require(value, form)
		if slices.Contains(values[:i], value) {
			s.in(i).refuse("%q is listed twice", value)
		}
	}
}

// choose fills in the first of the choices as the default.
func (s section) choose(value *string, what string, choices ...string) {
	*value = cmp.Or(*value, choices[0])
	if !slices.Contains(choices, *value) {
		s.refuse("unknown %s %q: use one of %s", what, *value, strings.Join(choices, ", "))
	}
}
