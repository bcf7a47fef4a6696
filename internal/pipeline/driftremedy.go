package pipeline

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/stepform/stepform/internal/drift"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// ChoreRemediate starts the deploys that rules ask for. Its key is a repository.
const ChoreRemediate = "remediate"

// remedy is a deploy that has been decided on, and may not have started.
type remedy struct {
	Run string `json:"run"`
	// Signatures has each stack's drift.
	Signatures map[string]string `json:"signatures"`
}

// remediation is an ordinary deploy. Dependants come too, since a resource that is made again has a new id.
func remediation(repository string, names []string) run.Request {
	return run.Request{Repository: repository, Kind: run.Deploy, Stacks: names, Dependants: true}
}

// Deploying maps each stack that an open deploy has yet to finish to that run.
func (p *Pipeline) Deploying(ctx context.Context, repository string) (map[string]string, error) {
	open, err := p.Runs(ctx, Filter{Repository: repository, Kind: run.Deploy, Open: true})
	if err != nil {
		return nil, err
	}
	runs := map[string]string{}
	for _, r := range slices.Backward(open) {
		stacks, err := p.Stacks(ctx, r)
		if err != nil {
			return nil, err
		}
		for _, s := range stacks {
			if !s.Status.Ended() {
				runs[s.Name()] = r.ID
			}
		}
		if !r.Selected {
			for _, name := range r.Request.Stacks {
				runs[name] = r.ID
			}
		}
	}
	return runs, nil
}

// Remediate deploys those of the named stacks that have drifted, and returns the
// run's id. Where deploys already have them all, it returns one of those.
func (p *Pipeline) Remediate(ctx context.Context, actor Actor, repository string, names []string) (string, error) {
	repository, err := p.ResolveRepository(ctx, actor, repository)
	if err != nil {
		return "", err
	}
	names = cleanNames(names)
	if err := p.permit(ctx, actor, remediation(repository, names), run.Origin{}); err != nil {
		return "", err
	}
	known, knownErr := p.DriftRecords(ctx, repository)
	deploying, err := p.Deploying(ctx, repository)
	if err := errors.Join(knownErr, err); err != nil {
		return "", err
	}
	var drifted []string
	var underWay string
	for _, d := range known {
		switch {
		case d.Drift == nil || !slices.Contains(names, d.Stack):
		case deploying[d.Stack] != "":
			underWay = deploying[d.Stack]
		default:
			drifted = append(drifted, d.Stack)
		}
	}
	if len(drifted) > 0 {
		r, err := p.Submit(ctx, actor, remediation(repository, drifted))
		return r.ID, err
	} else if underWay == "" {
		return "", Refuse(Conflict, "no drift is known there any more, so nothing was started")
	}
	return underWay, nil
}

// RemediateByRule does ChoreRemediate. People are told afterwards, so that the
// message can name the deploy, and are told even if it could not be started.
func (p *Pipeline) RemediateByRule(ctx context.Context, repository string, _ []json.RawMessage) error {
	if !p.deploys(repository) {
		return nil
	}
	err := p.startRemedy(ctx, repository)
	return errors.Join(err, p.announceDrift(ctx, repository))
}

// startRemedy stores its choice first, so that a second try starts no second run.
func (p *Pipeline) startRemedy(ctx context.Context, repository string) error {
	key := store.Key{Partition: "drift-remedies", Sort: repository}
	m, err := store.GetOrZero[remedy](ctx, p.Records, key)
	if err != nil {
		return err
	}
	if m.Run == "" {
		if m, err = p.chooseRemedy(ctx, repository); err != nil || len(m.Signatures) == 0 {
			return err
		}
		if err := store.Ensure(ctx, p.Records, key, m); err != nil {
			return err
		}
	}
	names := slices.Sorted(maps.Keys(m.Signatures))
	if _, err := p.SubmitAs(ctx, m.Run, Itself, remediation(repository, names), run.Origin{}); err != nil {
		return err
	}
	err = each(names, func(name string) error {
		_, err := p.updateDrift(ctx, repository, name, func(d *drift.Record) { d.Remediated(m.Run, m.Signatures[name]) })
		return err
	})
	if err != nil {
		return err
	}
	return p.Records.Delete(ctx, key)
}

func (p *Pipeline) chooseRemedy(ctx context.Context, repository string) (remedy, error) {
	// Deploys are read first, so that one which ends meanwhile is seen in the one or the other.
	deploying, deployingErr := p.Deploying(ctx, repository)
	ledgers, ledgersErr := p.Ledgers(ctx, repository)
	known, err := p.DriftOf(ctx, repository, ledgers)
	standings, standingsErr := p.Standings(ctx, repository, ledgers)
	m := remedy{Run: run.NewID(p.Now()), Signatures: map[string]string{}}
	for _, d := range known {
		rule, _ := p.Config.RuleFor(repository, d.Stack)
		// Code that has landed since the check, and been turned down, must not come back this way.
		if rule.Drift.Remediate && d.Status() == drift.Drifted && !d.Spent() && deploying[d.Stack] == "" && standings[d.Stack] != run.StandsUnapplied {
			m.Signatures[d.Stack] = d.Drift.Signature
		}
	}
	return m, errors.Join(deployingErr, ledgersErr, standingsErr, err)
}
