package run

import (
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// A message can name another stack, which its reader may not be allowed to know of. A
// repository's ledgers have most names. The rest are kept beside the messages that have them.

// A run keeps MaxWarnings of up to MaxWarning bytes, so that its record stays small.
const (
	MaxWarnings = 50
	MaxWarning  = 1000
)

// LeftOutWarning is on a run whose starter has a role on only some of the stacks that it would take.
func (r Run) LeftOutWarning() string {
	return "the stacks that " + r.Actor + " may not plan are left out"
}

// Related lists the other stacks that a stack's record names, and that may have no ledger.
func Related(s Stack) []string {
	return lo.Compact(slices.Concat(s.Mentions, s.Source.Spec.After, []string{s.MovedFrom}))
}

// noteMentions fills in the Mentions of a selection and of its stacks.
func noteMentions(s Inputs, selection *Selection) {
	catalog := s.Findings.Catalog
	names := slices.Concat(lo.Keys(s.Ledgers), lo.Values(catalog.Unlisted))
	for _, spec := range slices.Concat(catalog.Stacks, catalog.Backendless, s.Findings.Former) {
		names = append(names, spec.Name)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return s.Ledgers[name].Order > 0 })
	slices.Sort(names)
	paths := stack.Paths{}.With(slices.Compact(names)...)
	in := func(own string, messages ...string) (names []string) {
		for _, m := range paths.Mentions(strings.Join(messages, "\n")) {
			// One stack is enough to make its directory known.
			if len(m.Stacks) > 0 && !slices.Contains(m.Stacks, own) && !slices.Contains(names, m.Stacks[0]) {
				names = append(names, m.Stacks[0])
			}
		}
		return names
	}
	selection.Mentions = in("", lo.Map(text.First(selection.Warnings, MaxWarnings), func(w string, _ int) string { return text.Cut(w, MaxWarning) })...)
	for i, entry := range selection.Stacks {
		whys := lo.Map(entry.Suspicions, func(c Suspicion, _ int) string { return c.Why })
		selection.Stacks[i].Mentions = in(entry.Name(), slices.Concat(whys, entry.Because, []string{text.Cut(entry.Detail, job.MaxError)})...)
	}
}
