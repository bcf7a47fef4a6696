package access

import (
	"fmt"
	"slices"

	"github.com/stepform/stepform/internal/run"
)

// ConfineUpload blocks the stacks through which an upload would reach a kept
// state, or outputs, that its uploader may not see. Unlike a pull request, an
// upload takes no right to push. What a stack already depends on stays open to it.
func (a *Authorizer) ConfineUpload(r run.Run, ledgers map[string]run.Ledger, stacks []run.Stack) {
	if r.Request.Upload == "" || r.Teams == nil {
		return
	}
	owners := map[string]string{}
	for name, ledger := range ledgers {
		// A stack that has moved leaves its old ledger behind.
		if id := ledger.StateID(name); owners[id] == "" || ledger.KeptAs != "" {
			owners[id] = name
		}
	}
	hidden := func(name string) bool {
		return name != "" && !a.Sees(Actor{Name: r.Actor, Teams: r.Teams}, r.Request.Repository, name)
	}
	for i := range stacks {
		s := &stacks[i]
		var reached []string
		for _, id := range s.ReadIDs {
			reached = append(reached, owners[id])
		}
		for _, input := range s.Source.Spec.Inputs {
			reached = append(reached, input.Stack)
		}
		reached = slices.DeleteFunc(reached, func(name string) bool { return slices.Contains(ledgers[s.Name()].After, name) })
		reached = append(reached, s.MovedFrom)
		if slices.Sort(reached); !s.Status.Ended() {
			if at := slices.IndexFunc(reached, hidden); at >= 0 {
				s.End(run.Blocked, fmt.Sprintf("it would read the state of %s, for which %s has no role: open a pull request instead", reached[at], r.Actor))
			}
		}
	}
}
