package steps

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/state"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/variables"
)

// selectFrom decides a run's stacks. A deploy's commit also has the repository's
// record, so two deploys never select from the same ledgers.
func (p *Steps) selectFrom(ctx context.Context, tx records.Tx, checkout run.Job, findings job.Findings) error {
	r, err := tx.Run(ctx, checkout.Ref.Run)
	if err != nil {
		return err
	} else if r.Phase != run.CheckingOut {
		return run.ErrPhase
	} else if len(r.Checkouts) > checkout.Attempt {
		return &noSelection{again: true}
	}
	request, head := r.Request, findings.Catalog.Commit
	in := run.Inputs{
		Run: r, Automatic: !r.Local() && r.Actor == access.Itself.Name, Findings: findings, Now: p.DB.Now(), Trim: p.Access.TrimWriters,
		Clone:       run.Clone{Key: checkout.SourceKey(request.Kind, job.ObjectSource), Tree: findings.Tree},
		FormerClone: run.Clone{Key: checkout.SourceKey(request.Kind, job.ObjectFormerSource), Tree: findings.FormerTree},
	}
	if request.Kind == run.Deploy {
		if in.Repository, err = p.settledRepository(ctx, tx, request.Repository); err != nil {
			return err
		} else if in.Repository.Outdates(r, head) {
			// Only a fresh look proves that this deploy rolls nothing back.
			return &noSelection{reason: "the branch moved during every checkout: run again", again: checkout.Attempt < maxCheckouts}
		}
	}
	if !r.Local() && request.Kind != run.Preview && request.Commit != "" && request.Commit != head {
		return &noSelection{reason: fmt.Sprintf("a deployment applies only the head of its branch, which is %.12s, not %.12s", head, request.Commit)}
	}
	if err := p.gather(ctx, &in); err != nil {
		return err
	} else if request.Kind == run.Deploy && checkout.Attempt < maxCheckouts && in.StoppedSince(r.Looked) {
		return &noSelection{again: true}
	}
	selection, err := p.choose(ctx, in, checkout.Sources)
	if err != nil {
		return err
	}
	if request.Kind == run.Deploy {
		catalog := checkout.SourceKey(run.Deploy, "catalog.json")
		if err := store.WriteJSON(ctx, p.DB.Objects, catalog, run.CatalogOf(findings.Catalog)); err != nil {
			return err
		}
		in.Repository.Record(r, selection, catalog)
		tx.Put(records.RepositoryKey(request.Repository), in.Repository)
	}
	err = storeSelection(ctx, p.DB, &r, selection)
	describeRun(&r, in, selection.Warnings)
	r.Mentions = selection.Mentions
	tx.PutRun(r)
	return err
}

// settledRepository reads a repository's record once no selection is pending.
func (p *Steps) settledRepository(ctx context.Context, tx records.Tx, name string) (run.Repository, error) {
	repository, err := tx.Repository(ctx, name)
	if err != nil || repository.Pending == "" {
		return repository, err
	}
	_, err = p.FinishSelection(ctx, repository.Pending)
	return repository, cmp.Or(err, store.ErrConflict)
}

func storeSelection(ctx context.Context, db *records.DB, r *run.Run, selection run.Selection) error {
	key := fmt.Sprintf("runs/%s/selection-%s.json", r.ID, rand.Text()[:8])
	r.Importers = selection.Importers()
	r.ComparesPlans = len(r.Importers) > 0 || slices.ContainsFunc(selection.Stacks, func(s run.Stack) bool { return len(s.Suspicions) > 0 })
	return cmp.Or(r.Select(key, len(selection.Stacks)), store.WriteJSON(ctx, db.Objects, key, selection))
}

