package run

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/text"
)

// Gate is what stands between a plan and its apply: one stage, or several in turn.
type Gate struct {
	Stage
	// Passed counts the stages before this one, and Later has those after it.
	Passed    int        `json:"passed,omitempty"`
	Later     []Stage    `json:"later,omitempty"`
	Opened    time.Time  `json:"opened"`
	Expires   time.Time  `json:"expires"`
	Cautions  []string   `json:"cautions,omitempty"`
	Decisions []Decision `json:"decisions,omitempty"`
	// Reviewed is the pull request whose review passed the first stage, and
	// Unreviewed says why none did, where the rule would have allowed it.
	Reviewed   string   `json:"reviewed,omitempty"`
	Unreviewed []string `json:"unreviewed,omitempty"`
}

// Stage says who must approve.
type Stage struct {
	Teams []string `json:"teams,omitempty"`
	// Needed is the number of people who must approve.
	Needed   int           `json:"needed"`
	Timeout  time.Duration `json:"timeout"`
	Reminder time.Duration `json:"reminder,omitempty"`
	// Authors may reject, and not approve.
	Authors []string `json:"authors,omitempty"`
	// Several is true when the gate has other stages, which need other people.
	Several bool `json:"several,omitempty"`
	// Waiver is true for the stage at which a policy's denial must be waived.
	Waiver bool `json:"waiver,omitempty"`
	// Name is what the flow calls the stage. Added is true for one that only the
	// flow asks for, where those who approved an earlier stage count again.
	Name  string `json:"name,omitempty"`
	Added bool   `json:"added,omitempty"`
	// Check has the scripts that must succeed before the stage opens, until they have.
	Check *flow.Hooks `json:"check,omitempty"`
}

// Review is what a pull request's review says of a plan.
type Review struct {
	// Number is set when that pull request was approved and showed this very plan.
	Number string
	// Differences says why there is no such pull request.
	Differences []string
}

// GateFacts is what a gate is made from.
type GateFacts struct {
	Facts
	Rule deployment.Rule
	// Config is nil for a local run.
	Config *deployment.Config
	// Lock is the holder of the kept state's lock, if any.
	Lock   *job.LockHolder
	Review Review
}

// OpenGate puts a plan with changes before its approvers: first whoever can
// waive a denial, then the operator's stages, then the flow's.
func (s *Stack) OpenGate(f GateFacts) {
	unforeseen := s.unforeseen(f.Ledger)
	gate := &Gate{Opened: f.Now, Cautions: slices.Concat(unforeseen, s.cautions(f))}
	routine := len(gate.Cautions) == 0 && !s.Destroy && !s.Policy.Blocks()

	stages := s.operatorStages(f)
	first := stages[0]
	switch rule := f.Rule.Approval; {
	case rule.None && routine:
		stages[0].Needed = 0
	case rule.UnlessReviewed && routine && f.Review.Number != "":
		stages[0].Needed, gate.Reviewed = 0, f.Review.Number
	case rule.UnlessReviewed:
		gate.Unreviewed = f.Review.Differences
	}
	stages = s.addFlowStages(stages, first, f.Run.Local())
	if s.Policy.Blocks() {
		waiver := Stage{Waiver: true, Teams: s.Policy.Waivers, Needed: 1, Timeout: first.Timeout, Reminder: first.Reminder, Authors: first.Authors}
		stages, s.Detail = slices.Insert(stages, 0, waiver), s.Policy.Reason()
	}
	if f.Run.Local() && f.Run.Request.Yes && len(unforeseen) == 0 {
		for i, stage := range stages {
			if !stage.Waiver {
				gate.Decisions = append(gate.Decisions, Decision{Actor: f.Run.Actor, Approve: true, Digest: s.Plan.Digest, Stage: i, Comment: "--yes", Time: f.Now})
			}
		}
	}
	gate.Stage, gate.Later, gate.Expires = stages[0], stages[1:], f.Now.Add(stages[0].Timeout)
	s.Gate, s.Status = gate, AwaitingApproval
	s.pass(f.Now)
	if why := s.hopeless(f.Config); why != "" {
		s.End(Blocked, why)
	}
}

func (s Stack) operatorStages(f GateFacts) (stages []Stage) {
	for _, rule := range f.Rule.Approval.Gates() {
		stage := Stage{Teams: rule.Deciders(), Needed: max(rule.Count, 1), Timeout: rule.Timeout, Reminder: rule.Reminder}
		stage.Several = len(f.Rule.Approval.Then) > 0
		if !rule.AllowSelf && f.Config != nil {
			stage.Authors = append(s.AuthorNames(f.Config), f.Run.Askers()...)
		}
		stages = append(stages, stage)
	}
	return stages
}

// addFlowStages only ever tightens. Where one set of approvals can satisfy both
// the operator's last stage and the flow's first, nobody is asked twice.
func (s Stack) addFlowStages(stages []Stage, first Stage, local bool) []Stage {
	for i, gate := range s.round().Gates {
		if local {
			// Without a deployment there are no teams, and only the caller.
			gate.Teams, gate.Count = nil, 1
		}
		last := &stages[len(stages)-1]
		within := len(gate.Teams) == 0 || !slices.ContainsFunc(last.Teams, func(team string) bool { return !deployment.InAny([]string{team}, gate.Teams) })
		if i == 0 && gate.Check == nil && last.Needed > 0 && within {
			if len(last.Teams) == 0 {
				last.Teams = gate.Teams
			}
			last.Name, last.Needed, last.Timeout = gate.Name, max(last.Needed, gate.Count), min(last.Timeout, cmp.Or(gate.Timeout, last.Timeout))
			continue
		}
		stages = append(stages, Stage{
			Name: gate.Name, Added: true, Teams: gate.Teams, Needed: max(gate.Count, 1), Check: gate.Check,
			Timeout: min(cmp.Or(gate.Timeout, first.Timeout), deployment.MaxApprovalTimeout), Reminder: first.Reminder, Authors: first.Authors,
		})
	}
	return stages
}

