package drift

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/variables"
)

// Runs starts runs.
type Runs interface {
	ResolveRepository(ctx context.Context, actor access.Actor, name string) (string, error)
	// Permit says why the actor may not make a well-formed request.
	Permit(ctx context.Context, actor access.Actor, request run.Request, origin run.Origin) error
	SubmitIn(ctx context.Context, tx records.Tx, actor access.Actor, request run.Request, origin run.Origin) (run.Run, error)
}

// Starter starts the checks that schedules ask for, and the deploys that put drift right.
type Starter struct {
	Tracker
	Runs Runs
}

// remediation is an ordinary deploy. Dependants come too, since a resource that is made again has a new id.
func remediation(repository string, names []string) run.Request {
	return run.Request{Repository: repository, Kind: run.Deploy, Stacks: names, Dependants: true}
}

// Remediate deploys those of the named stacks that have drifted, and returns the
// run's id. Where deploys already have them all, it returns one of those.
func (s Starter) Remediate(ctx context.Context, actor access.Actor, repository string, names []string) (id string, err error) {
	if repository, err = s.Runs.ResolveRepository(ctx, actor, repository); err != nil {
		return "", err
	}
	names = stack.CleanNames(names)
	if err := s.Runs.Permit(ctx, actor, remediation(repository, names), run.Origin{}); err != nil {
		return "", err
	}
	known, knownErr := s.Records(ctx, repository)
	deploying, err := s.Deploying(ctx, repository)
	if err := errors.Join(knownErr, err); err != nil {
		return "", err
	}
	var drifted []string
	for _, d := range known {
		switch {
		case d.Drift == nil || !slices.Contains(names, d.Stack):
		case deploying[d.Stack] != "":
			id = deploying[d.Stack]
		default:
			drifted = append(drifted, d.Stack)
		}
	}
	if len(drifted) > 0 {
		err = s.DB.Transact(ctx, func(tx records.Tx) error {
			r, err := s.Runs.SubmitIn(ctx, tx, actor, remediation(repository, drifted), run.Origin{Remediates: true})
			id = r.ID
			return err
		})
	} else if id == "" {
		err = access.Refuse(access.Conflict, "no drift is known there any more, so nothing was started")
	}
	return id, err
}

// RemediateByRule does outbox.Remediate. A payload is a deploy that it has started,
// which may have more stacks than one commit can mark. People are told afterwards, so
// that the message can name the deploy, and are told even if it could not be started.
func (s Starter) RemediateByRule(ctx context.Context, repository string, payloads []json.RawMessage) error {
	if !s.Access.Deploys(repository) {
		return nil
	}
	started, err := outbox.Decode[string](payloads)
	for _, id := range started {
		err = cmp.Or(err, s.markRemediated(ctx, id))
	}
	var names []string
	if err == nil {
		names, err = s.toRemediate(ctx, repository)
	}
	if err == nil && len(names) > 0 {
		err = s.DB.Transact(ctx, func(tx records.Tx) error {
			r, err := s.Runs.SubmitIn(ctx, tx, access.Itself, remediation(repository, names), run.Origin{Remediates: true})
			tx.Enqueue(outbox.Remediate, repository, fmt.Appendf(nil, "%q", r.ID))
			return err
		})
		if err == nil {
			return nil
		}
	}
	if s.notifies(repository) {
		err = errors.Join(err, s.DB.Outbox.Add(ctx, outbox.Notify, NewsKey+repository, nil))
	}
	return err
}

func (s Starter) markRemediated(ctx context.Context, id string) error {
	r, err := s.DB.Run(ctx, id)
	if err != nil {
		return err
	}
	return s.updateEach(ctx, r.Request.Repository, r.Request.Stacks, func(d *Record) { d.Remediated(id) })
}

func (s Starter) toRemediate(ctx context.Context, repository string) (names []string, err error) {
	// Deploys are read first, so that one which ends meanwhile is seen in the one or the other.
	deploying, deployingErr := s.Deploying(ctx, repository)
	ledgers, ledgersErr := s.DB.Ledgers(ctx, repository)
	known, err := s.RecordsOf(ctx, repository, ledgers)
	standings, standingsErr := variables.Hasher{DB: s.DB, Access: s.Access}.Standings(ctx, repository, ledgers)
	for _, d := range known {
		rule, _ := s.Access.RuleFor(repository, d.Stack)
		// Code that has landed since the check, and been turned down, must not come back this way.
		if rule.Drift.Remediate && d.Status() == Drifted && !d.Spent() && deploying[d.Stack] == "" && standings[d.Stack] != run.StandsUnapplied {
			names = append(names, d.Stack)
		}
	}
	return names, errors.Join(deployingErr, ledgersErr, standingsErr, err)
}
