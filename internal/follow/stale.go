package follow

import (
	"context"
	"maps"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/run"
)

// ground is what deploys have made of a repository, read once for many previews.
type ground struct {
	*Follower
	repository string
	covered    string
	ledgers    map[string]run.Ledger
	deploys    map[string]deploy
}

type deploy struct {
	run.Run
	stacks []run.Stack
	// resting is true when it has ended, or waits for a person.
	resting bool
}

func (f *Follower) ground(ctx context.Context, repository string) (*ground, error) {
	deployed, err := f.DB.Repository(ctx, repository)
	return &ground{Follower: f, repository: repository, covered: deployed.Covered, deploys: map[string]deploy{}}, err
}

func (f *Follower) readDeploy(ctx context.Context, id string) (d deploy, err error) {
	if d.Run, err = f.DB.FindRun(ctx, id); err != nil || d.ID == "" {
		return d, err
	}
	if d.stacks, err = f.DB.Stacks(ctx, d.Run); err != nil {
		return d, err
	}
	progress, err := f.Control.Progress(ctx, d.Run, d.stacks)
	d.resting = progress.Status != run.Running
	return d, err
}

func (g *ground) deploy(ctx context.Context, id string) (d deploy, err error) {
	d, known := g.deploys[id]
	if !known {
		d, err = g.readDeploy(ctx, id)
		g.deploys[id] = d
	}
	return d, err
}

func (g *ground) readLedgers(ctx context.Context) error {
	if g.ledgers != nil {
		return nil
	}
	all, err := g.DB.Ledgers(ctx, g.repository)
	g.ledgers = map[string]run.Ledger{}
	for _, ledger := range all {
		g.ledgers[ledger.Name] = ledger
	}
	return err
}

// under reports whether code or state has moved under a record's preview. It
// also returns the record's Wanted, brought up to date.
func (g *ground) under(ctx context.Context, record Record) (map[string]string, bool, error) {
	if !record.followed() {
		return nil, false, nil
	}
	preview, err := g.DB.FindRun(ctx, record.Run)
	if err != nil || preview.CanceledBy != "" {
		return record.Wanted, false, err
	}
	if !preview.Selected() {
		// Its conflict, or whatever else stopped it, may be gone.
		return record.Wanted, preview.Status == run.RunFailed && g.covered != record.Covered, nil
	}
	if repository, _ := g.Access.Config.Repository(g.repository); repository.RequireUpToDate && g.branchMoved(record, preview) {
		return record.Wanted, true, nil
	}
	stacks, err := g.DB.Stacks(ctx, preview)
	if err == nil && len(stacks) > 0 {
		err = g.readLedgers(ctx)
	}
	if err != nil {
		return nil, false, err
	}
	wanted := map[string]string{}
	for _, s := range stacks {
		moved, err := g.codeMoved(ctx, record, preview, s.Name())
		if err == nil && !moved && preview.Status.Ended() {
			moved, err = g.stateMoved(ctx, preview, s)
		}
		if err != nil || moved {
			return record.Wanted, moved, err
		}
		if len(wanted) < maxWanted {
			wanted[s.Name()] = short(g.ledgers[s.Name()].Attempted)
		}
	}
	return wanted, false, nil
}

// maxWanted keeps a record small. Any deploy of a stack past it counts as a move.
const maxWanted = 1000

func short(fingerprint string) string { return fingerprint[max(0, len(fingerprint)-16):] }

func (g *ground) branchMoved(record Record, preview run.Run) bool {
	return g.covered != record.Covered && g.covered != preview.Base
}

func (g *ground) codeMoved(ctx context.Context, record Record, preview run.Run, name string) (bool, error) {
	ledger, exists := g.ledgers[name]
	if !exists {
		// Only a checkout can tell what a stack that the branch lacks reads from it.
		return g.branchMoved(record, preview), nil
	}
	if known, ok := record.Wanted[name]; ledger.Order <= preview.Seen || ok && known == short(ledger.Attempted) {
		return false, nil
	}
	// A deploy has taken the stack since, perhaps for the very commit that the preview is on.
	if ledger.Owner.Run == "" {
		return ledger.Last == nil || ledger.Last.Commit != preview.Base, nil
	}
	owner, err := g.deploy(ctx, ledger.Owner.Run)
	return owner.Commit != preview.Base, err
}

// stateMoved waits for a deploy to rest, so that its 200 applies redo a preview once.
func (g *ground) stateMoved(ctx context.Context, preview run.Run, s run.Stack) (bool, error) {
	planned, names := preview.Created, []string{s.Name()}
	if len(s.Jobs) > 0 {
		planned = s.Job().Queued
	}
	for _, upstream := range s.Source.Spec.After {
		if len(s.Jobs) == 0 || s.Basis.Outputs[upstream] != g.ledgers[upstream].Outputs {
			names = append(names, upstream)
		}
	}
	for _, name := range names {
		apply := g.ledgers[name].Apply
		if apply == nil {
			continue
		}
		d, err := g.deploy(ctx, apply.Run)
		if err != nil {
			return false, err
		}
		if d.resting && apply.Index < len(d.stacks) && d.stacks[apply.Index].Jobs[apply.Attempt-1].Ended.After(planned) {
			return true, nil
		}
	}
	return false, nil
}

// refresh finds the open pull requests that a deploy has moved something under.
func (f *Follower) refresh(ctx context.Context, repository deployment.Repository) error {
	numbers, err := f.openPulls(ctx, repository.Name)
	if err != nil {
		return err
	}
	g, err := f.ground(ctx, repository.Name)
	if err != nil {
		return err
	}
	for _, number := range numbers {
		subject := Subject{repository.Name, number}
		record, err := f.Record(ctx, subject)
		if err != nil {
			return err
		}
		wanted, stale, err := g.under(ctx, record)
		if err == nil && (stale || !maps.Equal(wanted, record.Wanted)) {
			err = f.hint(ctx, subject, hint{})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
