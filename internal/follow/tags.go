package follow

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge/plaingit"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/registry"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

const (
	// tagsPerRun keeps a checkout well within the life of its Git credential.
	tagsPerRun = 50
	// wideTag is the weight of a tag that is for every module of a pattern.
	wideTag = 10
)

// tagsRecord is what is remembered of the publishing of a repository's tags.
type tagsRecord struct {
	// Run has been started, and its end has not been seen.
	Run string `json:"run,omitempty"`
	// Failures counts the failed runs that each pending tag was in, and Failed is when the last one ended.
	Failures map[string]int `json:"failures,omitempty"`
	Failed   time.Time      `json:"failed,omitzero"`
}

// tags starts a run for the tags that no run has dealt with. That run's end brings this task back.
func (f *Follower) tags(ctx context.Context, repository deployment.Repository) error {
	key := records.TagRunKey(repository.Name)
	modules := registry.Registry{DB: f.DB, Access: f.Access}
	record, err := store.GetOrZero[tagsRecord](ctx, f.DB.Records, key)
	if err != nil {
		return err
	}
	last, err := f.DB.FindRun(ctx, record.Run)
	switch {
	case err != nil || last.ID == "":
	case !last.Status.Ended():
		return nil
	case last.Status == run.Succeeded:
		if err = modules.Settle(ctx, repository.Name, last.Origin.Tags); err == nil {
			err = store.Set(ctx, f.DB.Records, key, record.after(last))
		}
	default:
		err = store.Set(ctx, f.DB.Records, key, record.after(last))
	}
	if err != nil {
		return err
	}
	commits, err := plaingit.Tags(ctx, f.Remote(repository))
	if err != nil {
		return err
	}
	pending, err := modules.Pending(ctx, repository.Name, commits)
	if err != nil || len(pending) == 0 {
		return err
	}
	some, due := record.next(pending)
	if due.After(f.DB.Now()) {
		return f.DB.Outbox.AddAt(ctx, outbox.Tags, repository.Name, due)
	}
	return f.DB.Transact(ctx, func(tx records.Tx) error {
		record.Run = f.Control.SubmitTags(ctx, tx, repository.Name, some)
		return store.Replace(ctx, tx.Tx, key, record)
	})
}

// after takes in a run that has ended, and returns the record.
func (t *tagsRecord) after(ended run.Run) tagsRecord {
	failures := map[string]int{}
	maps.Copy(failures, t.Failures)
	for _, tag := range ended.Origin.Tags {
		if ended.Status == run.Succeeded {
			delete(failures, tag.Name)
		} else {
			failures[tag.Name], t.Failed = t.Failures[tag.Name]+1, ended.Ended
		}
	}
	t.Run, t.Failures = "", failures
	return *t
}

// next picks one run's work, and says when it may start. Tags that have failed
// go last and in ever smaller runs, so one that breaks every run holds up no other.
func (t *tagsRecord) next(pending []job.Tag) (some []job.Tag, due time.Time) {
	fewest := t.Failures[slices.MinFunc(pending, func(a, b job.Tag) int { return t.Failures[a.Name] - t.Failures[b.Name] }).Name]
	if fewest > 0 {
		// The longest pause is left out, since nobody can ask for another try.
		due = t.Failed.Add(retryPauses[min(fewest, len(retryPauses)-1)-1])
	}
	room := max(tagsPerRun>>(2*fewest), 1)
	for _, tag := range pending {
		if room <= 0 || t.Failures[tag.Name] != fewest {
			continue
		}
		if some, room = append(some, tag), room-1; strings.Contains(tag.Module, "*") {
			room -= wideTag - 1
		}
	}
	return some, due
}
