package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

const (
	// fairBlock is the room that one stack's block gets, however many others wait.
	fairBlock = 2000
	// maxListed bounds a list within one line.
	maxListed = 3
)

func (v Comment) preview(p *page) {
	s, title := v.Preview, v.Title()
	about := "Commit " + commit(v.Record.Pull.Head)
	if s.Run.Base != "" {
		about += ", merged into " + code(v.Record.Pull.Branch) + " at " + commit(s.Run.Base)
	}
	p.add("### " + title + "\n\n" + about + ". " + v.runLink(s.Run.ID) + "\n\n")
	if s.Status != run.Succeeded && !s.Waived() && s.Totals() != (plan.Counts{}) {
		p.add("So far: " + s.Totals().String() + ".\n\n")
	}
	stacks := v.table(p, s, "Why", because)
	for _, warning := range text.First(s.Run.Warnings, maxListed) {
		p.add("Warning: " + code(warning) + "\n\n")
	}
	stacks = slices.DeleteFunc(stacks, func(s run.Stack) bool { return !view.Facts(s).Changes })
	p.list(len(stacks), p.room(), func(i, room int) string {
		return v.changes(stacks[i], share(room, len(stacks)-i))
	}, v.rest("The changes of %s are", s))
}

func (v Comment) deploy(p *page) {
	s, title := v.Deploy, "Deploying"
	switch failed := s.count(run.Failed, run.Blocked); {
	case s.Status == run.Waiting && slices.ContainsFunc(s.Stacks, run.Stack.AwaitsWaiver):
		title = "Deploy is denied by policy, and waits for a waiver"
	case s.Status == run.Waiting:
		title = "Deploy is waiting for approval"
	case !s.Status.Ended():
	case failed > 0:
		title = s.failure("Deploy")
	case s.Status != run.Succeeded:
		title = "Deploy " + string(s.Status)
	case s.NoChanges():
		title = "Deployed, with nothing to apply"
	default:
		title = "Deployed: " + text.Plural(s.count(run.Applied), "stack") + " applied"
	}
	about := ""
	if s.Run.Commit != "" {
		about = "Commit " + commit(s.Run.Commit) + ". "
	}
	p.add("### " + title + "\n\n" + about + v.runLink(s.Run.ID) + "\n\n")
	v.cautions(p, s)
	v.table(p, s, "Approval", approval)
}

// cautions come before all else, so that only the forge's limit can leave one out.
func (v Comment) cautions(p *page, s *Section) {
	waiting := slices.DeleteFunc(slices.Clone(s.Stacks), func(s run.Stack) bool { return s.Status != run.AwaitingApproval })
	slices.SortFunc(waiting, inOrder)
	cautions := view.GroupCautions(waiting, func(s run.Stack) (string, []string) { return code(s.Name()), s.Gate.Cautions })
	p.list(len(cautions), p.room()-fairBlock, func(i, _ int) string {
		return "Caution for " + cautions[i].Where() + ": " + codeUpTo(cautions[i].Text, view.MaxCaution) + "\n\n"
	}, func(n int) string {
		return "Before you approve, read " + text.Plural(n, "more caution") + " in " + link("the run", v.RunURL(s.Run.ID)) + ".\n\n"
	})
}

func inOrder(a, b run.Stack) int { return cmp.Or(view.ByRisk(a, b), cmp.Compare(a.Name(), b.Name())) }

func commit(id string) string { return code(text.Prefix(id, 12)) }

func (v Comment) runLink(id string) string { return link("Run "+id, v.RunURL(id)) + "." }

func (v Comment) planURL(s run.Stack) string {
	if v.URL == "" || s.Plan == nil {
		return ""
	}
	return view.PlanURL(v.URL, s.Run, s.Name())
}

func (v Comment) rest(format string, s *Section) func(int) string {
	return func(n int) string {
		return "\n" + fmt.Sprintf(format, text.Plural(n, "more stack")) + " in " + link("the run", v.RunURL(s.Run.ID)) + ".\n\n"
	}
}

// share is one of n blocks' part of the room.
func share(room, n int) int { return min(room, max(room/n, fairBlock)) }

