package view

import (
	"net/url"
	"strings"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
)

// mostPlaces is how many of the engine's errors a message locates.
const mostPlaces = 3

// LogURL is the page of a stack's log in a run.
func LogURL(base, id, stack string) string {
	return RunURL(base, id) + "?stack=" + url.QueryEscape(stack) + "#log"
}

// Problem says in one line why a stack did not get through, for a comment, a mail or
// chat. Only withText has it quote an engine, a provider or a script, which can cite values.
func Problem(s run.Stack, withText bool) string {
	// No job has a say in a block, and its remedy is on a later line.
	blocked := s.Status == run.Blocked && !s.Policy.Blocks() || len(s.Rivals) > 0
	return problem(s.Detail, s.Errors, withText && !s.Policy.Blocks() || blocked)
}

func problem(detail string, errors plan.Diagnostics, whole bool) string {
	line := text.Headline(detail)
	switch places := placesOf(errors); {
	case whole:
		line = strings.Join(strings.Fields(detail), " ")
	case len(errors.List) > 0 && errors.List[0].Summary != "" && strings.Contains(line, errors.List[0].Summary):
		line = strings.TrimSuffix("the engine failed at "+places, " at ")
	case places == "":
	case strings.HasPrefix(strings.TrimSpace(detail), line) && !strings.HasSuffix(line, " failed"):
		// Stepform's advice came first.
		line += ". The engine failed at " + places
	default:
		line = line[:strings.LastIndex(line, " failed")+1] + "failed at " + places
	}
	return text.Clip(text.Safe(line), MaxCaution)
}

// placesOf locates the first few errors, and has none of their text.
func placesOf(errors plan.Diagnostics) string {
	places := WarnedAt(errors)
	if len(places) == 0 {
		return ""
	}
	return strings.TrimSpace(strings.Join(text.First(places, mostPlaces), ", ") + " " + text.More(max(0, len(places)-mostPlaces)+errors.More))
}
