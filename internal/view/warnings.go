package view

import (
	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
)

// Warnings returns the engine's first warnings about a stack's plan, which are none until it has one.
func Warnings(s run.Stack) plan.Diagnostics { return lo.FromPtr(s.Plan).Warnings }

// WarnedAt lists where warnings point, with failed checks first. It has none of their text, which can cite values.
func WarnedAt(warnings plan.Diagnostics) []string {
	return lo.Uniq(lo.Compact(lo.Map(warnings.ChecksFirst(), func(d plan.Diagnostic, _ int) string { return d.Where() })))
}

// warned is one line about a plan's warnings, for mail and chat.
func warned(warnings plan.Diagnostics) string {
	line := "The plan has " + warnings.Tally()
	if places := WarnedAt(warnings); len(places) > 0 {
		line += ": see " + text.List(places, mostNotes)
	}
	return Line(line)
}
