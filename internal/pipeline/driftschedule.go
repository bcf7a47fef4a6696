package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

const (
	timetables = "drift-schedules"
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
	// Run is the last check. Pending is when it was decided on, until it has started.
	Run     string    `json:"run,omitempty"`
	Pending time.Time `json:"pending,omitzero"`
}

func (t Timetable) key() store.Key { return store.Key{Partition: timetables, Sort: t.ID()} }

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
func (p *Pipeline) Timetables(ctx context.Context) (all []Timetable, err error) {
	if p.Config == nil || len(p.Config.DriftSchedules()) == 0 {
		return nil, nil
	}
	stored, err := store.List[Timetable](ctx, p.Records, store.Query{Partition: timetables})
	if err != nil {
		return nil, err
	}
	for _, rule := range p.Config.DriftSchedules() {
		t := Timetable{Key: rule.ID()}
		if i := slices.IndexFunc(stored, func(other Timetable) bool { return other.Key == t.Key }); i >= 0 {
			t = stored[i]
		}
		if t.DriftSchedule = rule; t.From != t.spelling() {
			s, zone, err := t.read()
			if err != nil {
				return nil, err
			}
			if t.Next = p.Now(); !s.IsRate() {
				t.Next = s.Next(p.Now(), zone)
			}
		}
		all = append(all, t)
	}
	return all, nil
}

// TickDrift starts the checks that were decided on and not started. Where no
// scheduler outside keeps the time, it also fires the schedules that are due.
func (p *Pipeline) TickDrift(ctx context.Context, keepsTime bool) error {
	all, err := p.Timetables(ctx)
	for _, t := range all {
		switch {
		case keepsTime && !t.Next.IsZero() && !t.Next.After(p.Now()):
			err = errors.Join(err, p.fire(ctx, t, t.Next))
		case keepsTime && t.From != t.spelling():
			// With this on record, a time that passes while the server is down is made up for.
			_, failure := store.Upsert(ctx, p.Records, t.key(), func(stored *Timetable) error {
				stored.Key, stored.From, stored.Next = t.Key, t.spelling(), t.Next
				return nil
			})
			err = errors.Join(err, failure)
		default:
			err = errors.Join(err, p.startPending(ctx, t))
		}
	}
	return err
}

// FireDrift is told, at least once, that a rule's schedule was due at a time.
func (p *Pipeline) FireDrift(ctx context.Context, repository, match string, at time.Time) error {
	all, err := p.Timetables(ctx)
	i := slices.IndexFunc(all, func(t Timetable) bool { return t.Repository == repository && t.Match == match })
	switch {
	case err != nil:
		return err
	case i < 0:
		return Refuse(NotFound, "%s has no rule for %q with a drift schedule", repository, match)
	case at.IsZero() || at.After(p.Now().Add(time.Minute)):
		// A time to come would make every delivery before it pass for a repeat.
		return Refuse(Invalid, "a drift schedule's event needs the time at which it was due, and has %s", at.Format(time.RFC3339))
	}
	return p.fire(ctx, all[i], at)
}

func (p *Pipeline) fire(ctx context.Context, t Timetable, at time.Time) error {
	s, zone, err := t.read()
	if err != nil {
		return err
	}
	now, next := p.Now(), s.Next(at, zone)
	if !next.IsZero() && !next.After(now) {
		// One check makes up for all that were missed.
		next = s.Next(now, zone)
	}
	open, err := p.Runs(ctx, Filter{Repository: t.Repository, Kind: run.Drift, Open: true})
	if err != nil {
		return err
	}
	busy := slices.ContainsFunc(open, func(r run.Run) bool { return r.Request.Rule == t.Match && r.Request.Select == run.All })
	stored, err := store.Upsert(ctx, p.Records, t.key(), func(stored *Timetable) error {
		if stored.From == t.spelling() && !at.After(stored.Fired) {
			return store.ErrKeep
		}
		if !busy && t.Pending.IsZero() && stored.Run == t.Run && at.After(stored.Fired) {
			stored.Run, stored.Pending = run.NewID(now), now
		}
		stored.Key, stored.From, stored.Next, stored.Fired = t.Key, t.spelling(), next, at
		return nil
	})
	if err != nil {
		return err
	}
	if busy && at.After(t.Fired) {
		p.Logger().Warn("a scheduled drift check is left out, because the last one still runs", "repository", t.Repository, "rule", t.Match)
	}
	stored.DriftSchedule = t.DriftSchedule
	return p.startPending(ctx, stored)
}

func (p *Pipeline) startPending(ctx context.Context, t Timetable) error {
	if t.Pending.IsZero() {
		return nil
	}
	request := run.Request{Repository: t.Repository, Kind: run.Drift, Rule: t.Match}
	place, err := store.GetOrZero[line](ctx, p.Records, lineKey(run.Run{Request: request}))
	if err != nil || place.Order == 0 && p.Now().Sub(t.Pending) < connecting {
		return err
	}
	if _, err := p.SubmitAs(ctx, t.Run, Itself, request, run.Origin{}); err != nil {
		return fmt.Errorf("starting the drift check of %s: %w", t.Match, err)
	}
	_, err = store.Update(ctx, p.Records, t.key(), func(stored *Timetable) error {
		if stored.Run != t.Run {
			return store.ErrKeep
		}
		stored.Pending = time.Time{}
		return nil
	})
	return err
}
