package pipeline

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"unicode"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/step"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// maxLocalJobs keeps a pool's leases within one record.
const maxLocalJobs = 1000

const maxAddresses = 100

// Submit starts a run.
func (p *Pipeline) Submit(ctx context.Context, actor Actor, request run.Request) (run.Run, error) {
	return p.SubmitAs(ctx, run.NewID(p.Now()), actor, request, run.Origin{})
}

// SubmitAs starts a run under an id from run.NewID. A caller that stores the id
// first may repeat the call, and gets one run.
func (p *Pipeline) SubmitAs(ctx context.Context, id string, actor Actor, request run.Request, origin run.Origin) (run.Run, error) {
	if r, err := store.GetOrZero[run.Run](ctx, p.Records, runKey(id)); err != nil || r.ID != "" {
		return r, err
	}
	if err := p.checkRequest(ctx, actor, &request); err != nil {
		return run.Run{}, err
	}
	if err := p.permit(ctx, actor, request, origin); err != nil {
		return run.Run{}, err
	}
	if err := p.permitUpload(ctx, actor, request, origin); err != nil {
		return run.Run{}, err
	}
	r := run.Run{Format: run.Format, ID: id, Request: request, Actor: actor.Name, Origin: origin, Created: p.Now(), Status: run.Running}
	r.CanceledBy = origin.CanceledBy
	if !actor.Admin {
		r.Teams = append([]string{}, actor.Teams...)
	}
	if origin.Pull != nil {
		r.Commit = origin.Pull.Head
	} else if r.Local() {
		r.Commit = request.Commit
	}
	raw, err := json.Marshal(r)
	if err != nil {
		return r, err
	}
	if len(raw) > store.MaxRecord/2 {
		return r, Refuse(Invalid, "the request names too many stacks: select them with --base or --all")
	}
	event := run.Event{Action: "run", Repository: request.Repository, Run: r.ID, Detail: string(request.Kind)}
	if request.Destroy {
		event.Detail += ", destroy"
	}
	for _, part := range []struct {
		name  string
		items []string
	}{{"stacks", request.Stacks}, {"targets", request.Targets}, {"replacing", request.Replace}} {
		if len(part.items) > 0 {
			event.Detail += "; " + part.name + " " + text.Cut(strings.Join(part.items, ", "), 1000)
		}
	}
	if request.Kind == run.Unlock {
		event.Action, event.Stack, event.Detail = "state-unlock", request.Stacks[0], "lock "+request.Lock
	}
	if err := p.Record(ctx, actor, event); err != nil {
		return r, err
	}
	// The sweep must be able to find every run, so this comes first.
	if err := store.Ensure(ctx, p.Records, openKey(r.ID), r.ID); err != nil {
		return r, err
	}
	if err := store.Ensure(ctx, p.Records, runKey(r.ID), r); err != nil {
		return r, err
	}
	if err := errors.Join(p.execute(ctx, r.ID), p.announce(ctx, r)); err != nil {
		// The run exists and will start, so an error would invite a second one.
		p.Logger().Error("the run is left for the sweep to start", "run", r.ID, "error", err)
	}
	return r, nil
}

func (p *Pipeline) execute(ctx context.Context, id string) error {
	input, err := json.Marshal(step.Input{Format: step.Format, Run: id})
	if err != nil {
		return err
	}
	return p.Machine.Start(ctx, id, input)
}

