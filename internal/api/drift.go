package api

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/drift"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
)

// Drift is what the last checks found.
type Drift struct {
	Stacks    []StackDrift    `json:"stacks"`
	Schedules []DriftSchedule `json:"schedules"`
}

// StackDrift is what is known of one stack's drift.
type StackDrift struct {
	Repository string       `json:"repository"`
	Path       string       `json:"path"`
	Status     drift.Status `json:"status"`
	// Drifted stays true through checks that could not tell. Counts are what
	// correcting that drift takes, and Since is when it was first found.
	Drifted bool        `json:"drifted"`
	Counts  plan.Counts `json:"counts"`
	Since   time.Time   `json:"since,omitzero"`
	// CheckedAt and Run are those of the last check, and Detail says why it could not tell.
	CheckedAt time.Time `json:"checked_at,omitzero"`
	Run       string    `json:"run,omitempty"`
	Detail    string    `json:"detail,omitempty"`
	// Warnings counts the engine's in words, and FailedChecks names the check blocks that failed. The last check's plan has their text.
	Warnings     string   `json:"warnings,omitempty"`
	FailedChecks []string `json:"failed_checks,omitempty"`
	// Remediation is the last deploy that the stack's rule started against the drift.
	Remediation string `json:"remediation,omitempty"`
}

// DriftSchedule is a rule that has a schedule.
type DriftSchedule struct {
	Repository string    `json:"repository"`
	Rule       string    `json:"rule"`
	Schedule   string    `json:"schedule"`
	TimeZone   string    `json:"time_zone,omitempty"`
	Remediate  bool      `json:"remediate"`
	Next       time.Time `json:"next,omitzero"`
}

// DriftCheck asks for a check of the named stacks, of those whose rule has that match, or of all.
type DriftCheck struct {
	Repository string   `json:"repository,omitempty"`
	Stacks     []string `json:"stacks,omitempty"`
	Rule       string   `json:"rule,omitempty"`
}

// Drift lists the drift of a repository or, with no name, of all that the caller sees.
func (c *Client) Drift(ctx context.Context, repository string) (Drift, error) {
	return get[Drift](ctx, c, "/drift", url.Values{"repository": {repository}})
}

func (c *Client) CheckDrift(ctx context.Context, request DriftCheck) (Run, error) {
	return post[Run](ctx, c, "/drift", request)
}

func (c *call) drift(ctx context.Context, _ none) (Drift, error) {
	out := Drift{Stacks: []StackDrift{}, Schedules: []DriftSchedule{}}
	repositories, err := c.Control.ResolveRepositories(ctx, c.actor, c.query.Get("repository"))
	if err != nil {
		return out, err
	}
	for _, repository := range repositories {
		records, err := overview(c).Drift(ctx, repository)
		if err != nil {
			return out, err
		}
		for _, d := range records {
			out.Stacks = append(out.Stacks, stackDrift(repository, d))
		}
		timetables, err := c.Control.Drift().TimetablesOf(ctx, repository, records)
		if err != nil {
			return out, err
		}
		for _, t := range timetables {
			out.Schedules = append(out.Schedules, DriftSchedule{
				Repository: repository, Rule: t.Match, Schedule: t.Schedule, TimeZone: t.TimeZone, Remediate: t.Remediate, Next: t.Next,
			})
		}
	}
	return out, nil
}

func stackDrift(repository string, d drift.Record) StackDrift {
	s := StackDrift{Repository: repository, Path: d.Stack, Status: d.Status(), CheckedAt: d.Check.Ended, Run: d.Check.Run, Detail: d.Detail()}
	s.Warnings, s.FailedChecks = d.Check.Warnings, d.Check.FailedChecks
	if d.Drift != nil {
		s.Drifted, s.Counts, s.Since, s.Remediation = true, d.Drift.Counts, d.Drift.Since, d.Remediation
	}
	return s
}

func (c *call) checkDrift(ctx context.Context, in DriftCheck) (Run, error) {
	repository, err := c.Control.ResolveRepository(ctx, c.actor, in.Repository)
	if err != nil {
		return Run{}, err
	}
	// A misspelled rule would check nothing, and pass for a clean check.
	meant := func(r deployment.Rule) bool {
		return r.Match == in.Rule && cmp.Or(r.Repository, repository) == repository
	}
	if config := c.Access.Config; in.Rule != "" && config != nil && !slices.ContainsFunc(config.Rules, meant) {
		return Run{}, access.Refuse(access.NotFound, "%s has no rule whose match is %q", repository, in.Rule)
	}
	return c.start(ctx, RunRequest{Repository: repository, Kind: run.Drift, Stacks: in.Stacks, Rule: in.Rule})
}
