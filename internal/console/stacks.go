package console

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/drift"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/state"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/view"
)

type stackPages struct{ *visit }

// knownStack is a stack as the pipeline remembers it.
type knownStack struct {
	Repository string
	Ledger     run.Ledger
	Standing   run.Standing
	Lock       *job.LockHolder
	Freeze     *run.Freeze
	Drift      drift.Record
	// Apply is the last apply to have begun, and Pending the deploy that has left the stack unapplied.
	Apply, Pending *run.Stack
}

// Applied is when the last apply began.
func (k knownStack) Applied() time.Time {
	if i := k.Ledger.Apply.Attempt - 1; i >= 0 && i < len(k.Apply.Jobs) {
		return k.Apply.Jobs[i].Queued
	}
	return time.Time{}
}

// repository returns the address's repository, or else the first that the actor sees.
func (v *visit) repository() (choice, string, error) {
	repositories := choose(v, "repository", "", v.repositories(deployment.Viewer)...)
	if repositories.Chosen == "" && len(repositories.Options) > 0 {
		repositories.Chosen = repositories.Options[0]
	}
	name, err := v.Control.ResolveRepository(v.ctx, v.actor, repositories.Chosen)
	return repositories, name, err
}

// knownStacks lists the stacks that the actor sees in that repository.
func (v stackPages) knownStacks() (choice, []knownStack, error) {
	repositories, repository, err := v.repository()
	if err != nil {
		return repositories, nil, err
	}
	ledgers, ledgersErr := v.DB.Ledgers(v.ctx, repository)
	heads, headsErr := state.Store{DB: v.DB}.Heads(v.ctx, repository)
	freezes, freezesErr := v.Control.Freezes(v.ctx, v.actor)
	standings, standingsErr := v.Control.Standings(v.ctx, repository, ledgers)
	locks := lo.Associate(heads, func(head state.Head) (string, *job.LockHolder) { return head.State, head.Holder() })
	records, driftErr := v.Control.Drift().RecordsOf(v.ctx, repository, ledgers)
	drifts := lo.KeyBy(records, func(d drift.Record) string { return d.Stack })
	var all []knownStack
	for _, l := range ledgers {
		k := knownStack{Repository: repository, Ledger: l, Standing: standings[l.Name], Lock: locks[l.StateID(l.Name)]}
		if k.Standing == "" || !v.Access.Sees(v.actor, repository, l.Name) {
			continue
		}
		k.Freeze, k.Drift = frozen(repository, l.Name, freezes), drifts[l.Name]
		all = append(all, k)
	}
	return repositories, all, errors.Join(ledgersErr, standingsErr, headsErr, freezesErr, driftErr)
}

// addRuns reads the records that a stack's ledger points to.
func (v stackPages) addRuns(k *knownStack) error {
	read := func(ref run.Ref, into **run.Stack) error {
		s, err := v.DB.Stack(v.ctx, ref)
		if errors.Is(err, store.ErrNotFound) {
			return nil
		}
		*into = &s
		return err
	}
	var err error
	if k.Ledger.Apply != nil {
		err = read(k.Ledger.Apply.Ref, &k.Apply)
	}
	if k.Ledger.Owner.Run != "" && (k.Standing == run.StandsUnapplied || k.Standing == run.StandsRemoved) {
		err = errors.Join(err, read(k.Ledger.Owner, &k.Pending))
	}
	return err
}

type stacksPage struct {
	Repository, Status choice
	Query              string
	MayRun             bool
	// Total counts the stacks before the search.
	Total int
	Rows  []knownStack
	Pager view.Pager
	// Graph is nil in the list.
	Graph *drawing
}

// search returns a page with the stacks that match, and all the stacks.
func (v stackPages) search() (stacksPage, []knownStack, error) {
	repositories, all, err := v.knownStacks()
	data := stacksPage{
		Repository: repositories, Query: v.param("q"), Total: len(all), MayRun: v.has(deployment.Planner, repositories.Chosen, ""),
		Status: choose(v.visit, "status", "All statuses", run.StandsUnapplied, run.StandsApplied, run.StandsUnverified, run.StandsRemoved),
	}
	data.Rows = slices.DeleteFunc(slices.Clone(all), func(k knownStack) bool {
		return !matches(data.Query, k.Ledger.Name) || data.Status.Chosen != "" && data.Status.Chosen != string(k.Standing)
	})
	return data, all, err
}