// table adds a section's stacks and what went wrong, and returns the stacks in the order shown.
func (v Comment) table(p *page, s *Section, heading string, last func(run.Stack) string) []run.Stack {
	if s.Run.Error != "" {
		// A run's own error is the checkout's or the pipeline's, and quotes no plan.
		p.add(fenced("text", safeLines(s.Run.Error), min(p.room()/2, fairBlock)))
	}
	stacks := slices.SortedFunc(slices.Values(s.Stacks), inOrder)
	if len(stacks) == 0 || !p.add(row("Stack", "Result", heading)+"|---|---|---|\n") {
		return nil
	}
	p.list(len(stacks), p.room()*2/3, func(i, _ int) string {
		return row(link(code(stacks[i].Name()), v.planURL(stacks[i])), result(stacks[i]), last(stacks[i]))
	}, v.rest("See %s", s))
	p.add("\n")
	troubled := slices.DeleteFunc(slices.Clone(stacks), func(s run.Stack) bool { return !view.Explained(s) || s.Denied() })
	p.list(len(troubled), p.room()*2/3, func(i, room int) string {
		return v.trouble(troubled[i], share(room, len(troubled)-i))
	}, v.rest("The errors of %s are", s))
	v.remarks(p, s, stacks)
	return stacks
}

// trouble keeps to an error's first line, since the rest can quote values.
func (v Comment) trouble(s run.Stack, room int) string {
	first, more, _ := strings.Cut(strings.TrimSpace(s.Detail), "\n")
	if !v.FullDiff {
		first = text.Headline(first)
	}
	block := code(s.Name()) + " " + string(s.Status) + ": " + code(first) + "\n\n"
	if v.FullDiff && more != "" {
		block += fenced("text", safeLines(more), room-len(block))
	}
	return block
}

func result(s run.Stack) string {
	var parts []string
	switch {
	case s.Status == run.Unchanged:
		parts = append(parts, "no changes")
	case s.Kind == run.Preview && s.Gate.Waived() != nil:
		parts = append(parts, "denial waived")
	case s.Status == run.Failed || s.Status == run.Blocked:
		parts = append(parts, "**"+string(s.Status)+"**")
	case s.Status != run.Planned || view.Facts(s).Counts == plan.Counts{}:
		parts = append(parts, strings.ReplaceAll(string(s.Status), "_", " "))
	}
	if counts := view.Facts(s).Counts; counts.Destroy > 0 {
		parts = append(parts, "**"+counts.String()+"**")
	} else if counts != (plan.Counts{}) {
		parts = append(parts, counts.String())
	}
	return strings.Join(parts, ": ")
}

// some lists the first of several names, of which there are unlisted more.
func some(names []string, unlisted int) string {
	shown := lo.Map(text.First(names, maxListed), func(name string, _ int) string { return code(name) })
	return strings.TrimSpace(strings.Join(shown, ", ") + " " + text.More(len(names)-len(shown)+unlisted))
}

func because(s run.Stack) string {
	switch {
	case s.Removed:
		return "the stack is removed"
	case s.MovedFrom != "":
		return "moved from " + code(s.MovedFrom)
	case len(s.Because) == 0:
		return "what it reads has changed"
	}
	return some(s.Because, s.MoreBecause)
}

func approval(s run.Stack) string {
	if s.Gate == nil {
		return ""
	}
	var parts []string
	if s.Gate.Reviewed != "" {
		parts = append(parts, "reviewed in the pull request")
	}
	if waiver := s.Gate.Waived(); waiver != nil {
		parts = append(parts, "denial waived by "+code(waiver.Actor))
	}
	if approvers := s.Gate.Approvers(); len(approvers) > 0 {
		parts = append(parts, "approved by "+some(approvers, 0))
	}
	for _, decision := range s.Gate.Decisions {
		if !decision.Approve {
			parts = append(parts, "rejected by "+code(decision.Actor))
		}
	}
	if s.Status == run.AwaitingApproval {
		gate := view.GateOf(s.Gate)
		if len(gate.Teams) > 0 {
			gate.Teams = []string{some(gate.Teams, 0)}
		}
		if gate.Name != "" {
			gate.Name = code(gate.Name)
		}
		parts = append(parts, "waits for "+gate.Needs())
	} else if s.Gate.Needed == 0 && len(parts) == 0 {
		return "none needed"
	}
	return strings.Join(parts, "; ")
}
