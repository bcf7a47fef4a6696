package pipeline

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/store/kept"
	"github.com/stepform/stepform/internal/text"
)

// maxWarnings keeps a run's record small.
const maxWarnings = 50

// storeSelection decides the run's stacks, or says why there can be none.
func (p *Pipeline) storeSelection(ctx context.Context, r *run.Run, checkout run.Job, findings job.Findings, place line) (string, error) {
	in := run.Inputs{
		Run: *r, Order: place.Order + 1, Connected: place.Covered != "", Findings: findings, Now: p.Now(),
		Clone:       run.Clone{Key: checkout.SourceKey(r.Request.Kind, job.ObjectSource), Tree: findings.Tree},
		FormerClone: run.Clone{Key: checkout.SourceKey(r.Request.Kind, job.ObjectFormerSource), Tree: findings.FormerTree},
	}
	if err := p.gather(ctx, &in); err != nil {
		return "", err
	}
	if head := findings.Catalog.Commit; r.Request.Kind == run.Deploy && !r.Local() && p.Landed != nil && (place.Covered != head || place.Strayed) {
		from := place.Covered
		if from == head {
			// The branch has come back here. Given no range, the forge still says who put it there.
			from = ""
		}
		var err error
		if in.Landed, err = p.Landed(ctx, r.Request.Repository, from, head); err != nil {
			return "", fmt.Errorf("asking the forge who wrote %.12s: %w", head, err)
		}
	}
	if starter := (Actor{Name: r.Actor, Teams: r.Teams}); r.Teams != nil {
		in.May = func(name string) bool {
			return p.Role(starter, in.Run.Request.Repository, name).Includes(deployment.Planner)
		}
	}
	if match := r.Request.Rule; match != "" {
		in.Only = func(name string) bool {
			rule, ok := p.RuleFor(*r, name)
			return ok && rule.Match == match
		}
	}
	hashKey, err := p.HashKey(ctx)
	if err != nil {
		return "", err
	}
	in.Given = func(spec stack.Stack, kind run.Kind) (run.Given, bool) {
		rule, ok := p.RuleFor(*r, spec.Name)
		return hashKey.given(r.Request.Repository, spec, rule, kind, checkout.Sight), ok
	}
	var readErr error
	in.Refuse = func(spec stack.Stack, stateID string) string {
		if _, ok := p.RuleFor(*r, spec.Name); !ok {
			return noRule
		}
		advice, err := p.strayAdvice(ctx, kept.ID{Repository: r.Request.Repository, State: stateID}, spec.Name, findings.Strays)
		if err != nil {
			readErr = err
		}
		return advice
	}
	selection, refusal := run.Select(in)
	if readErr != nil {
		return "", readErr
	} else if refusal != nil {
		return refusal.Error(), nil
	}
	p.confineUpload(*r, in.Ledgers, selection.Stacks)
	if name := cmp.Or(oversized(selection.Stacks), oversizedLedger(selection.Takeovers)); name != "" {
		return fmt.Sprintf("the settings and dependencies of %s are too large to record: shorten them, or exclude the stack", name), nil
	}
	if r.Local() && place.Order == 0 {
		warnings, err := p.predecessors(ctx, r.Request)
		if err != nil {
			return "", err
		}
		selection.Warnings = append(warnings, selection.Warnings...)
	}
	raw, err := json.Marshal(selection)
	if err != nil {
		return "", err
	}
	key := fmt.Sprintf("runs/%s/selection-%s.json", r.ID, rand.Text()[:8])
	if err := p.Objects.Put(ctx, key, raw); err != nil {
		return "", err
	}
	warnings := selection.Warnings
	for i, warning := range warnings {
		warnings[i] = text.Cut(warning, 1000)
	}
	if more := len(warnings) - maxWarnings; more > 0 {
		warnings = append(warnings[:maxWarnings], fmt.Sprintf("and %d more warnings", more))
	}
	*r, err = p.updateRun(ctx, r.ID, func(r *run.Run) error {
		if r.Selection != "" || r.Abandoned != "" || r.Status.Ended() {
			return store.ErrKeep
		}
		r.Selection, r.Stacks, r.Warnings = key, len(selection.Stacks), warnings
		r.Commit, r.Subject, r.Base, r.Changes = selection.Commit, text.Cut(findings.Subject, 500), findings.Base, run.JoinChanges(in.Landed)
		r.Committer, r.Policies = text.Cut(findings.Author, 200), findings.Policies
		if pull := r.Origin.Pull; pull != nil {
			// The merge exists nowhere else, so people know the run by the pull request's head.
			r.Commit, r.Subject, r.Committer = pull.Head, text.Cut(pull.Title, 500), ""
		}
		return nil
	})
	return "", err
}

