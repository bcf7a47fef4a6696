package view

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
)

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

// Team names the teams that decide.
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
// A message leaves these out, since it would go on saying so once they are lifted.
func Holds(freezes []run.Freeze, stacks ...run.Stack) (holds []string) {
	for _, s := range stacks {
		if f := s.Frozen(freezes); f != nil {
			if hold := fmt.Sprintf("the apply will wait, since %s is %s", f.Pattern, f); !slices.Contains(holds, hold) {
				holds = append(holds, hold)
			}
		}
	}
	return holds
}
