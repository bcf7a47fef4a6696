package drift

import (
	"context"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// Records has one record for each stack that a repository has now, by name.
func (t Tracker) Records(ctx context.Context, repository string) ([]Record, error) {
	ledgers, err := t.DB.Ledgers(ctx, repository)
	if err != nil {
		return nil, err
	}
	return t.RecordsOf(ctx, repository, ledgers)
}

// RecordsOf is Records for a caller that has read the ledgers.
func (t Tracker) RecordsOf(ctx context.Context, repository string, ledgers []run.Ledger) ([]Record, error) {
	stored, err := store.List[Record](ctx, t.DB.Records, records.All(records.DriftKey(repository, "")))
	if err != nil {
		return nil, err
	}
	byName := map[string]Record{}
	for _, d := range stored {
		byName[d.Stack] = d
	}
	var all []Record
	for _, l := range ledgers {
		d := byName[l.Name]
		// A check can miss a stack before a deploy does. Run ids sort by time.
		gone := d.Check.Run == "" && d.Gone.After(d.Deployed) && l.Owner.Run < run.NewID(d.Gone)
		if d.Stack = l.Name; l.Attempted != "" && l.Attempted != run.Gone && !gone {
			all = append(all, d)
		}
		delete(byName, l.Name)
	}
	// A check can meet a stack before any deploy has.
	for _, d := range byName {
		if d.Check.Run != "" {
			all = append(all, d)
		}
	}
	slices.SortFunc(all, func(a, b Record) int { return strings.Compare(a.Stack, b.Stack) })
	return all, nil
}

// Visible is Records, kept to the stacks that the actor sees.
func (t Tracker) Visible(ctx context.Context, actor access.Actor, repository string) ([]Record, error) {
	all, err := t.Records(ctx, repository)
	return slices.DeleteFunc(all, func(d Record) bool { return !t.Access.Sees(actor, repository, d.Stack) }), err
}

// Deploying maps each stack that an open deploy has yet to finish to that run.
func (t Tracker) Deploying(ctx context.Context, repository string) (map[string]string, error) {
	open, err := t.DB.Unended(ctx, repository, run.Deploy)
	runs := map[string]string{}
	for _, r := range open {
		stacks, err := t.DB.Stacks(ctx, r)
		if err != nil {
			return nil, err
		}
		for _, s := range stacks {
			if !s.Status.Ended() {
				runs[s.Name()] = r.ID
			}
		}
		if !r.Selected() {
			for _, name := range r.Request.Stacks {
				runs[name] = r.ID
			}
		}
	}
	return runs, err
}