// unforeseen lists what nobody can have meant by saying yes before the plan existed.
func (s Stack) unforeseen(ledger Ledger) (cautions []string) {
	if s.Removed {
		cautions = append(cautions, "the stack was removed from the repository, and this plan destroys it")
	}
	if len(s.Targets) > 0 && !s.more() {
		cautions = append(cautions, "the plan covers only "+strings.Join(s.Targets, ", ")+", and leaves the stack unapplied")
	}
	if len(s.Replace) > 0 {
		cautions = append(cautions, "the plan was told to replace "+strings.Join(s.Replace, ", "))
	}
	for _, unusual := range s.Plan.Facts.Unusual {
		cautions = append(cautions, "the plan holds something unusual: "+unusual)
	}
	if s.Plan.Facts.EmptyState && ledger.Last != nil && ledger.Last.Spec.State.Key != s.Source.Spec.State.Key && s.MovedFrom == "" {
		cautions = append(cautions, "the stack's backend has changed and the new state is empty: move the old state there first, or its resources are created twice")
	}
	return cautions
}

// cautions lists the other reasons for which no rule applies a plan unasked.
func (s Stack) cautions(f GateFacts) (cautions []string) {
	facts := s.Plan.Facts
	if f.Ledger.Dirty {
		cautions = append(cautions, "the last apply of this stack did not finish")
	}
	if facts.EmptyState && (f.Ledger.Last == nil || f.Ledger.Unverified || facts.Counts.Add > 0) && !s.Destroy {
		cautions = append(cautions, "this is a first apply, onto empty state")
	}
	if s.MovedFrom != "" && facts.Counts.Destroy > 0 {
		cautions = append(cautions, "the stack has taken over the state of "+s.MovedFrom)
	}
	if was, now := f.Ledger.Engine, s.Plan.Engine.Name; was != "" && was != now && s.Source.Spec.Engine == "" {
		cautions = append(cautions, fmt.Sprintf("the stack was last applied with %s, and is now planned with %s: set engine in stepform.yaml", was, now))
	}
	if f.Rule.AskOnDestroy && facts.Counts.Destroy > 0 {
		cautions = append(cautions, "the plan destroys resources")
	}
	if f.Lock != nil {
		cautions = append(cautions, LockAdvice(s.Name(), *f.Lock))
	}
	return cautions
}

// AuthorNames lists the authors of the stack's changes, by email where the deployment knows them.
func (s Stack) AuthorNames(config *deployment.Config) []string {
	names := Authors(s.Changes)
	for i, account := range names {
		if person, ok := config.PersonByAccount(account); ok {
			names[i] = person.Email
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Eligible lists the deployment's people who may approve the stack's plan now.
func (s Stack) Eligible(config *deployment.Config) []deployment.Person {
	if s.Gate == nil {
		return nil
	}
	return s.eligible(config, s.Gate.Stage)
}

func (s Stack) eligible(config *deployment.Config, stage Stage) (people []deployment.Person) {
	for _, p := range config.People {
		entitled := config.IsAdmin(p.Email) || config.RoleOf(p.Email, p.Teams, s.Repository, s.Name()).Includes(deployment.Approver)
		if entitled && stage.Admits(p.Email, p.Teams, true) == nil && !s.counted(p.Email, stage) {
			people = append(people, p)
		}
	}
	return people
}

// hopeless says why a plan could only wait until it expired.
func (s Stack) hopeless(config *deployment.Config) string {
	if config == nil || config.HasGroups() || s.Status != AwaitingApproval {
		return ""
	}
	byRole := slices.ContainsFunc(config.Admins, func(admin string) bool { return strings.HasPrefix(admin, "arn:") })
	for _, stage := range append([]Stage{s.Gate.Stage}, s.Gate.Later...) {
		have := len(s.eligible(config, stage))
		if have >= stage.Needed || byRole && len(stage.Teams) == 0 && stage.Needed == 1 && !stage.Several {
			continue
		}
		why := fmt.Sprintf("nobody can approve this plan: its rule needs %d, and has %d eligible", stage.Needed, have)
		if stage.Waiver {
			return s.Policy.Reason() + "\nnobody in " + strings.Join(stage.Teams, " or ") + " may waive this"
		} else if stage.Added || stage.Name != "" {
			why = fmt.Sprintf("nobody can approve this plan: with the flow %s it needs %d%s, and has %d eligible", s.Flow, stage.Needed, ofTeams(stage.Teams), have)
		}
		if len(stage.Authors) > 0 {
			return why + ", since " + strings.Join(stage.Authors, " and ") + " wrote the change: add people to deployment.yaml, or set allow_self"
		}
		return why + ": add people to deployment.yaml"
	}
	return ""
}

func ofTeams(teams []string) string {
	if len(teams) == 0 {
		return ""
	}
	return " of " + strings.Join(teams, " or ")
}

// LockAdvice tells people about a lock that an apply left behind.
func LockAdvice(name string, lock job.LockHolder) string {
	return fmt.Sprintf("the state is still locked by run %s (lock id %s): check what that apply did, then run `stepform state unlock %s`", lock.Run, lock.ID, text.ShellQuote(name))
}
