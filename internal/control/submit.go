package control

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"unicode"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/store"
)

// maxLocalJobs keeps a pool's leases within one record.
const maxLocalJobs = 1000

const maxAddresses = 100

// Submit starts a run.
func (c *Control) Submit(ctx context.Context, actor access.Actor, request run.Request, origin run.Origin) (r run.Run, err error) {
	err = c.DB.Transact(ctx, func(tx records.Tx) (err error) {
		r, err = c.SubmitIn(ctx, tx, actor, request, origin)
		return err
	})
	return r, err
}

// SubmitIn is Submit for a caller whose own record must name the run.
func (c *Control) SubmitIn(ctx context.Context, tx records.Tx, actor access.Actor, request run.Request, origin run.Origin) (run.Run, error) {
	if r, err := c.form.started(ctx, c.DB, tx); err != nil || r.ID != "" {
		return r, err
	}
	if err := c.checkRequest(ctx, actor, &request); err != nil {
		return run.Run{}, err
	}
	if err := c.Permit(ctx, actor, request, origin); err != nil {
		return run.Run{}, err
	}
	if err := c.permitUpload(ctx, actor, request, origin); err != nil {
		return run.Run{}, err
	}
	r := run.New(c.DB.Now(), actor.Name, request, origin)
	if !actor.Admin {
		r.Teams = append([]string{}, actor.Teams...)
	}
	if raw, err := json.Marshal(r); err != nil || len(raw) > store.MaxRecord/2 {
		return r, cmp.Or(err, access.Refuse(access.Invalid, "the request names too many stacks: select them with --base or --all"))
	}
	if c.form != nil {
		tx.Put(c.form.key, started{Once: c.form.once, Run: r.ID})
	}
	tx.Audit(actor, audit.Submitted(r))
	c.open(ctx, tx, r)
	return r, nil
}

// SubmitTags starts a run that publishes tags, and returns its id.
func (c *Control) SubmitTags(ctx context.Context, tx records.Tx, repository string, tags []job.Tag) string {
	r := run.New(c.DB.Now(), access.Itself.Name, run.Request{Kind: run.Publish, Repository: repository}, run.Origin{Tags: tags})
	// Anyone with a role in the repository sees the run, so it names no module.
	r.Subject = "Publish modules from tags"
	c.open(ctx, tx, r)
	return r.ID
}

func (c *Control) open(ctx context.Context, tx records.Tx, r run.Run) {
	tx.PutRun(r)
	tx.Put(records.OpenKey(r.ID), r.ID)
	c.Steps.Announce(tx, r)
	tx.After(func() {
		// The run exists and will start, so an error would invite a second one.
		if err := c.Steps.Execute(ctx, r.ID); err != nil {
			c.DB.Logger().Error("the run is left for the sweep to start", "run", r.ID, "error", err)
		}
	})
}

