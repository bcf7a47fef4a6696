package drift

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

const (
	// connecting is how long a check waits for a new repository's baseline,
	// without which it would find every stack unapplied.
	connecting = 5 * time.Minute
)

// Timetable is a rule's schedule, and how far it has got.
type Timetable struct {
	deployment.DriftSchedule `json:"-"`

	Key string `json:"key"`
	// From is the expression and zone that Next was worked out from. Next is zero when nothing more is due.
	From string    `json:"from"`
	Next time.Time `json:"next,omitzero"`
	// Fired is the last time to have been dealt with, by a check or by leaving one out.
	Fired time.Time `json:"fired,omitzero"`
	// Run is the last check. Pending is when another fell due, while it waits for the repository's baseline.
	Run     string    `json:"run,omitempty"`
	Pending time.Time `json:"pending,omitzero"`
}

func (t Timetable) key() store.Key { return records.DriftScheduleKey(t.ID()) }

func (t Timetable) spelling() string { return t.Schedule + " " + t.TimeZone }

func (t Timetable) read() (deployment.Schedule, *time.Location, error) {
	s, err := deployment.ParseSchedule(t.Schedule)
	zone, zoneErr := deployment.LoadZone(t.TimeZone)
	if err := errors.Join(err, zoneErr); err != nil {
		return s, nil, fmt.Errorf("reading the drift schedule of %s: %w", t.Match, err)
	}
	return s, zone, nil
}

// Timetables has one for each rule with a schedule. It reads nothing when there is none.
func (d Starter) Timetables(ctx context.Context) (all []Timetable, err error) {
	if d.Access.Config == nil || len(d.Access.Config.DriftSchedules()) == 0 {
		return nil, nil
	}
	stored, err := store.List[Timetable](ctx, d.DB.Records, records.All(records.DriftScheduleKey("")))
	if err != nil {
		return nil, err
	}
	for _, rule := range d.Access.Config.DriftSchedules() {
		t := Timetable{Key: rule.ID()}
		if i := slices.IndexFunc(stored, func(other Timetable) bool { return other.Key == t.Key }); i >= 0 {
			t = stored[i]
		}
		if t.DriftSchedule = rule; t.From != t.spelling() {
			s, zone, err := t.read()
			if err != nil {
				return nil, err
			}
			if t.Next = d.DB.Now(); !s.IsRate() {
				t.Next = s.Next(d.DB.Now(), zone)
			}
		}
		all = append(all, t)
	}
	return all, nil
}

// Tick starts the checks that have been waiting. Where no
// scheduler outside keeps the time, it also fires the schedules that are due.
func (d Starter) Tick(ctx context.Context, keepsTime bool) error {
	all, err := d.Timetables(ctx)
	for _, t := range all {
		switch {
		case keepsTime && !t.Next.IsZero() && !t.Next.After(d.DB.Now()):
			err = errors.Join(err, d.fire(ctx, t, t.Next))
		case keepsTime && t.From != t.spelling():
			// With this on record, a time that passes while the server is down is made up for.
			_, failure := store.Upsert(ctx, d.DB.Records, t.key(), func(stored *Timetable) error {
				stored.Key, stored.From, stored.Next = t.Key, t.spelling(), t.Next
				return nil
			})
			err = errors.Join(err, failure)
		case !t.Pending.IsZero():
			err = errors.Join(err, d.fire(ctx, t, time.Time{}))
		}
	}
	return err
}

// Fire is told, at least once, that a rule's schedule was due at a time.
func (d Starter) Fire(ctx context.Context, repository, match string, at time.Time) error {
	all, err := d.Timetables(ctx)
	i := slices.IndexFunc(all, func(t Timetable) bool { return t.Repository == repository && t.Match == match })
	switch {
	case err != nil:
		return err
	case i < 0:
		return access.Refuse(access.NotFound, "%s has no rule for %q with a drift schedule", repository, match)
	case at.IsZero() || at.After(d.DB.Now().Add(time.Minute)):
		// A time to come would make every delivery before it pass for a repeat.
		return access.Refuse(access.Invalid, "a drift schedule's event needs the time at which it was due, and has %s", at.Format(time.RFC3339))
	}
	return d.fire(ctx, all[i], at)
}

// TimetablesOf returns the schedules that check any of the given stacks.
func (d Starter) TimetablesOf(ctx context.Context, repository string, stacks []Record) ([]Timetable, error) {
	all, err := d.Timetables(ctx)
	if len(all) == 0 {
		return nil, err
	}
	used := map[string]bool{}
	for _, record := range stacks {
		rule, _ := d.Access.RuleFor(repository, record.Stack)
		used[rule.Match] = true
	}
	return slices.DeleteFunc(all, func(t Timetable) bool { return t.Repository != repository || !used[t.Match] }), nil
}

// fire deals with the time at which a check was due, or with none, and starts the check if it can.
func (d Starter) fire(ctx context.Context, t Timetable, at time.Time) error {
	s, zone, err := t.read()
	if err != nil {
		return err
	}
	now := d.DB.Now()
	return d.DB.Transact(ctx, func(tx records.Tx) error {
		stored, err := store.GetOrZero[Timetable](ctx, tx, t.key())
		if at.After(stored.Fired) && stored.Pending.IsZero() {
			stored.Pending = now
		}
		if at.After(stored.Fired) || !at.IsZero() && stored.From != t.spelling() {
			stored.Key, stored.From, stored.Next, stored.Fired = t.Key, t.spelling(), s.Next(at, zone), at
			if !stored.Next.IsZero() && !stored.Next.After(now) {
				// One check makes up for all that were missed.
				stored.Next = s.Next(now, zone)
			}
		}
		if stored.DriftSchedule = t.DriftSchedule; err == nil && !stored.Pending.IsZero() {
			err = d.startPending(ctx, tx, &stored)
		}
		tx.Put(t.key(), stored)
		return err
	})
}

func (d Starter) startPending(ctx context.Context, tx records.Tx, t *Timetable) error {
	repository, err := d.DB.Repository(ctx, t.Repository)
	if err != nil || (repository.Order == 0 || repository.Order == 1 && repository.Pending != "") && d.DB.Now().Sub(t.Pending) < connecting {
		return err
	}
	open, err := d.DB.Unended(ctx, t.Repository, run.Drift)
	if err != nil {
		return err
	}
	if t.Pending = (time.Time{}); slices.ContainsFunc(open, func(r run.Run) bool { return r.Request.Rule == t.Match && r.Request.Select == run.All }) {
		d.DB.Logger().Warn("a scheduled drift check is left out, because the last one still runs", "repository", t.Repository, "rule", t.Match)
		return nil
	}
	r, err := d.Runs.SubmitIn(ctx, tx, access.Itself, run.Request{Repository: t.Repository, Kind: run.Drift, Rule: t.Match}, run.Origin{})
	if t.Run = r.ID; err != nil {
		return fmt.Errorf("starting the drift check of %s: %w", t.Match, err)
	}
	return nil
}
