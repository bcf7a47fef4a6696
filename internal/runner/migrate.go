package runner

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/uuid"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

// migrate copies a state to the backend that the stack now has. It goes through the
// engine at both ends, so that each reads and writes with its own settings and keys.
func (r *runner) migrate(ctx context.Context, dir string, result *job.Result) error {
	state, err := r.formerState(ctx, dir)
	if err != nil {
		return fmt.Errorf("the other state could not be read, so nothing was changed. If the stack has it already, %s\n\n%w", r.dismissAdvice(), err)
	}
	result.Former = plan.MarkOf(state)
	if m := r.Work.Migration; m.Expected.Count > 0 && !result.Former.Follows(m.Expected) && (!m.Force || result.Former.Empty()) {
		return fmt.Errorf("the former backend has a state with %s, and not the one with %d that Stepform last saw there, so nothing was changed: put that one back",
			text.Plural(result.Former.Count, "resource"), m.Expected.Count)
	}
	return r.inSession(func(ctx context.Context, s *session) error {
		return s.runFlow(ctx, func(f *flowJob) error {
			err := inOrder(func() error { return f.beforeInit(ctx) }, func() error { return s.initBackend(ctx) })
			if errors.Is(err, errNoWorkspace) {
				err = s.createWorkspace(ctx)
			}
			if err != nil {
				return err
			}
			return receive(ctx, s, state)
		})
	})(ctx, dir, result)
}

func (j *claimedJob) dismissAdvice() string {
	return fmt.Sprintf("use the `stepform state dismiss %s` that the blocked run gives", text.ShellQuote(j.Work.Stack.Name))
}

// formerState returns, in clear, the state that is to be copied.
func (r *runner) formerState(ctx context.Context, dir string) (state []byte, err error) {
	m, former := r.Work.Migration, r.Work.Former
	if m.Empty {
		return fmt.Appendf(nil, `{"version": 4, "serial": 1, "lineage": %q, "resources": []}`, uuid.NewString()), nil
	} else if m.Stored {
		file, _, err := r.broker.Open(ctx, job.ObjectFormerState, "", dir)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		if state, err = io.ReadAll(file); err != nil || plan.MarkOf(state).Objects != "" {
			return plan.WithLineage(state, uuid.NewString()), err
		}
	}
	claimed, work := *r.claimedJob, *r.Work
	work.Stack, work.Commit, work.Tree, work.Hooks.BeforeInit = former.Stack, former.Commit, former.Tree, former.Stack.Flow.BeforeInit()
	claimed.Work, claimed.former = &work, true
	dir = filepath.Join(dir, "former")
	if err := os.Mkdir(dir, 0o700); err != nil {
		return nil, err
	}
	err = (&runner{&claimed}).inSession(func(ctx context.Context, s *session) error {
		return s.runFlow(ctx, func(f *flowJob) (err error) {
			state, err = pullFormer(ctx, f, state)
			return err
		})
	})(ctx, dir, &job.Result{})
	return state, err
}

// pullFormer reads the session's own state, unless the migration has a file for the engine to open.
func pullFormer(ctx context.Context, f *flowJob, stored []byte) (_ []byte, err error) {
	s, m := f.session, f.Work.Migration
	if m.File != "" {
		if stored, err = os.ReadFile(filepath.Join(cmp.Or(s.Work.WorkingCopy, s.tree.Name()), m.File)); err != nil {
			return nil, err
		}
	}
	if err := f.beforeInit(ctx); err != nil {
		return nil, err
	}
	if stored != nil {
		err = s.initOn(ctx, text.Decode(stored))
	} else if err = s.initBackend(ctx); errors.Is(err, errNoWorkspace) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return s.cli.PullState(ctx)
}

// receive makes state the session's, unless that would lose what it has.
func receive(ctx context.Context, s *session, state []byte) error {
	current, err := s.cli.PullState(ctx)
	if err != nil {
		return err
	}
	m, from, here := s.Work.Migration, plan.MarkOf(state), plan.MarkOf(current)
	// A state that no job has seen may have been migrated by hand long ago.
	unseen := !m.Stored && !m.Empty && m.File == "" && m.Expected.Objects == "" && !slices.Contains(m.Left, here.Objects)
	switch s.result.State.StateMark = here; {
	case bytes.Equal(state, current), len(state) == 0, unseen && !m.Force && !here.Empty() && (from.Empty() || here.Follows(from)):
		s.log.Say("there is nothing to copy: the stack's state has %s", text.Plural(here.Count, "resource"))
		return nil
	case !m.Force && !from.Replaces(here, m.Left):
		return fmt.Errorf("the stack already has a state with %s, which is no earlier copy of the other one with %d, so nothing was changed. Add --force to replace it. To keep it, %s",
			text.Plural(here.Count, "resource"), from.Count, s.dismissAdvice())
	case !here.Empty() && s.kept == nil:
		// Kept state has its history, and a backend may have none.
		if err := s.broker.Upload(ctx, job.ObjectErroredState, current); err != nil {
			return fmt.Errorf("saving the state that would be replaced: %w", err)
		}
		s.log.Say("`stepform state pull %s --errored %s` gives the state that this replaces", text.ShellQuote(s.Work.Stack.Name), s.Run)
	}
	file := filepath.Join(s.dir, "migrated.tfstate")
	if err := os.WriteFile(file, state, 0o600); err != nil {
		return err
	}
	if err := s.writing(ctx, func(ctx context.Context) error { return s.cli.PushState(ctx, file) }); err != nil {
		return s.explainApply(err)
	}
	if current, err = s.cli.PullState(ctx); err != nil {
		return err
	}
	if s.result.State.StateMark = plan.MarkOf(current); s.result.State.Objects != from.Objects {
		return errors.New("the backend does not give back the state that was written to it")
	}
	return nil
}