func (v stackPages) stacks() error {
	data, _, err := v.search()
	if err != nil {
		return err
	}
	data.Rows, data.Pager = view.Paged(v.r.URL, data.Rows, stacksInPage)
	if err := each(v.visit, data.Rows, v.addRuns); err != nil {
		return err
	}
	return v.show("stacks", view.Frame{Title: "Stacks"}, data)
}

func (v stackPages) graph() error {
	data, all, err := v.search()
	if err != nil {
		return err
	}
	data.Graph = new(draw(all, data.Rows))
	return v.show("stacks", view.Frame{Title: "Dependencies"}, data)
}

// draw shows the chosen stacks, with those directly before and after them.
func draw(all, chosen []knownStack) drawing {
	isChosen := lo.Associate(chosen, func(k knownStack) (string, bool) { return k.Ledger.Name, true })
	before := lo.Keyify(lo.FlatMap(chosen, func(k knownStack, _ int) []string { return k.Ledger.After }))
	var nodes []graphNode
	for _, k := range all {
		name := k.Ledger.Name
		if isChosen[name] || lo.HasKey(before, name) || slices.ContainsFunc(k.Ledger.After, func(upstream string) bool { return isChosen[upstream] }) {
			nodes = append(nodes, graphNode{
				Name: name, After: k.Ledger.After, URL: stackURL(k.Repository, name), Status: string(k.Standing),
				Marked: isChosen[name] && len(chosen) < len(all),
			})
		}
	}
	return drawGraph(nodes)
}

type stackPage struct {
	knownStack
	Graph           drawing
	MayRun, IsAdmin bool
	// Backend is the stack's own, if it last ran with one.
	Backend string
	// Checked is nil until the stack has had a drift check.
	Checked  *driftRow
	Versions []state.Version
	Pager    view.Pager
}

func (v stackPages) stack() error {
	_, all, err := v.knownStacks()
	if err != nil {
		return err
	}
	name := stack.CleanName(v.param("stack"))
	i := slices.IndexFunc(all, func(k knownStack) bool { return k.Ledger.Name == name })
	if i < 0 {
		return access.Refuse(access.NotFound, "you have no role on a stack %q, or no deploy has seen it yet", name)
	}
	k := all[i]
	if err := v.addRuns(&k); err != nil {
		return err
	}
	data := stackPage{knownStack: k, Graph: draw(all, all[i:i+1])}
	data.MayRun, data.IsAdmin = v.has(deployment.Planner, k.Repository, name), v.has(deployment.Admin, k.Repository, name)
	if k.Drift.Status() != drift.Unchecked {
		rows, err := driftPages(v).driftRows(k.Repository, []drift.Record{k.Drift})
		if err != nil {
			return err
		}
		data.Checked = &rows[0]
	}
	if last := k.Ledger.Last; last != nil && !last.Spec.State.Kept {
		data.Backend = last.Spec.State.Backend
	}
	if data.IsAdmin {
		state, err := v.Control.State(v.ctx, v.actor, k.Repository, name)
		if err == nil {
			_, data.Versions, err = state.History(v.ctx)
		}
		if err != nil {
			return err
		}
		data.Versions, data.Pager = view.Paged(v.r.URL, data.Versions, runsInPage)
	}
	return v.show("stack", view.Frame{Title: name}, data)
}

// unlock takes the lock's id, so that an old page cannot remove a newer lock.
func (v stackPages) unlock() error {
	repository, name, lock := v.param("repository"), v.param("stack"), strings.TrimSpace(v.param("lock"))
	state, err := v.Control.State(v.ctx, v.actor, repository, name)
	switch {
	case err != nil:
		return err
	case lock == "":
		return access.Refuse(access.Invalid, "an unlock needs the id of the lock")
	case v.param("backend") != "":
		return v.start(run.Request{Repository: repository, Kind: run.Unlock, Stacks: []string{name}, Lock: lock})
	}
	_, err = state.Unlock(v.ctx, lock)
	return v.then(stackURL(repository, name), err)
}
