package audit

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/store"
)

// Search is what a person has typed. Every part may be empty, and an event must match all.
type Search struct {
	// Words may each be in any field, begin the commit, or be the day.
	Words string
	// Commit begins the commit of the event's run.
	Commit string
	// Since and Until are days in UTC or moments in RFC 3339, and are both included.
	Since, Until string
}

// SearchIn reads a search from an address's query.
func SearchIn(query url.Values) Search {
	return Search{Words: query.Get("q"), Commit: query.Get("commit"), Since: query.Get("since"), Until: query.Get("until")}
}

// Query is the inverse of SearchIn.
func (s Search) Query() url.Values {
	query := url.Values{"q": {s.Words}, "commit": {s.Commit}, "since": {s.Since}, "until": {s.Until}}
	maps.DeleteFunc(query, func(_ string, values []string) bool { return values[0] == "" })
	return query
}

var commitPrefix = regexp.MustCompile(`^[0-9a-f]{4,64}$`)

// filter is a Search that has been checked.
type filter struct {
	words  []string
	commit string
	// since is the first moment, and end the one after the last.
	since, end time.Time
}

func (s Search) filter() (f filter, err error) {
	f.words, f.commit = strings.Fields(strings.ToLower(s.Words)), strings.ToLower(strings.TrimSpace(s.Commit))
	if f.commit != "" && !commitPrefix.MatchString(f.commit) {
		return f, access.Refuse(access.Invalid, "%.80q is not a commit: give at least the first 4 digits of its id", s.Commit)
	}
	if f.since, _, err = span(s.Since); err != nil {
		return f, err
	}
	if _, f.end, err = span(s.Until); err == nil && !f.end.IsZero() && !f.since.Before(f.end) {
		err = access.Refuse(access.Invalid, "the search ends at %s, before it begins at %s", s.Until, s.Since)
	}
	return f, err
}

// span returns the start and the end of a day, or of a second.
func span(text string) (start, end time.Time, err error) {
	if text = strings.TrimSpace(text); text == "" {
		return start, end, nil
	} else if start, err = time.Parse(time.DateOnly, text); err == nil {
		return start, start.AddDate(0, 0, 1), nil
	} else if start, err = time.Parse(time.RFC3339, text); err == nil {
		return start, start.Truncate(time.Second).Add(time.Second), nil
	}
	return start, end, access.Refuse(access.Invalid, "%.80q is not a date: write 2026-03-31, or 2026-03-31T14:00:00Z", text)
}

// matches with commits false passes whatever might match once its commit is known.
func (f filter) matches(e Event, commits bool) bool {
	begins := func(prefix string) bool {
		return e.Run != "" && commitPrefix.MatchString(prefix) && (!commits || strings.HasPrefix(e.Commit, prefix))
	}
	text := strings.ToLower(strings.Join([]string{e.Actor, e.Channel, e.Action, e.Repository, e.Run, e.Stack, e.Digest, e.Detail}, " "))
	return (f.commit == "" || begins(f.commit)) && lo.EveryBy(f.words, func(word string) bool {
		return strings.Contains(text, word) || begins(word) || word == e.Time.UTC().Format(time.DateOnly)
	})
}

// Trail is the audit trail as one person reads it.
type Trail struct {
	Records store.Reader
	Actor   access.Actor
	// CommitOf returns a run's commit, if it has one. Events are written before that is known.
	CommitOf func(ctx context.Context, run string) (string, error)
}

const (
	largestBatch = 1000
	// mostRead bounds the time of one page of a search.
	mostRead    = 20 * largestBatch
	readsAtOnce = 16
)

// Page returns up to limit events, and the id that the next page comes before, if there is more to read.
func (t Trail) Page(ctx context.Context, s Search, before string, limit int) (events []Event, next string, err error) {
	next, err = t.walk(ctx, s, before, limit+1, func(e Event) bool {
		events = append(events, e)
		return len(events) < limit
	})
	return events, next, err
}

// Walk passes the matching events before an id to take, newest first, until it returns
// false or much has been read. If any are left, it returns the id to go on from.
func (t Trail) Walk(ctx context.Context, s Search, before string, take func(Event) bool) (string, error) {
	return t.walk(ctx, s, before, largestBatch, take)
}

func (t Trail) walk(ctx context.Context, s Search, before string, batch int, take func(Event) bool) (string, error) {
	f, err := s.filter()
	if err := cmp.Or(mayRead(t.Actor), err); err != nil {
		return "", err
	}
	if end := (Event{Time: f.end}).Tagged("").ID; !f.end.IsZero() && (before == "" || end < before) {
		before = end
	}
	commits, more := map[string]string{}, true
	for read := 0; read < mostRead; read, batch = read+batch, largestBatch {
		events, err := List(ctx, t.Records, t.Actor, before, batch)
		if err != nil {
			return "", err
		}
		events = slices.DeleteFunc(events, func(e Event) bool { return e.Time.Before(f.since) })
		if err := t.readCommits(ctx, lo.Filter(events, func(e Event, _ int) bool { return f.matches(e, false) }), commits); err != nil {
			return "", err
		}
		for _, e := range events {
			if !more {
				return before, nil
			}
			if before, e.Commit = e.ID, commits[e.Run]; f.matches(e, true) {
				more = take(e)
			}
		}
		if len(events) < batch {
			return "", nil
		}
	}
	return before, nil
}

// readCommits adds those of the events' runs that are not known yet.
func (t Trail) readCommits(ctx context.Context, events []Event, known map[string]string) error {
	runs := lo.Uniq(lo.FilterMap(events, func(e Event, _ int) (string, bool) { return e.Run, e.Run != "" && !lo.HasKey(known, e.Run) }))
	found := make([]string, len(runs))
	err := bounded.Each(ctx, readsAtOnce, runs, func(ctx context.Context, i int, run string) (err error) {
		found[i], err = t.CommitOf(ctx, run)
		return err
	})
	for i, run := range runs {
		known[run] = found[i]
	}
	return err
}
