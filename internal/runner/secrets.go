package runner

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"sync"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
)

// maskState hides the sensitive values in the stack's own state that have lost their
// mark, as they do in terraform_remote_state and terraform_data. It follows init.
//
// A state that is not at hand costs a command, so it is read only when it is
// known to have such values. maskState reports whether it was read.
func (s *session) maskState(ctx context.Context) (read bool, err error) {
	var own []byte
	if s.kept != nil {
		own = s.kept.stored
	}
	if _, unreadable := plan.StateOutputs(own); s.kept == nil || len(own) > 0 && unreadable != nil {
		if len(s.upstreamSecrets) == 0 && !s.manifest.HasData {
			return false, nil
		}
		if own, err = s.pullOnce(ctx); err != nil {
			return false, err
		}
	}
	for _, value := range plan.SensitiveInState(own, s.upstreamSecrets) {
		s.secrets.AddJSON(value)
	}
	return true, nil
}

// heldDiff keeps a plan's diff out of the log once the plan has named a
// terraform_data in the state, whose secrets must be masked first.
type heldDiff struct {
	mu      sync.Mutex
	hasData bool
	text    []byte
}

// take reports whether it has kept the line. Progress lines, which are neither
// blank nor indented, come before the diff and stream on.
func (h *heldDiff) take(line []byte) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.hasData = h.hasData || bytes.Contains(line, []byte("terraform_data.")) && bytes.Contains(line, []byte("[id="))
	if len(h.text) == 0 && (!h.hasData || len(line) > 0 && line[0] > ' ') {
		return false
	}
	h.text = append(h.text, line...)
	return true
}

// runPlan runs the plan command with the state's secrets masked.
func (p *planJob) runPlan(ctx context.Context, options engine.PlanOptions) error {
	plan := func() error {
		p.said.Reset()
		take := options.Divert
		options.Divert = func(line []byte) bool {
			p.said.Write(line)
			return take != nil && take(line)
		}
		return runnerFiles{p.session}.planUnseen(func() error { return p.cli.Plan(ctx, options) })
	}
	read, err := p.maskState(ctx)
	if err != nil {
		return err
	} else if read {
		return plan()
	}
	var held heldDiff
	options.Divert = held.take
	failure := plan()
	held.mu.Lock()
	p.manifest.HasData = held.hasData
	diff := held.text
	held.mu.Unlock()
	if !p.manifest.HasData || ctx.Err() != nil {
		return failure
	}
	if _, err := p.maskState(ctx); err != nil {
		p.log.Say("the plan is left out of this log, since its secrets could not be looked up")
		return cmp.Or(failure, err)
	}
	_, _ = p.log.Write(diff)
	return failure
}

// uploadUnmarked lets the review mask what only the job knows to be secret, should
// a policy quote it. It uploads nothing that the plan does not already hold in clear.
func (p *planJob) uploadUnmarked(ctx context.Context, document []byte) error {
	held := slices.DeleteFunc(p.secrets.Forms(), func(secret string) bool {
		quoted, _ := json.Marshal(secret)
		return !bytes.Contains(document, quoted[1:len(quoted)-1])
	})
	if len(held) == 0 {
		return nil
	}
	return p.broker.UploadJSON(ctx, job.ObjectUnmarked, held)
}