// oversized cuts long messages, and names a stack whose records still could
// not be written. A stored selection must be possible to carry out.
func oversized(stacks []run.Stack) string {
	for i := range stacks {
		s := &stacks[i]
		s.Detail, s.Source.Spec.Error, s.Source.Spec.Held = text.Cut(s.Detail, job.MaxError), text.Cut(s.Source.Spec.Error, 500), text.Cut(s.Source.Spec.Held, 500)
		// A ledger holds the source twice, and both records grow as the run goes on.
		if raw, _ := json.Marshal(s); len(raw) > store.MaxRecord/4 {
			return s.Name()
		}
	}
	return ""
}

func oversizedLedger(takeovers []run.Takeover) string {
	for i := range takeovers {
		takeovers[i].Held = text.Cut(takeovers[i].Held, 500)
		if raw, _ := json.Marshal(takeovers[i]); len(raw) > store.MaxRecord/2 {
			return takeovers[i].Name
		}
	}
	return ""
}

func (p *Pipeline) gather(ctx context.Context, in *run.Inputs) error {
	repository := in.Run.Request.Repository
	in.Ledgers, in.Lineages, in.Unended = map[string]run.Ledger{}, map[string]string{}, map[run.Ref]bool{}
	in.Versions, in.Previous = map[string]int{}, map[string]run.Stack{}
	ledgers, err := p.Ledgers(ctx, repository)
	if err != nil {
		return err
	}
	for _, ledger := range ledgers {
		in.Ledgers[ledger.Name] = ledger
	}
	heads, err := p.Kept().Heads(ctx, repository)
	if err != nil {
		return err
	}
	for _, head := range heads {
		if head.Current.Number > 0 {
			in.Lineages[head.State], in.Versions[head.State] = head.Current.Lineage, head.Current.Number
		}
	}
	if in.Run.Request.Kind != run.Deploy {
		return p.gatherPrevious(ctx, in)
	}
	open, err := p.Runs(ctx, Filter{Repository: repository, Open: true})
	if err != nil {
		return err
	}
	for _, other := range open {
		if other.Request.Kind != run.Deploy {
			continue
		}
		stacks, err := p.Stacks(ctx, other)
		if err != nil {
			return err
		}
		for _, s := range stacks {
			in.Unended[s.Ref] = !s.Status.Ended()
		}
	}
	return nil
}

func (p *Pipeline) gatherPrevious(ctx context.Context, in *run.Inputs) error {
	if in.Run.Origin.Previous == "" {
		return nil
	}
	previous, err := store.GetOrZero[run.Run](ctx, p.Records, runKey(in.Run.Origin.Previous))
	if err != nil {
		return err
	}
	stacks, err := p.Stacks(ctx, previous)
	for _, s := range stacks {
		in.Previous[s.Name()] = s
	}
	return err
}

// strayAdvice stops a stack whose working copy has a state that was never
// pushed: planning without it would create every resource a second time.
func (p *Pipeline) strayAdvice(ctx context.Context, id kept.ID, name string, strays []job.Stray) (string, error) {
	for _, stray := range strays {
		if stray.Stack != name {
			continue
		}
		_, versions, err := p.Kept().History(ctx, id)
		if err != nil {
			return "", err
		}
		if !slices.ContainsFunc(versions, func(v kept.Version) bool { return v.Lineage == stray.Lineage && v.Serial == stray.Serial }) {
			return fmt.Sprintf("%s is a state that Stepform does not know: hand it over with `stepform state push %s %s`, or move it away",
				stray.Path, text.ShellQuote(name), text.ShellQuote(stray.Path)), nil
		}
	}
	return "", nil
}

// writeSelection carries out a stored selection. Stack records come first,
// because the ledgers point at them.
func (p *Pipeline) writeSelection(ctx context.Context, r run.Run) error {
	selection, err := store.ReadJSON[run.Selection](ctx, p.Objects, r.Selection)
	if err != nil {
		return err
	}
	if !r.Selected {
		if err := each(selection.Stacks, func(s run.Stack) error { return store.Ensure(ctx, p.Records, stackKey(s.Ref), s) }); err != nil {
			return err
		}
		if err := each(selection.Takeovers, func(t run.Takeover) error { return p.takeOver(ctx, r, t, selection.Order) }); err != nil {
			return err
		}
		if _, err := p.updateRun(ctx, r.ID, func(r *run.Run) error { r.Selected = true; return nil }); err != nil {
			return err
		}
	}
	if err := errors.Join(p.leaveLine(ctx, r, &selection), p.announce(ctx, r)); err != nil {
		return err
	}
	return each(selection.Takeovers, func(t run.Takeover) error {
		if t.Previous.Run == "" {
			return nil
		}
		return p.poke(ctx, t.Previous)
	})
}

func (p *Pipeline) takeOver(ctx context.Context, r run.Run, t run.Takeover, order int64) error {
	_, err := store.Upsert(ctx, p.Records, ledgerKey(r.Request.Repository, t.Name), func(l *run.Ledger) error {
		if !t.Apply(l, order) {
			return store.ErrKeep
		}
		return nil
	})
	return err
}

// each works on a few items at a time, since every one is a round trip on AWS.
func each[T any](items []T, do func(T) error) error {
	var group errgroup.Group
	group.SetLimit(8)
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}
