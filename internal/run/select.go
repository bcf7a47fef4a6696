package run

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/stack"
)

// Inputs is what a selection is made from.
type Inputs struct {
	Run Run
	// Automatic is true of a run that no person asked for.
	Automatic  bool
	Repository Repository
	Findings   job.Findings
	// Clone and FormerClone are what the checkout stored.
	Clone, FormerClone Clone
	Ledgers            map[string]Ledger
	// Unended holds the stacks of earlier deploys that have not ended.
	Unended map[Ref]bool
	// States and Homes are by a state's id.
	States map[string]KeptState
	Homes  map[string]Home
	Twins  []Twin
	// Landed is what has reached the branch since a deploy last covered it.
	Landed []Change
	// Previous has the stacks of the preview that this one replaces, by name.
	Previous map[string]Stack
	Now      time.Time
	// May says whether the actor may run a stack. Nil allows all.
	May func(name string) bool
	// Only says whether the request is for a stack. Nil takes all.
	Only func(name string) bool
	// Values says what a run of that kind would give a stack, if it has a rule. It may be nil.
	Values func(spec stack.Stack, kind Kind) (Values, bool)
	// ValuesAs is what a deploy would give a stack, hashed as for another name. It may be nil.
	ValuesAs func(spec stack.Stack, name string) Values
	// Refuse says why a stack may not run, if it may not.
	Refuse func(spec stack.Stack) string
	// Trim bounds a list of writers. It may be nil.
	Trim func(writers []string) []string
	// Knows reports whether a kept state has ever been that one.
	Knows func(stateID string, other plan.StateHeader) bool
	// HasErrored reports whether a state's unfinished apply left an errored state.
	HasErrored func(Home) bool
}

// Selection is a run's stacks, and its changes to the ledgers. It is stored
// before any of it is written, so that whoever comes next can finish the job.
type Selection struct {
	Order  int64  `json:"order"`
	Commit string `json:"commit"`
	// Complete is true when it leaves no fingerprint unattempted.
	Complete  bool       `json:"complete,omitempty"`
	Stacks    []Stack    `json:"stacks"`
	Takeovers []Takeover `json:"takeovers,omitempty"`
	Warnings  []string   `json:"warnings,omitempty"`
	Mentions  []string   `json:"mentions,omitempty"`
}

// survey knows which ledger and state go with each of a commit's stacks.
type survey struct {
	Inputs
	specs map[string]stack.Stack
	// moves maps a stack's old name to its new one, and heirs the other way
	// for those that inherit a ledger.
	moves, heirs map[string]string
	// forked has the stacks whose kept state shares its lineage with a removed stack's, and not its objects.
	forked map[string]bool
	// added has the stacks with no history that are no move's destination.
	added []stack.Stack
}

type selector struct {
	survey
	request Request
	// flow is the one that the request names, if any.
	flow   *flow.Flow
	doubts *doubts
	// copies has, by a backend's address, the states that have moved on from there.
	copies   map[string][]Leftover
	picked   map[string]*Stack
	writers  map[string][]string
	warnings []string
	// partial is true when a stack was left out for want of a role.
	partial bool
}

// Select chooses a run's stacks and their order. An error is the user's to fix.
func Select(in Inputs) (Selection, error) {
	s := selector{survey: survey{Inputs: in, specs: map[string]stack.Stack{}}, request: in.Run.Request, picked: map[string]*Stack{}, writers: map[string][]string{}}
	for _, spec := range in.Findings.Catalog.Stacks {
		s.specs[spec.Name] = spec
	}
	selection := Selection{Order: in.Repository.Order + 1, Commit: in.Findings.Catalog.Commit}
	if in.Run.CanceledBy != "" && selection.Commit != in.Run.Origin.Pushed {
		// Nobody canceled what has landed since, which gets a deploy of its own.
		selection.Complete = in.Repository.Covers(selection.Commit)
		return selection, nil
	}
	s.findMoves()
	s.findLeftovers()
	s.doubts = findDoubts(&s.survey)
	if err := s.chooseFlow(); err != nil {
		return Selection{}, err
	}
	if err := s.pick(); err != nil {
		return Selection{}, err
	}
	if len(s.picked) > stack.MaxStacks {
		return Selection{}, fmt.Errorf("the run has %d stacks, over the limit of %d", len(s.picked), stack.MaxStacks)
	}
	names := slices.Sorted(maps.Keys(s.picked))
	for i, name := range names {
		entry := s.picked[name]
		entry.Ref = Ref{Run: in.Run.ID, Index: i}
		if entry.Removed {
			entry.follow(nil)
		} else {
			entry.follow(s.flow)
		}
		switch s.request.Kind {
		case Deploy:
			entry.Changes, entry.Writers = s.changesOf(entry), s.writersOf(entry)
		case Preview:
			s.reuse(entry)
		case Migrate:
			if entry.Status == Queued {
				s.planMigration(entry)
			}
		}
	}
	for _, name := range names {
		s.suspect(s.picked[name])
	}
	if s.request.Kind == Deploy {
		s.order(names)
		selection.Takeovers = s.takeovers(names)
		selection.Complete = s.whole() || in.Repository.Covered != "" && s.attemptsAll(selection.Takeovers)
	}
	for _, name := range names {
		selection.Stacks = append(selection.Stacks, *s.picked[name])
	}
	selection.Warnings = append(s.warnings, in.Findings.Catalog.Warnings...)
	noteMentions(in, &selection)
	return selection, nil
}

