package run

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/text"
)

// chooseFlow looks up the flow that the request names.
func (s *selector) chooseFlow() error {
	name, flows := s.request.Flow, s.Findings.Catalog.Flows
	if name == "" {
		return nil
	}
	chosen, ok := flows[name]
	if !ok || len(chosen.Rounds) == 0 {
		names := slices.Sorted(maps.Keys(flows))
		if near := text.Suggest(name, names); near != "" {
			return fmt.Errorf("stepform.yaml has no flow %q: did you mean %q?", name, near)
		} else if len(names) > 0 {
			return fmt.Errorf("stepform.yaml has no flow %q, only %s", name, strings.Join(names, ", "))
		}
		return fmt.Errorf("stepform.yaml has no flow %q", name)
	}
	destroys := func(r flow.Round) bool { return r.Destroy }
	if slices.ContainsFunc(chosen.Rounds, destroys) && s.request.Select != Named && s.request.Select != All {
		return fmt.Errorf("the flow %s destroys, so it needs its stacks named with --stack, or --all", name)
	}
	// Dependants are destroyed first.
	s.flow, s.request.Destroy = &chosen, s.request.Destroy || destroys(chosen.Rounds[len(chosen.Rounds)-1]) && len(chosen.Rounds) == 1
	return nil
}

// follow gives the stack its rounds: those of the chosen flow, or else of its own.
func (s *Stack) follow(chosen *flow.Flow) {
	own := s.Source.Spec.Flow
	f := own
	if chosen != nil {
		f = chosen
	}
	if f == nil || len(f.Rounds) == 0 || s.Kind.TendsState() {
		return
	}
	s.Flow, s.Rounds = f.Name, slices.Clone(f.Rounds)
	switch first := &s.Rounds[0]; {
	case s.Kind == Drift:
		s.Rounds = []flow.Round{{Plan: first.Plan}}
	case s.Destroy || len(s.Targets)+len(s.Replace) > 0:
		// What was asked for is one plan, which still passes every gate.
		first.Gates = withGates(first.Gates, f)
		first.Destroy, first.Targets, s.Rounds = s.Destroy || first.Destroy && len(s.Rounds) == 1, s.Targets, s.Rounds[:1]
	}
	if own != nil && own.Name != f.Name {
		// Choosing another flow is no way round the stack's own gates.
		for i := range s.Rounds {
			s.Rounds[i].Gates = withGates(s.Rounds[i].Gates, own)
		}
	}
	s.Destroy, s.Targets = s.Rounds[0].Destroy, s.Rounds[0].Targets
}

// withGates adds those of the flow's gates that are not there yet.
func withGates(gates []flow.Gate, f *flow.Flow) []flow.Gate {
	gates = slices.Clone(gates)
	for _, round := range f.Rounds {
		for _, gate := range round.Gates {
			same := func(g flow.Gate) bool {
				return slices.Equal(g.Teams, gate.Teams) && max(g.Count, 1) >= gate.Count && (gate.Check == nil || g.Check == gate.Check)
			}
			if !slices.ContainsFunc(gates, same) {
				gates = append(gates, gate)
			}
		}
	}
	return gates
}

// round is the current one. Without a flow it is a plan and an apply.
func (s Stack) round() flow.Round {
	if s.Round < len(s.Rounds) {
		return s.Rounds[s.Round]
	}
	return flow.Round{Apply: &flow.Hooks{}}
}

// more reports whether another round follows this one.
func (s Stack) more() bool { return s.Round+1 < len(s.Rounds) }

// Checking reports whether the plan is between two gates, with scripts still to run on it.
func (s Stack) Checking() bool { return s.Gate.Checking() }

// Scripted is what the stack's current job does besides running the engine.
func (s Stack) Scripted() job.Scripted {
	work, round := job.Scripted{Flow: s.Flow, SavePlan: s.RerunScripts}, s.round()
	switch {
	case s.Checking():
		work.Hooks, work.Check = *s.Gate.Check, true
	case s.Gate == nil:
		work.Hooks, work.WaitFor = round.Plan, s.tried()
	case round.Apply != nil:
		work.Hooks = *round.Apply
	}
	return work
}

// NextRound takes a deploy that has ended a round clean on to the next, if there is one.
func (s *Stack) NextRound() {
	if s.Kind != Deploy || !s.Status.Clean() || len(s.Rounds) < 2 {
		return
	}
	if s.Status == Applied {
		s.Applies++
	}
	if !s.more() {
		if s.Status == Unchanged && s.Applies > 0 {
			s.End(Applied, "the flow's last plan found nothing more to change")
		}
		return
	}
	s.Round++
	s.Destroy, s.Targets = s.round().Destroy, s.round().Targets
	s.Plan, s.Gate, s.Policy, s.Forced, s.Losses = nil, nil, nil, true, 0
	s.Status, s.Detail = Queued, fmt.Sprintf("plan %d of %d in the flow %s", s.Round+1, len(s.Rounds), s.Flow)
}

// note keeps the latest of what scripts have said.
func (s *Stack) note(notes []job.Note) {
	if s.Gate == nil && s.Round == 0 {
		s.Notes = nil
	}
	s.Notes = latest(slices.Concat(s.Notes, notes), job.MaxNotes)
}
