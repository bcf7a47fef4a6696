package control

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

var errNoReason = access.Refuse(access.Invalid, "a waiver needs a reason")

// Waive lets the given plans, or all of a run's that are denied, go on to their
// approval in spite of the policies. That holds for those digests alone. For a
// stack that has failed, it waives the scripts that have yet to pass after its apply.
func (c *Control) Waive(ctx context.Context, actor access.Actor, id string, plans []run.PlanRef, reason string) error {
	if reason = strings.TrimSpace(reason); reason == "" {
		return errNoReason
	}
	r, stacks, err := c.openPlans(ctx, actor, id, plans, reason)
	failed := slices.DeleteFunc(slices.Clone(stacks), func(s run.Stack) bool { return s.Kind != run.Deploy || !s.Status.Stopped() })
	switch {
	case err != nil:
		return err
	case r.Origin.Pull != nil:
		return c.waivePreview(ctx, actor, r, stacks, plans, reason)
	case len(failed) > 0 && (len(failed) == len(plans) || len(plans) == 0 && !slices.ContainsFunc(stacks, run.Stack.AwaitsWaiver)):
		return c.waiveScripts(ctx, actor, failed, reason)
	}
	return c.decideAll(ctx, actor, r, stacks, plans, approval.Decision{Approve: true, Waiver: true, Comment: reason})
}

func (c *Control) waiveScripts(ctx context.Context, actor access.Actor, stacks []run.Stack, reason string) error {
	refusal := access.Refuse(access.Conflict, "%s ended as %s, and has no denial or failed script to waive", stacks[0].Name(), stacks[0].Status)
	for _, s := range stacks {
		err := c.DB.Transact(ctx, func(tx records.Tx) error {
			ledger, stage, err := scriptsGate(ctx, c.Access, tx.Reader, s)
			if err != nil || stage == nil {
				return err
			}
			tx.After(func() { refusal = nil })
			return waiveIn(tx, c.Access, actor, s, ledger, *stage, reason)
		})
		if err != nil {
			return err
		}
	}
	return refusal
}

// scriptsGate says who may waive the failed scripts of a stack: whoever could approve the apply that they
// followed or, if its rule names teams for waivers, those. The stage is nil if there is nothing to waive.
func scriptsGate(ctx context.Context, rules *access.Authorizer, from records.Reader, s run.Stack) (run.Ledger, *approval.Stage, error) {
	ledger, err := from.Ledger(ctx, s.Repository, s.Name())
	if err != nil || !ledger.FailedScripts.Pending() {
		return ledger, nil, err
	}
	applied, err := from.Stack(ctx, ledger.FailedScripts.Ref)
	if err != nil || !applied.Status.Ended() {
		return ledger, nil, err
	}
	stage := cmp.Or(applied.Gate, s.Gate, &approval.Gate{}).Stage
	if rule, _ := rules.RuleFor(s.Repository, s.Name()); rules.Deploys(s.Repository) && len(rules.Config.WaiversFor(rule)) > 0 {
		stage.Teams = rules.Config.WaiversFor(rule)
	}
	stage.Waiver = true
	return ledger, &stage, nil
}

func waiveIn(tx records.Tx, rules *access.Authorizer, actor access.Actor, s run.Stack, ledger run.Ledger, stage approval.Stage, reason string) error {
	ledger.FailedScripts.WaivedBy = actor.Name
	tx.Put(records.LedgerKey(s.Repository, s.Name()), ledger)
	tx.Audit(actor, audit.About(s, "waive", "the scripts after the apply in run "+ledger.FailedScripts.Run+": "+reason))
	return rules.Entitled(actor, s, stage, true)
}

// waivePreview waives denials in a pull request's preview, so that its check can
// pass. It lets nothing be applied: the deploy has a plan and a waiver of its own.
func (c *Control) waivePreview(ctx context.Context, actor access.Actor, r run.Run, stacks []run.Stack, plans []run.PlanRef, reason string) error {
	var chosen []run.Ref
	refusal := access.Refuse(access.Conflict, "run %s has no denial that waits for a waiver", r.ID)
	for i, s := range stacks {
		if len(plans) == 0 && (!s.Denied() || s.Gate.Waived() != nil) {
			continue
		}
		switch _, err := c.PreviewGate(actor, r, s); {
		case err != nil && len(plans) == 0:
			refusal = err
		case err != nil:
			return err
		case len(plans) > 0 && cmp.Or(plans[i].Digest, s.Plan.Digest) != s.Plan.Digest:
			return access.Refuse(access.Conflict, "that digest is of another plan than the preview of %s", s.Name())
		case !slices.Contains(chosen, s.Ref):
			chosen = append(chosen, s.Ref)
		}
	}
	if len(chosen) == 0 {
		return refusal
	}
	return store.Each(chosen, func(ref run.Ref) error {
		_, err := c.Steps.ChangeStack(ctx, ref, func(_ records.Tx, s *run.Stack) (err error) {
			if s.Gate, err = c.PreviewGate(actor, r, *s); err != nil {
				return err
			}
			d := c.decision(actor, *s, true)
			d.Waiver, d.Comment = true, reason
			s.Gate = s.Gate.With(d)
			return nil
		})
		return err
	})
}

// PreviewGate returns the gate at which the actor can waive a denial in a pull
// request's preview, or a Refusal that says why there is none.
func (c *Control) PreviewGate(actor access.Actor, r run.Run, s run.Stack) (*approval.Gate, error) {
	rule, _ := c.Access.RuleFor(r.Request.Repository, s.Name())
	switch {
	case r.Origin.Pull == nil || !s.Denied():
		return nil, access.Refuse(access.Conflict, "no policy holds up %s, so there is nothing to waive", s.Name())
	case s.Policy.Error != "":
		return nil, access.Refuse(access.Conflict, "the policies could not be checked on %s, and nobody can waive that", s.Name())
	case s.Gate.Waived() != nil:
		return nil, access.Refuse(access.Conflict, "%s has already waived the denial of %s", s.Gate.Waived().Actor, s.Name())
	case len(c.Access.Config.WaiversFor(rule)) == 0:
		return nil, access.Refuse(access.Forbidden, "a denial of %s is final, since its rule in deployment.yaml has no waivers", s.Name())
	}
	s.Gate = &approval.Gate{Stage: approval.Stage{Waiver: true, Teams: c.Access.Config.WaiversFor(rule), Needed: 1}, Opened: c.DB.Now(), Expires: c.DB.Now()}
	if !rule.Approval.AllowSelf {
		s.Gate.Authors = append(c.Access.Barred(r.Writers), c.Access.Person(r.Origin.Pull.Author).Email)
	}
	return s.Gate, c.Access.Entitled(actor, s, s.Gate.Stage, true)
}