// whole reports whether the selection looks at every stack.
func (s *selector) whole() bool {
	return s.request.Select != Named && s.request.Select != SinceBase && !s.partial
}

// baselines reports whether the stack's code is taken as applied, unseen.
func (s *selector) baselines(name string) bool {
	return s.request.Select == Changed && s.request.Kind == Deploy && s.Repository.Covered == "" && s.ledger(name).Order == 0
}

func (s *selector) pick() error {
	switch s.request.Select {
	case Named:
		for _, name := range s.request.Stacks {
			if err := s.pickNamed(name); err != nil {
				return err
			}
		}
	case SinceBase:
		for _, change := range s.Findings.Changes {
			if spec, ok := s.specs[change.Name]; ok {
				s.add(spec, true)
			} else if source := s.lastSource(change.Name); source != nil {
				s.addRemoved(*source)
			}
			if entry := s.picked[change.Name]; entry != nil {
				s.explain(entry, change)
			}
		}
	default:
		s.pickByLedger()
	}
	if s.request.Kind == Deploy && !s.request.Destroy && len(s.request.Targets)+len(s.request.Replace) == 0 {
		s.addDoubted()
	}
	for name := range s.picked {
		if s.Only != nil && !s.Only(name) {
			delete(s.picked, name)
		} else if s.May != nil && !s.May(name) {
			delete(s.picked, name)
			s.partial = true
		}
	}
	if s.partial {
		s.warnings = append(s.warnings, s.Run.LeftOutWarning())
	}
	for _, entry := range s.picked {
		entry.Asked = !s.Automatic && !s.Run.Origin.Remediates
	}
	// A canceled run applies nothing, and must not supersede the plans of dependants.
	if s.request.Kind == Deploy && !s.request.Destroy && s.Run.CanceledBy == "" && (s.request.Select != Named || s.request.Dependants) {
		s.addDependants()
	}
	return nil
}

func (s *selector) pickNamed(name string) error {
	if _, listed := s.specs[name]; !listed {
		if to, moved := s.moves[name]; moved {
			return fmt.Errorf("the stack %s has moved to %s", name, to)
		}
		if source := s.lastSource(name); source != nil {
			s.addRemoved(*source)
			return nil
		}
	}
	spec, err := s.Findings.Catalog.Find(name)
	if err == nil {
		s.add(spec, true)
	}
	return err
}

func (s *selector) pickByLedger() {
	mode := s.request.Select
	for name, spec := range s.specs {
		ledger, given := s.ledger(name), s.given(name, Deploy)
		switch {
		case s.baselines(name):
		case mode == All:
			s.add(spec, true)
		case s.heirs[name] != "", s.Findings.Uncommitted[name] != "",
			!ledger.Tried(spec.Fingerprint, given) && (mode == Changed || s.request.Kind == Deploy),
			mode == Unapplied && !ledger.Current(spec.Fingerprint, given, OutputsOf(spec.After, s.ledger)):
			s.add(spec, false)
		}
	}
	for name, ledger := range s.Ledgers {
		if s.request.Kind == Drift || mode == Changed && ledger.Attempted == Gone {
			continue
		}
		if source := s.lastSource(name); source != nil {
			s.addRemoved(*source)
		}
	}
}

