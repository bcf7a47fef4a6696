package console

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/drift"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/state"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/view"
)

type stackPages struct{ *visit }

type knownStack struct {
	control.KnownStack
	// Apply is the last apply to have begun.
	Apply *run.Stack
}

// Applied is when the last apply began.
func (k knownStack) Applied() time.Time {
	if i := k.Ledger.Apply.Attempt - 1; i >= 0 && i < len(k.Apply.Jobs) {
		return k.Apply.Jobs[i].Queued
	}
	return time.Time{}
}

// Why says what its pending deploy waits for, or why that ended.
func (k knownStack) Why() string { return view.Why(k.Pending.Stack, k.Pending.Behind) }

// Held says why it cannot be deployed, unless its pending deploy says so.
func (k knownStack) Held() string {
	if k.Pending != nil && k.Pending.Stack.Status == run.Blocked {
		return ""
	}
	return k.Ledger.Held
}

// knownStacks lists the stacks that the actor sees in the address's repository.
func (v stackPages) knownStacks() (choice, []knownStack, error) {
	repositories, err := chooseRepository(v.visit, deployment.Viewer)
	if err != nil || repositories.Chosen == "" {
		return repositories, nil, err
	}
	ledgers, err := v.DB.Ledgers(v.ctx, repositories.Chosen)
	if err != nil {
		return repositories, nil, err
	}
	all, err := control.As(v.Control, v.actor).Stacks(v.ctx, repositories.Chosen, ledgers)
	return repositories, lo.Map(all, func(k control.KnownStack, _ int) knownStack { return knownStack{KnownStack: k} }), err
}

func (v stackPages) addApply(k *knownStack) error {
	if k.Ledger.Apply == nil {
		return nil
	}
	s, err := v.DB.Stack(v.ctx, k.Ledger.Apply.Ref)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	scope, scopeErr := control.As(v.Control, v.actor).Scope(v.ctx, k.Repository)
	k.Apply = new(scope.Stack(s))
	return cmp.Or(err, scopeErr)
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
		Repository: repositories, Query: v.param("q"), Total: len(all), MayRun: mayRun(v.visit, repositories.Chosen),
		Status: choose(v.visit, "status", "All statuses", control.Labels...),
	}
	data.Rows = slices.DeleteFunc(slices.Clone(all), func(k knownStack) bool {
		return !matches(data.Query, k.Ledger.Name) || !k.Has(data.Status.Chosen)
	})
	return data, all, cmp.Or(err, data.Status.check())
}

func (v stackPages) stacks() error {
	data, _, err := v.search()
	if err != nil {
		return err
	}
	data.Rows, data.Pager = view.Paged(v.r.URL, data.Rows, stacksInPage)
	if err := each(v.visit, data.Rows, v.addApply); err != nil {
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
				Name: name, After: k.Ledger.After, URL: stackURL(k.Repository, name), Status: string(k.Status()),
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
	// TypedLock is the id in an unlock that did not go through.
	TypedLock string
	// Checked is nil until the stack has had a drift check.
	Checked  *driftRow
	Versions []state.Version
	Pager    view.Pager
}

func (v stackPages) stack() error {
	repositories, all, err := v.knownStacks()
	if err != nil {
		return err
	}
	name := stack.CleanName(v.param("stack"))
	i := slices.IndexFunc(all, func(k knownStack) bool { return k.Ledger.Name == name })
	if i < 0 {
		return access.Refuse(access.NotFound, "%s has no stack %q that you have a role on, and that a deploy has seen", repositories.Chosen, name)
	}
	k := all[i]
	if err := v.addApply(&k); err != nil {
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
	data.TypedLock = v.typed("/stacks/unlock").Get("lock")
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
