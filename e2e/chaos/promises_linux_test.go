package chaos

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store/sqlite"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// resource is a line of the provisioners' record.
type resource struct{ stack, index, plan, id string }

func (w *team) made() (all []resource) {
	text, _ := os.ReadFile(w.record)
	for line := range strings.Lines(string(text)) {
		var r resource
		_, err := fmt.Sscan(line, &r.stack, &r.index, &r.plan, &r.id)
		check(w.t, err)
		all = append(all, r)
	}
	return all
}

func (w *team) stackOf(a *approval) api.Stack {
	r, err := w.api.Run(w.t.Context(), a.run)
	check(w.t, err)
	return h.Run{Run: r}.Stack(w.t, a.stack)
}

// versions returns the text of every version of a stack's state, newest first.
func (w *team) versions(stack string) (texts []string) {
	ref := api.StateRef{Stack: stack}
	history, err := w.api.StateHistory(w.t.Context(), ref)
	check(w.t, err)
	if history.Lock != nil {
		w.t.Errorf("%s is still locked: %+v", stack, history.Lock)
	}
	for _, v := range history.Versions {
		text, err := w.api.PullState(w.t.Context(), ref, v.Version)
		check(w.t, err)
		texts = append(texts, string(text))
	}
	return texts
}

// verify finishes the work, holds Stepform's records against the team's own, and stops the server.
func (w *team) verify() {
	w.t.Helper()
	w.finish()
	w.verifyResources()
	w.verifyDecisions()
	for _, id := range w.runs {
		_, err := w.api.Run(w.t.Context(), id)
		check(w.t, err)
	}
	w.until("the runners to exit", func() bool { return len(runnersIn(w.groups)) == 0 })
	w.server.Stop(w.t)
	for _, name := range []string{"records.db", "engine.db"} {
		db, err := sqlite.OpenDB(filepath.Join(w.Data, name))
		check(w.t, err)
		var verdict string
		check(w.t, db.QueryRow("PRAGMA integrity_check").Scan(&verdict))
		if check(w.t, db.Close()); verdict != "ok" {
			w.t.Errorf("%s is corrupt: %s", name, verdict)
		}
	}
}

func (w *team) verifyResources() {
	states := map[string][]string{}
	for _, name := range w.stacks {
		if states[name] = w.versions(name); len(states[name]) == 0 {
			w.t.Fatalf("%s has no state", name)
		}
		if got := strings.Count(states[name][0], `"index_key"`); got != w.size[name] {
			w.t.Errorf("%s ends with %d resources, and its code has %d", name, got, w.size[name])
		}
	}
	seen := map[resource]bool{}
	for _, r := range w.made() {
		once := resource{stack: r.stack, index: r.index, plan: r.plan}
		if seen[once] {
			w.t.Errorf("applied twice: %+v", r)
		}
		seen[once] = true
		a := w.approvals[r.plan]
		if a == nil || a.stack != r.stack {
			w.t.Errorf("applied without an approval: %+v", r)
			continue
		}
		holds := func(state string) bool { return strings.Contains(state, r.id) }
		switch s := w.stackOf(a); {
		case s.Status == run.Applied:
			if !holds(states[r.stack][0]) {
				w.t.Errorf("run %s applied %+v, and the state has lost it", a.run, r)
			}
		case s.Status != run.Failed:
			w.t.Errorf("run %s made %+v, and says that the stack is %s", a.run, r, s.Status)
		case !slices.ContainsFunc(states[r.stack], holds):
			w.t.Errorf("run %s made %+v, and no state has it: %s", a.run, r, s.Error)
		}
	}
}

func (w *team) verifyDecisions() {
	trail := map[string]int{}
	for _, e := range w.Audit(w.t) {
		trail[strings.Join([]string{e.Action, e.Run, e.Stack, e.Digest}, " ")]++
	}
	for name, a := range w.approvals {
		entries := func(action string) int { return trail[strings.Join([]string{action, a.run, a.stack, a.digest}, " ")] }
		ran := slices.ContainsFunc(w.made(), func(r resource) bool { return r.plan == name })
		if ran && entries("apply") == 0 {
			w.t.Errorf("the audit trail lacks the apply of %+v", a)
		}
		if !ran && !a.acknowledged {
			continue
		}
		if entries("approve") == 0 {
			w.t.Errorf("the audit trail lacks the approval %+v", a)
		}
		if s := w.stackOf(a); s.Digest == a.digest && (s.Approval == nil || len(s.Approval.Decisions) != 1) {
			w.t.Errorf("the approval %+v is not the one decision of %+v", a, s)
		}
	}
}