// describeRun puts on a run what people see of its commit.
func describeRun(r *run.Run, in run.Inputs, warnings []string) {
	for _, warning := range text.First(warnings, run.MaxWarnings) {
		r.Warnings = append(r.Warnings, text.Cut(warning, run.MaxWarning))
	}
	if more := len(warnings) - run.MaxWarnings; more > 0 {
		r.Warnings = append(r.Warnings, fmt.Sprintf("and %d more warnings", more))
	}
	found := in.Findings
	r.Commit, r.Subject, r.Base, r.Changes = found.Catalog.Commit, text.Cut(found.Subject, 500), found.Base, run.JoinChanges(in.Landed)
	r.Committer, r.Policies = text.Cut(found.Author, 200), found.Policies
	if pull := r.Origin.Pull; pull != nil {
		// The merge exists nowhere else, so people know the run by the pull request's head.
		r.Commit, r.Subject, r.Committer = pull.Head, text.Cut(pull.Title, 500), ""
		r.Writers = in.Trim(found.Writers.All)
	}
}

// choose gives the selection the deployment's rules, and refuses one that could not be carried out.
func (p *Steps) choose(ctx context.Context, in run.Inputs, hashes run.SourceHashes) (run.Selection, error) {
	r, repository := in.Run, in.Run.Request.Repository
	hashKey, err := p.DB.HashKey(ctx)
	if err != nil {
		return run.Selection{}, err
	}
	in.May = func(name string) bool { return p.Access.MayPlan(r, name) }
	if match := r.Request.Rule; match != "" {
		in.Only = func(name string) bool {
			rule, ok := p.Access.RuleFor(repository, name)
			return ok && rule.Match == match
		}
	}
	in.Values = func(spec stack.Stack, kind run.Kind) (run.Values, bool) {
		rule, ok := p.Access.RuleFor(repository, spec.Name)
		return variables.Of(hashKey, p.DB.RepositoryID(repository), spec, rule, kind, hashes), ok
	}
	in.ValuesAs = func(spec stack.Stack, name string) run.Values {
		rule, _ := p.Access.RuleFor(repository, spec.Name)
		spec.Name = name
		return variables.Of(hashKey, p.DB.RepositoryID(repository), spec, rule, run.Deploy, hashes)
	}
	in.Refuse = func(spec stack.Stack) string {
		if _, ok := p.Access.RuleFor(repository, spec.Name); !ok {
			return access.NoRule
		}
		return ""
	}
	var readErr error
	in.Knows = func(stateID string, other plan.StateHeader) bool {
		known, err := p.states().Knows(ctx, state.ID{Repository: repository, State: stateID}, other)
		readErr = cmp.Or(readErr, err)
		return known
	}
	in.HasErrored = func(home run.Home) bool {
		errored, err := p.states().ErroredMark(ctx, home)
		readErr = cmp.Or(readErr, err)
		return errored != nil
	}
	selection, refusal := run.Select(in)
	if readErr != nil {
		return selection, readErr
	} else if refusal != nil {
		return selection, &noSelection{reason: refusal.Error()}
	}
	p.Access.ConfineUpload(r, in.Ledgers, selection.Stacks)
	if name := cmp.Or(oversized(selection.Stacks), oversizedLedger(selection.Takeovers)); name != "" {
		return selection, &noSelection{reason: fmt.Sprintf("the settings and dependencies of %s are too large to record: shorten them, or exclude the stack", name)}
	}
	if !r.Local() || in.Repository.Order > 0 {
		return selection, nil
	}
	warnings, err := predecessors(ctx, p.DB, r.Request)
	selection.Warnings = append(warnings, selection.Warnings...)
	return selection, err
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

// predecessors warns a working copy that starts afresh where another one had
// runs, since its history may only have been rewritten.
func predecessors(ctx context.Context, db *records.DB, request run.Request) (warnings []string, err error) {
	locals, err := db.Locals(ctx)
	for _, local := range locals {
		if local.Name != request.Repository && slices.Contains(local.Dirs, request.Dir) {
			warnings = append(warnings, fmt.Sprintf(
				"an earlier repository at this path shares no commit with this one, which starts with empty state: `stepform state pull --repository %s STACK` gives the earlier one's",
				text.ShellQuote(local.Name)))
		}
	}
	return warnings, err
}

func (p *Steps) gather(ctx context.Context, in *run.Inputs) error {
	repository := in.Run.Request.Repository
	in.Ledgers, in.Unended, in.Previous = map[string]run.Ledger{}, map[run.Ref]bool{}, map[string]run.Stack{}
	ledgers, err := p.DB.Ledgers(ctx, repository)
	if err != nil {
		return err
	}
	for _, ledger := range ledgers {
		in.Ledgers[ledger.Name] = ledger
	}
	if err := p.gatherStates(ctx, in); err != nil {
		return err
	}
	if !in.Run.Request.Kind.LeavesSource() {
		return gatherPrevious(ctx, p.DB, in)
	}
	open, err := p.DB.OpenStacks(ctx, repository)
	for _, s := range open {
		in.Unended[s.Ref] = true
	}
	head, from := in.Findings.Catalog.Commit, in.Repository.Covered
	if err != nil || in.Run.Request.Kind != run.Deploy || in.Run.Local() || p.Landed == nil || in.Repository.Covers(head) {
		return err
	}
	if from == head {
		// The branch has come back here. Given no range, the forge still says who put it there.
		from = ""
	}
	if in.Landed, err = p.Landed(ctx, repository, from, head); err != nil {
		return fmt.Errorf("asking the forge who wrote %.12s: %w", head, err)
	}
	return nil
}

func gatherPrevious(ctx context.Context, db *records.DB, in *run.Inputs) error {
	previous, err := db.FindRun(ctx, in.Run.Origin.Previous)
	if err != nil {
		return err
	}
	stacks, err := db.Stacks(ctx, previous)
	for _, s := range stacks {
		in.Previous[s.Name()] = s
	}
	return err
}

// FinishSelection carries out a run's stored selection, if it has one, and returns
// the run. That is too much for one commit, so anyone may repeat any part of it.
func (p *Steps) FinishSelection(ctx context.Context, id string) (run.Run, error) {
	r, err := p.DB.Run(ctx, id)
	if err != nil || r.Phase != run.Selecting && r.Phase != run.Working {
		return r, err
	}
	selection, err := store.ReadJSON[run.Selection](ctx, p.DB.Objects, r.Selection)
	if err == nil && r.Phase == run.Selecting {
		r, err = p.writeSelection(ctx, r, selection)
	}
	if err != nil {
		return r, err
	}
	superseding := slices.DeleteFunc(selection.Takeovers, func(t run.Takeover) bool { return t.Previous.Run == "" })
	return r, store.Each(superseding, func(t run.Takeover) error { return p.Reconcile(ctx, t.Previous) })
}

// writeSelection puts the stacks first, because the ledgers point at them.
func (p *Steps) writeSelection(ctx context.Context, r run.Run, selection run.Selection) (run.Run, error) {
	id, name := r.ID, r.Request.Repository
	err := store.Each(selection.Stacks, func(s run.Stack) error {
		s.Repository = name // It may have been renamed since the selection was stored.
		return store.Ensure(ctx, p.DB.Records, records.StackKey(s.Ref), s)
	})
	if err != nil {
		return r, err
	}
	err = store.Each(selection.Takeovers, func(t run.Takeover) error {
		_, err := store.Upsert(ctx, p.DB.Records, records.LedgerKey(name, t.Name), func(l *run.Ledger) error {
			if !t.Apply(l, selection.Order) {
				return store.ErrKeep
			}
			return nil
		})
		return err
	})
	if err != nil {
		return r, err
	}
	err = p.DB.Transact(ctx, func(tx records.Tx) (err error) {
		if r, err = tx.Run(ctx, id); err != nil || r.StartStacks() != nil {
			return err
		}
		tx.PutRun(r)
		if p.Announce(tx, r); r.Request.Kind != run.Deploy {
			return nil
		}
		p.resumeFollower(tx, r)
		repository, err := tx.Repository(ctx, name)
		repository.Pending = ""
		tx.Put(records.RepositoryKey(name), repository)
		return err
	})
	return r, err
}