// addDoubted takes the other side of each likely move, if a plan of it is still open. Its approval would pass the doubt.
func (s *selector) addDoubted() {
	for _, name := range slices.Sorted(maps.Keys(s.picked)) {
		for _, d := range s.doubts.of[name] {
			other := d.other(name)
			if d.likelihood < likely || s.picked[other] != nil || !s.Unended[s.Ledgers[other].Owner] {
				continue
			}
			if spec, listed := s.specs[other]; listed {
				s.add(spec, false)
			} else if source := s.lastSource(other); source != nil {
				s.addRemoved(*source)
			}
			if entry := s.picked[other]; entry != nil && entry.Status == Queued && !s.whole() {
				// Nobody has asked for it, so it must not be applied.
				s.doubts.moveRival(other, d).Block(entry, s.Run)
			}
		}
	}
}

// OutputsOf collects the output hashes of the named stacks.
func OutputsOf(names []string, ledger func(string) Ledger) map[string]string {
	outputs := map[string]string{}
	for _, name := range names {
		if hash := ledger(name).Outputs; hash != "" {
			outputs[name] = hash
		}
	}
	return outputs
}

// addDependants takes every stack that might need a plan once its upstream has
// applied, because the Map cannot grow later.
func (s *selector) addDependants() {
	dependants := map[string][]string{}
	for name, spec := range s.specs {
		for _, upstream := range spec.After {
			dependants[upstream] = append(dependants[upstream], name)
		}
	}
	for queue := slices.Collect(maps.Keys(s.picked)); len(queue) > 0; queue = queue[1:] {
		if s.Findings.Uncommitted[queue[0]] != "" {
			continue // It is blocked, so its outputs stay as they are.
		}
		for _, name := range dependants[queue[0]] {
			if s.picked[name] == nil && !s.baselines(name) {
				s.add(s.specs[name], false)
				queue = append(queue, name)
			}
		}
	}
}

func (s *selector) add(spec stack.Stack, forced bool) {
	entry := s.entry(Source{Spec: spec, Commit: s.Findings.Catalog.Commit, Clone: s.Clone})
	entry.Forced, entry.Destroy, entry.MovedFrom = forced, s.request.Destroy, s.heirs[spec.Name]
}

func (s *selector) addRemoved(source Source) {
	entry := s.entry(source)
	entry.Forced, entry.Destroy, entry.Removed = true, true, true
	if doubt := s.Findings.Catalog.Doubt(source.Spec, s.added); doubt != "" && (entry.Status == Queued || entry.Rivals != nil) {
		entry.End(Blocked, doubt)
	}
}

func (s *selector) entry(source Source) *Stack {
	spec := source.Spec
	entry := &Stack{Repository: s.request.Repository, Kind: s.request.Kind, Source: source, StateID: s.stateID(spec.Name), Status: Queued}
	entry.Targets, entry.Replace, entry.Values = s.request.Targets, s.request.Replace, s.given(spec.Name, entry.Kind)
	unapplied := ""
	for _, read := range spec.Reads {
		if entry.ReadIDs == nil {
			entry.ReadIDs = map[string]string{}
		}
		entry.ReadIDs[read.Stack] = s.stateID(read.Stack)
		if s.States[entry.ReadIDs[read.Stack]].Version == 0 {
			unapplied = read.Stack
		}
	}
	entry.Leftover = s.leftover(entry)
	strays := s.strays(entry)
	if len(strays) > 0 && !spec.State.Kept {
		entry.Stray = &strays[0]
	}
	switch refusal, rival := cmp.Or(spec.Held, s.Refuse(spec)), s.rival(entry, strays); {
	case s.Findings.Uncommitted[spec.Name] != "" && spec.Held == "":
		// It comes first, since the error may be that the file is missing.
		entry.End(Blocked, s.Findings.Uncommitted[spec.Name])
	case spec.Error != "":
		entry.End(Failed, spec.Error)
	case refusal != "":
		entry.End(Blocked, refusal)
	case rival.Why != "" && entry.Kind != Unlock:
		rival.Block(entry, s.Run)
	case unapplied != "" && (entry.Kind == Preview || entry.Kind == Drift):
		entry.End(Skipped, fmt.Sprintf("it reads the outputs of %s, which has never been applied", unapplied))
	}
	s.picked[spec.Name] = entry
	return entry
}

// ledger follows a move.
func (s *survey) ledger(name string) Ledger { return s.Ledgers[cmp.Or(s.heirs[name], name)] }

func (s *survey) stateID(name string) string {
	return s.ledger(name).StateID(cmp.Or(s.heirs[name], name))
}
