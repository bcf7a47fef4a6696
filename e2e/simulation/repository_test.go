package simulation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/testkit/followtest"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

// The stack app reads an output of net, whose state Stepform keeps. Only web is ever removed.
var names = []string{"app", "net", "web"}

// denied is the version that the policy denies.
const denied = "v4"

// tree has each stack's version, which is its fingerprint.
type tree map[string]string

func (t tree) with(edit tree) tree {
	t = maps.Clone(t)
	maps.Copy(t, edit)
	maps.DeleteFunc(t, func(_, version string) bool { return version == "" })
	return t
}

// The ways in which a stack can differ from a plain one.
var shapes = []string{"plain", "plain", "plain", "rounds", "check", "signal", "probe", "smoke", "smoke"}

func (w *world) spec(name, version string) stack.Stack {
	s := pipelinetest.Stack(name, version)
	switch name {
	case "net":
		s = pipelinetest.Kept(name, version)
	case "app":
		s.After, s.Inputs = []string{"net"}, []flow.Input{{Variable: "net", Stack: "net", Output: "version"}}
	}
	apply, script := &flow.Hooks{}, flow.Script{Name: "test", Run: "true"}
	switch shape := w.Shapes[name]; shape {
	case "rounds":
		s.Flow = &flow.Flow{Name: shape, Rounds: []flow.Round{{Targets: []string{"terraform_data.first"}, Apply: apply}, {Apply: apply}}}
	case "check":
		gates := []flow.Gate{{}, {Teams: []string{"security"}, Check: &flow.Hooks{Before: []flow.Script{script}}}}
		s.Flow = &flow.Flow{Name: shape, Rounds: []flow.Round{{Gates: gates, Apply: apply}}}
	case "smoke":
		s.Flow = &flow.Flow{Name: shape, Rounds: []flow.Round{{Apply: &flow.Hooks{After: []flow.Script{script}}}}}
	case "signal":
		s.WaitFor = []flow.Condition{{Signal: "built", Timeout: time.Hour, Interval: time.Minute}}
	case "probe":
		s.WaitFor = []flow.Condition{{Probe: &script, Timeout: 10 * time.Minute, Interval: time.Minute}}
	}
	return s
}

// commit stores a whole tree for the branch, or an edit for a pull request.
func (w *world) commit(t tree) string {
	id := fmt.Sprintf("%04d%036d", len(w.commits), 0)
	w.commits[id] = t
	return id
}

func (w *world) head() tree { return w.commits[w.forge.Tip] }

// land moves the branch. Each push sends its event.
func (w *world) land(commit string, pull *forge.Pull) {
	w.moveTo(commit, pull)
	w.send(forge.Event{Kind: forge.Pushed, Branch: "main", Head: commit})
}

func (w *world) moveTo(commit string, pull *forge.Pull) {
	w.note("%s is at %.4s: %v", w.repository, commit, w.commits[commit])
	maps.DeleteFunc(w.stops, func(name string, _ time.Time) bool { return w.commits[commit][name] != w.head()[name] })
	w.forge.Tip, w.forge.History = commit, append(w.forge.History, commit)
	w.forge.Landings[commit] = forge.Landing{Pull: pull, Authors: []string{followtest.Author}}
}

func (w *world) changed(pull *forge.Pull) {
	pull.Updated = time.Now()
	w.note("pull request %s is %s at %.4s: %v", pull.Number, pull.State, pull.Head, w.commits[pull.Head])
	w.send(forge.Event{Kind: forge.PullChanged, Number: pull.Number, Head: pull.Head, At: pull.Updated})
}

// send delivers an event once, or in a storm up to twice, late enough to be overtaken.
func (w *world) send(event forge.Event) {
	event.Repository = w.repository
	delays := []time.Duration{0}
	if w.odds > 0 {
		delays = [][]time.Duration{{0}, {0}, {0}, {}, {0, 0}, {0, time.Minute}, {3 * time.Minute}}[w.roll(7, "delivery", event.Head)]
		w.seen[[]string{"event lost", "event delivered", "event repeated"}[len(delays)]]++
	}
	for _, delay := range delays {
		w.start(delay, "webhook", func(ctx context.Context) error {
			err := w.follower.Take(ctx, event)
			if errors.Is(err, context.DeadlineExceeded) && w.odds == 0 {
				// A stall is no fault, and must lose nothing.
				w.send(event)
			}
			return err
		})
	}
}

// survey is what a checkout finds now. A pull request's commit is made up from its head.
func (w *world) survey(source job.Source) (found job.Findings) {
	base, t := w.head(), w.head()
	found.Catalog.Commit = w.forge.Tip
	if source.Merge != "" {
		t = base.with(w.commits[source.Merge])
		found.Base, found.Catalog.Commit = w.forge.Tip, w.commit(t)
	}
	for _, name := range names {
		if t[name] != "" {
			found.Catalog.Stacks = append(found.Catalog.Stacks, w.spec(name, t[name]))
		}
		if t[name] != base[name] {
			found.Changes = append(found.Changes, stack.Change{Name: name, Kind: stack.Modified})
		}
	}
	return found
}

func (w *world) merged(commit string) bool { return slices.Contains(w.forge.History, commit) }
