package runner

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
)

// addStateChanges adds to a summary what an apply would write to the state and
// the engine does not list, and returns the plan's Bindings. None of that is drift.
func (p *planJob) addStateChanges(ctx context.Context, document []byte, summary *plan.Summary) (bindings string, err error) {
	if p.Kind == job.Drift || p.Work.Destroy {
		return "", nil
	}
	if p.backend == nil {
		if bindings, err = plan.Bindings(document); err != nil {
			return "", err
		}
	}
	// Any apply writes these, so they matter only where there would be none.
	if !summary.Changes {
		before, after, err := p.states(ctx, document, bindings != "" && bindings == p.Work.Bindings)
		if err != nil {
			return "", err
		}
		summary.RecordState(before, after)
	}
	return bindings, p.addEncryptionChange(ctx, summary)
}

// states returns the state as it is stored, and as an apply of no changes would
// leave it. With bound set, the saved plan tells enough of the first.
func (p *planJob) states(ctx context.Context, document []byte, bound bool) (before, after plan.State, err error) {
	saved, err := os.ReadFile(p.inBundle(planFile))
	if err != nil {
		return before, after, err
	}
	before, after, err = plan.SavedStates(saved)
	enough := before.Empty() || bound && !after.HasProviderKeys()
	if errors.Is(err, plan.ErrEncrypted) {
		enough = false
		after, err = plan.PlannedState(document)
	}
	if err != nil {
		return before, after, err
	}
	if p.backend != nil {
		if stored, err := plan.ReadState(p.backend.State()); !errors.Is(err, plan.ErrEncrypted) {
			return stored, after, err
		}
	}
	if enough {
		return before, after, nil
	}
	stored, err := p.cli.PullState(ctx)
	if err == nil {
		before, err = plan.ReadState(stored)
	}
	return before, after, err
}

// addEncryptionChange asks OpenTofu whether it needs a fallback to read the
// state. Exactly then does an apply write the state anew.
func (p *planJob) addEncryptionChange(ctx context.Context, summary *plan.Summary) error {
	if p.cli.Name != engine.OpenTofu {
		return nil
	}
	e := readEncryption(p.stackDir, p.env[job.Encryption])
	if !e.fallback {
		return nil
	} else if e.method == "" {
		return errors.New("the state's encryption has a fallback, and its method is computed: name one, as in method = method.aes_gcm.new")
	}
	settings, err := e.withoutFallback(p.env[job.Encryption])
	if err != nil {
		return err
	}
	p.log.Say("reading the state without its encryption's fallback, which fails if it must be written anew")
	if _, err := p.cli.PullStateWith(ctx, map[string]string{job.Encryption: settings}); engine.Diagnostics(err) == "" {
		return err
	}
	// The fallback is the cause only if the state can be read with it.
	if _, err := p.cli.PullState(ctx); err != nil {
		return fmt.Errorf("checking the state's encryption: %w", err)
	}
	summary.RecordEncryption(e.method)
	return nil
}
