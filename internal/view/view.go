// Package view words and orders a run for people: its counts, gates, cautions,
// links and plans. The terminal, the pull request's comment, mail, chat, the
// console and the API all take them from here. It also has what every web page
// shares: the layout, the assets and the security headers. It reads no record.
package view

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
)

// RunURL is a run's page in the console at base. With no base it is a path.
func RunURL(base, id string) string { return base + "/runs/" + url.PathEscape(id) }

// PlanURL is the page of a stack's plan in a run.
func PlanURL(base, id, stack string) string {
	return RunURL(base, id) + "/plan?stack=" + url.QueryEscape(stack)
}

// Facts returns those of a stack's plan, which are empty until it has one.
func Facts(s run.Stack) plan.Facts { return lo.FromPtr(s.Plan).Facts }

// Tally words counts with the destroys first.
func Tally(c plan.Counts) string {
	destroy := plan.Counts{Destroy: c.Destroy}
	if c.Destroy = 0; destroy.Destroy == 0 {
		return c.String()
	} else if c == (plan.Counts{}) {
		return destroy.String()
	}
	return destroy.String() + ", " + c.String()
}

// Troubled reports whether a deploy's stack ended in a way that someone must look into.
func Troubled(s run.Stack) bool {
	return s.Status == run.Failed || s.Status == run.Expired || s.Status == run.Blocked
}

// Explained reports whether a stack's detail says why it did not get through.
func Explained(s run.Stack) bool {
	// An approval that expired speaks for itself, and a condition that did has no gate.
	waited := s.Status == run.Queued || s.Status == run.Expired && s.Gate == nil
	return s.Detail != "" && (s.Status == run.Failed || s.Status == run.Blocked || s.Status == run.Skipped || waited)
}

// Why says in one line what was asked of a deploy's stack, and what it waits
// for or why it ended. behind is what holds it up, if it is queued.
func Why(s run.Stack, behind string) string {
	var asked string
	switch {
	case s.Removed:
		asked = "removed from the repository"
	case s.Destroy:
		asked = "asked to destroy it"
	case len(s.Replace) > 0:
		asked = "asked to replace " + text.List(s.Replace, 2)
	case len(s.Targets) > 0:
		asked = "asked for only " + text.List(s.Targets, 2)
	}
	stands := cmp.Or(behind, text.FirstLine(strings.TrimSpace(s.Detail)))
	if stands == "" && s.Status == run.AwaitingApproval {
		stands = "needs " + GateOf(s.Gate).Needs()
	} else if rejection := run.Rejection(s); rejection != nil && rejection.Comment != "" {
		stands += ": “" + strings.Join(strings.Fields(rejection.Comment), " ") + "”"
	}
	return Line(strings.Join(lo.Compact([]string{stands, asked}), "; "))
}

// ByRisk is the order of a message, whose end may be cut: the stacks that
// destroy most, then those with trouble, then those that change.
func ByRisk(a, b run.Stack) int {
	rank := func(s run.Stack) int {
		return slices.Index([]bool{Explained(s), s.Status != run.Unchanged, true}, true)
	}
	return cmp.Or(Facts(b).Counts.Destroy-Facts(a).Counts.Destroy, rank(a)-rank(b))
}

// urgency orders statuses by how much they need a person.
var urgency = []run.StackStatus{
	run.AwaitingApproval, run.Failed, run.Blocked, run.Applying, run.Planning, run.Drifted, run.Rejected, run.Expired,
	run.Queued, run.Applied, run.Planned, run.Canceled, run.Superseded, run.Skipped, run.Unchanged,
}

// ByUrgency is the order of a page on which people act.
func ByUrgency(a, b run.Stack) int {
	return cmp.Or(slices.Index(urgency, a.Status)-slices.Index(urgency, b.Status), ByRisk(a, b))
}

// Undelivered has a warning for each channel whose message about a run has not gone out.
func Undelivered(r run.Run) (warnings []string) {
	for _, channel := range slices.Sorted(maps.Keys(r.Undelivered)) {
		warnings = append(warnings, fmt.Sprintf("a message by %s has not gone out: %s", channel, r.Undelivered[channel]))
	}
	return warnings
}

// Line makes someone's text one printable line of at most 300 characters.
func Line(message string) string {
	safe := text.Safe(message)
	return text.Clip(safe, len(string(text.First([]rune(safe), 300))))
}

// Gate is the stage at which a plan waits.
type Gate struct {
	// Number counts from 1 to Of.
	Number, Of int
	Needed     int
	Name       string
	Teams      []string
	Waiver     bool
}

// GateOf returns the current stage.
func GateOf(g *approval.Gate) Gate {
	return Gate{Number: g.Passed + 1, Of: g.Passed + 1 + len(g.Later), Needed: g.Needed, Name: g.Name, Teams: g.Teams, Waiver: g.Waiver}
}

// Plain reports whether one approval, by any approver, is all that the plan needs.
func (g Gate) Plain() bool { return g.Needed <= 1 && g.Of <= 1 && len(g.Teams) == 0 && g.Name == "" }

func (g Gate) Team() string { return strings.Join(g.Teams, " or ") }

// Needs completes "The plan needs".
func (g Gate) Needs() string {
	if g.Waiver {
		return "a waiver from " + g.Team() + ", and then its approval"
	}
	needs := text.Plural(g.Needed, "approval")
	if len(g.Teams) > 0 {
		needs += " from " + g.Team()
	}
	if g.Of > 1 {
		needs += fmt.Sprintf(", at gate %d of %d", g.Number, g.Of)
	}
	if g.Name != "" {
		needs += " (" + g.Name + ")"
	}
	return needs
}

// MaxCaution is how many bytes of one caution a message must have room for.
const MaxCaution = 1000

// Reasons says why a person is asked: every caution, and then the first few
// ways in which a review fell short. Whoever asks for an approval shows them all.
func Reasons(s run.Stack, mostUnreviewed int) []string {
	reasons := slices.Concat(s.Gate.Cautions, text.Some(s.Gate.Unreviewed, mostUnreviewed))
	if len(s.Gate.Unreviewed) > mostUnreviewed {
		reasons[len(reasons)-1] += ", which `stepform show " + s.Run + "` lists"
	}
	return reasons
}

// Caution is a reason to look closely, with the stacks that have it.
type Caution struct {
	Text   string
	Stacks []string
}

// Where names the first few of its stacks.
func (c Caution) Where() string { return text.List(c.Stacks, 3) }

// GroupCautions lists each caution once, so that a message has room for those of many stacks.
func GroupCautions[S any](stacks []S, of func(S) (name string, cautions []string)) (groups []Caution) {
	index := map[string]int{}
	for _, s := range stacks {
		name, cautions := of(s)
		for _, caution := range cautions {
			if _, listed := index[caution]; !listed {
				index[caution], groups = len(groups), append(groups, Caution{Text: caution})
			}
			groups[index[caution]].Stacks = append(groups[index[caution]].Stacks, name)
		}
	}
	return groups
}

// Holds words each freeze under which the apply of one of the stacks would wait.
func Holds(freezes []run.Freeze, stacks ...run.Stack) (holds []string) {
	for _, s := range stacks {
		for _, f := range freezes {
			if s.Frozen([]run.Freeze{f}) != nil {
				holds = append(holds, fmt.Sprintf("the apply will wait, since %s is %s", f.Pattern, f))
			}
		}
	}
	return lo.Uniq(holds)
}