// checkRequest also fills in what the request leaves out.
func (p *Pipeline) checkRequest(ctx context.Context, actor Actor, r *run.Request) (err error) {
	if r.Repository, err = p.ResolveRepository(ctx, actor, r.Repository); err != nil {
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
			return Refuse(Invalid, "a stack's name is empty: the repository's root is \".\"")
		}
		r.Stacks[i] = stack.CleanName(name)
	}
	switch local := !p.deploys(r.Repository); {
	case !slices.Contains(run.Kinds, r.Kind):
		return Refuse(Invalid, "unknown kind %q: use deploy, preview, drift or unlock", r.Kind)
	case !slices.Contains([]run.Mode{run.Unapplied, run.Changed, run.All, run.Named, run.SinceBase}, r.Select):
		return Refuse(Invalid, "unknown selection %q: use unapplied, changed, all, stacks or base", r.Select)
	case (r.Select == run.Named) != (len(r.Stacks) > 0) || (r.Select == run.SinceBase) != (r.Base != ""):
		return Refuse(Invalid, "select stacks in one way: by name, by a base, or all")
	case r.Destroy && (r.Kind == run.Drift || r.Select != run.Named && r.Select != run.All):
		return Refuse(Invalid, "a destroy needs its stacks named with --stack, or --all")
	case len(r.Targets)+len(r.Replace) > 0 && (len(r.Stacks) != 1 || r.Dependants || r.Kind != run.Deploy && r.Kind != run.Preview):
		return Refuse(Invalid, "--target and --replace need exactly one --stack")
	case len(r.Replace) > 0 && r.Destroy:
		return Refuse(Invalid, "a destroy cannot replace anything")
	case len(r.Targets)+len(r.Replace) > maxAddresses || slices.ContainsFunc(slices.Concat(r.Targets, r.Replace), notAWord):
		return Refuse(Invalid, "--target and --replace take up to %d addresses such as aws_instance.web", maxAddresses)
	case (r.Kind == run.Unlock) != (r.Lock != "") || r.Kind == run.Unlock && (len(r.Stacks) != 1 || r.Destroy || notAWord(r.Lock)):
		return Refuse(Invalid, "an unlock takes one stack and the id of its lock")
	case r.Rule != "" && (r.Kind != run.Drift || local || notAWord(r.Rule)):
		return Refuse(Invalid, "only a deployment's drift check can be kept to a rule")
	case r.Flow != "" && (r.Kind != run.Deploy && r.Kind != run.Preview || notAWord(r.Flow)):
		return Refuse(Invalid, "--flow takes the name of a flow in stepform.yaml, for a deploy or a preview")
	case r.Jobs < 0 || r.Jobs > maxLocalJobs:
		return Refuse(Invalid, "jobs must be from 1 to %d", maxLocalJobs)
	case local != (r.Dir != ""):
		return Refuse(Invalid, "dir is for local runs, which must have it")
	case !local:
		r.Yes, r.Jobs = false, 0
	}
	return nil
}

// notAWord reports whether text could be taken for an option, or for more than one line.
func notAWord(text string) bool {
	return strings.TrimSpace(text) == "" || strings.HasPrefix(text, "-") || len(text) > 1000 || strings.ContainsFunc(text, unicode.IsControl)
}

// Previews reports whether a deployment plans a repository's unmerged code.
func (p *Pipeline) Previews(repository deployment.Repository) bool {
	if repository.Previews != nil {
		return *repository.Previews
	}
	return !p.Supervised
}

// permit says why the actor may not make a well-formed request.
func (p *Pipeline) permit(ctx context.Context, actor Actor, r run.Request, origin run.Origin) error {
	role := deployment.Planner
	if r.Kind == run.Unlock {
		role = deployment.Admin
	}
	for _, name := range append([]string{""}, r.Stacks...) {
		if err := p.require(actor, role, r.Repository, name); err != nil {
			return err
		}
	}
	if r.Dir == "" && r.Kind == run.Preview && (origin.Pull != nil || r.Commit != "" && !actor.Admin) {
		if repository, _ := p.Config.Repository(r.Repository); !p.Previews(repository) {
			return Refuse(Forbidden, "this deployment does not plan unmerged code of %s: its operator can set previews: true", r.Repository)
		}
	}
	if r.Kind != run.Unlock {
		return nil
	}
	ledger, err := p.ledger(ctx, r.Repository, r.Stacks[0])
	if err != nil || ledger.Apply == nil {
		return err
	}
	s, err := p.Stack(ctx, ledger.Apply.Ref)
	if err == nil && s.Status == run.Applying {
		return Refuse(Conflict, "run %s is still applying %s, and the lock may be its own", s.Run, s.Name())
	}
	return err
}