// checkRequest also fills in what the request leaves out.
func (c *Control) checkRequest(ctx context.Context, actor access.Actor, r *run.Request) (err error) {
	// A held repository's run fails at its checkout, and so shows why.
	if r.Repository, err = c.findRepository(ctx, actor, r.Repository); err != nil {
		return err
	}
	if err := c.Access.RequireStacks(r.Repository); err != nil {
		return err
	}
	r.Kind = cmp.Or(r.Kind, run.Deploy)
	switch {
	case r.Select != "":
	case len(r.Stacks) > 0:
		r.Select = run.Named
	case r.Base != "":
		r.Select = run.SinceBase
	case r.Kind == run.Drift:
		r.Select = run.All
	default:
		r.Select = run.Unapplied
	}
	r.Stacks = slices.Clone(r.Stacks)
	for i, name := range r.Stacks {
		if strings.TrimSpace(name) == "" {
			return access.Refuse(access.Invalid, "a stack's name is empty: the repository's root is \".\"")
		}
		r.Stacks[i] = stack.CleanName(name)
	}
	switch local := !c.Access.Deploys(r.Repository); {
	case !slices.Contains(run.Kinds, r.Kind):
		return access.Refuse(access.Invalid, "unknown kind %q: use deploy, preview, drift, unlock or migrate", r.Kind)
	case !slices.Contains([]run.Mode{run.Unapplied, run.Changed, run.All, run.Named, run.SinceBase}, r.Select):
		return access.Refuse(access.Invalid, "unknown selection %q: use unapplied, changed, all, stacks or base", r.Select)
	case (r.Select == run.Named) != (len(r.Stacks) > 0) || (r.Select == run.SinceBase) != (r.Base != ""):
		return access.Refuse(access.Invalid, "select stacks in one way: by name, by a base, or all")
	case r.Destroy && (r.Kind == run.Drift || r.Select != run.Named && r.Select != run.All):
		return access.Refuse(access.Invalid, "a destroy needs its stacks named with --stack, or --all")
	case len(r.Targets)+len(r.Replace) > 0 && (len(r.Stacks) != 1 || r.Dependants || r.Kind != run.Deploy && r.Kind != run.Preview):
		return access.Refuse(access.Invalid, "--target and --replace need exactly one --stack")
	case len(r.Replace) > 0 && r.Destroy:
		return access.Refuse(access.Invalid, "a destroy cannot replace anything")
	case len(r.Targets)+len(r.Replace) > maxAddresses || slices.ContainsFunc(slices.Concat(r.Targets, r.Replace), notAWord):
		return access.Refuse(access.Invalid, "--target and --replace take up to %d addresses such as aws_instance.web", maxAddresses)
	case (r.Kind == run.Unlock) != (r.Lock != "") || r.Kind == run.Unlock && (len(r.Stacks) != 1 || r.Destroy || notAWord(r.Lock)):
		return access.Refuse(access.Invalid, "an unlock takes one stack and the id of its lock")
	case r.Kind == run.Migrate && (len(r.Stacks) != 1 || r.Destroy) || r.Force && r.Kind != run.Migrate:
		return access.Refuse(access.Invalid, "a migration takes one stack, and nothing else takes force")
	case r.Rule != "" && (r.Kind != run.Drift || local || notAWord(r.Rule)):
		return access.Refuse(access.Invalid, "only a deployment's drift check can be kept to a rule")
	case r.Flow != "" && (r.Kind != run.Deploy && r.Kind != run.Preview || notAWord(r.Flow)):
		return access.Refuse(access.Invalid, "--flow takes the name of a flow in stepform.yaml, for a deploy or a preview")
	case r.Jobs < 0 || r.Jobs > maxLocalJobs:
		return access.Refuse(access.Invalid, "jobs must be from 1 to %d", maxLocalJobs)
	case local != (r.Dir != ""):
		return access.Refuse(access.Invalid, "dir is for local runs, which must have it")
	case !local:
		r.Yes, r.Jobs = false, 0
	}
	return nil
}

// notAWord reports whether text could be taken for an option, or for more than one line.
func notAWord(text string) bool {
	return strings.TrimSpace(text) == "" || strings.HasPrefix(text, "-") || len(text) > 1000 || strings.ContainsFunc(text, unicode.IsControl)
}

// Permit says why the actor may not make a well-formed request.
func (c *Control) Permit(ctx context.Context, actor access.Actor, r run.Request, origin run.Origin) error {
	role := deployment.Planner
	if r.Kind.TendsState() {
		role = deployment.Admin
	}
	for _, name := range append([]string{""}, r.Stacks...) {
		if err := c.Access.Require(actor, role, r.Repository, name); err != nil {
			return err
		}
	}
	if r.Dir == "" && r.Kind == run.Preview && (origin.Pull != nil || r.Commit != "" && !actor.Admin) {
		if err := c.Access.RequirePreviews(r.Repository); err != nil {
			return err
		}
	}
	if r.Kind != run.Unlock {
		return nil
	}
	ledger, err := c.DB.Ledger(ctx, r.Repository, r.Stacks[0])
	if err != nil || ledger.Apply == nil {
		return err
	}
	s, err := c.DB.Stack(ctx, ledger.Apply.Ref)
	if err == nil && s.Status == run.Applying {
		return access.Refuse(access.Conflict, "run %s is still applying %s, and the lock may be its own", s.Run, s.Name())
	}
	return err
}
