package runner

import (
	"bytes"
	"context"
	"os"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/plan/plantext"
)

// runPlan runs the plan command. If that succeeds, its journal is finished once the plan has been read.
func (p *planJob) runPlan(ctx context.Context, options engine.PlanOptions) error {
	p.secrecy.facts.Remote = nil
	p.secrecy.readConfiguration()
	p.journal = p.secrecy.newJournal()
	options.Events = p.journal.take
	failure := runnerFiles{p.session}.planUnseen(func() error { return p.cli.Plan(ctx, options) })
	if p.journal.stop(); failure == nil {
		return nil
	}
	// Newer engines save as much as they had planned, which tells what their errors may quote.
	var partial []byte
	if _, err := os.Stat(options.Out); err == nil && ctx.Err() == nil {
		quiet := &engine.CLI{Binary: p.cli.Binary, Dir: p.cli.Dir, Env: p.env, VarFiles: p.cli.VarFiles, Constants: p.cli.Constants, Grace: p.grace, Log: silence{}}
		partial, _ = quiet.Show(ctx, options.Out)
	}
	// It also tells why, say, a resource with prevent_destroy would be replaced.
	if summary, err := p.follow(ctx, partial, true).Summary(p.secrets.Credentials()); err == nil && len(summary.Resources) > 0 {
		p.logDiff(summary)
	}
	p.journal.finish(failure)
	return failure
}

// follow learns the secrets of a plan, and gives it the marks that it lacks.
func (p *planJob) follow(ctx context.Context, document []byte, failed bool) *plan.Document {
	read := plan.Open(document)
	p.secrecy.learnRemote(ctx, read, p.journal.read, failed)
	p.secrecy.followPlan(read)
	p.journal.release()
	return read
}

func (p *planJob) logDiff(summary plan.Summary) {
	diff := bytes.NewBufferString("\n")
	_ = plantext.Write(diff, summary, false) // A buffer takes all.
	p.log.queue(diff.Bytes())
}

// logPlan writes the diff that an approver is shown. Where that has no values,
// the engine's own follows, unless it would show secrets that have lost their marks.
func (p *planJob) logPlan(ctx context.Context, summary plan.Summary) {
	p.logDiff(summary)
	if summary.Hidden == "" && !slices.ContainsFunc(summary.Unusual, func(why string) bool { return strings.Contains(why, "the engine's log") }) {
		return
	} else if len(p.result.SecretPaths)+len(p.secrecy.facts.Stored) > 0 {
		p.log.Say("the engine's own diff is withheld, because it would show secrets that the engine does not mark")
		return
	}
	p.log.Say("the engine's own diff follows")
	if own, err := p.cli.ShowText(ctx, p.inBundle(planFile)); err == nil {
		p.log.queue([]byte(p.secrecy.hide(own, anyText)))
	}
}
