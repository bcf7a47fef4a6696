package console

import (
	"cmp"
	"net/url"

	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/view"
)

// runURL leads to a run and, given a stack, to that stack's steps and log.
func runURL(id, stackName string) string {
	if stackName == "" {
		return view.RunURL("", id)
	}
	return view.RunURL("", id) + "?stack=" + url.QueryEscape(stackName) + "#log"
}

func planURL(s run.Stack) string { return view.PlanURL("", s.Run, s.Name()) }

func stackURL(repository, name string) string {
	return "/stacks/show?" + url.Values{"repository": {repository}, "stack": {name}}.Encode()
}

// title is what people know a run by.
func title(r run.Run) string {
	switch {
	case r.Origin.Pull != nil:
		return "#" + r.Origin.Pull.Number + " " + r.Origin.Pull.Title
	case r.Request.Kind == run.Drift:
		return "Drift check"
	case r.Request.Kind == run.Unlock:
		return "Unlock a state"
	case r.Request.Destroy:
		return "Destroy"
	}
	return cmp.Or(r.Subject, "Run "+r.ID)
}
