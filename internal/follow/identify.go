package follow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/forge/plaingit"
	"github.com/stepform/stepform/internal/identity"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
)

const (
	// lookLimit leaves the broker time to answer.
	lookLimit   = 20 * time.Second
	looksAtOnce = 8
	// maxLandmarks is how many of a repository's commits are looked for in another.
	maxLandmarks = 6
)

// Identify looks at the repositories whose identity is not known, and records
// those that are. It reports whether there is nothing left for another call.
func Identify(ctx context.Context, f *Follower) (done bool, err error) {
	r, err := f.DB.Identities(ctx)
	if err != nil || len(r.IDs)+len(r.Holds) == 0 {
		return err == nil, err
	}
	limited, cancel := context.WithTimeout(ctx, lookLimit)
	defer cancel()
	wanted := lo.Filter(f.Access.Config.Repositories, func(repository deployment.Repository, _ int) bool {
		e, known := identity.EntryOf(repository), r.Find(r.IDs[repository.Name])
		return r.IDs[e.Name] == "" || e.OnForge && (known.Forge == "" || known.Address != e.Address)
	})
	found := bounded.Map(looksAtOnce, wanted, func(repository deployment.Repository) identity.Sight {
		return look(limited, f, r, repository)
	})
	done, sights := true, map[string]identity.Sight{}
	for i, sight := range found {
		if name := wanted[i].Name; sight.Error == "" || r.IDs[name] == "" {
			sights[name] = sight
		}
		done = done && sight.Error == ""
	}
	if r, err = record(ctx, f, r, sights); err != nil {
		return false, err
	}
	for _, hold := range r.Holds {
		f.DB.Logger().Warn(hold.Message)
	}
	return done && len(r.Holds) == 0, nil
}

// look reads the history only of a repository that has no identity.
func look(ctx context.Context, f *Follower, r identity.Resolution, repository deployment.Repository) identity.Sight {
	e := identity.EntryOf(repository)
	sight, err := askForge(ctx, f, repository)
	if err == nil && r.IDs[e.Name] == "" {
		sight.Head, sight.Shares, err = sharedHistory(ctx, f, r, repository)
	}
	if err != nil {
		// What is known of the forge's id still stands.
		return identity.Sight{Place: e.Place, Forge: cmp.Or(sight.Forge, r.Sight(e).Forge), Error: text.Cut(err.Error(), 500)}
	}
	return sight
}

func askForge(ctx context.Context, f *Follower, repository deployment.Repository) (sight identity.Sight, err error) {
	sight.Place = identity.EntryOf(repository).Place
	if host, ok := f.Remote(repository).(forge.Identified); ok {
		sight.Forge, err = host.ID(ctx)
	}
	return sight, err
}

// sharedHistory fails for a repository with no commits, into which any history may yet be pushed.
func sharedHistory(ctx context.Context, f *Follower, r identity.Resolution, repository deployment.Repository) (head string, ids []string, err error) {
	remote := f.Remote(repository)
	branch, err := remote.Head(ctx)
	if last := r.Sight(identity.EntryOf(repository)); err != nil || last.Head == branch.Commit {
		return last.Head, last.Shares, err
	}
	for _, other := range r.Unclaimed() {
		commits, err := landmarks(ctx, f, f.DB.RepositoryName(other.ID))
		if err != nil {
			return "", nil, err
		}
		if has, err := plaingit.HasAny(ctx, remote, branch, commits); err != nil {
			return "", nil, err
		} else if has {
			ids = append(ids, other.ID)
		}
	}
	return branch.Commit, ids, nil
}

// landmarks has earlier commits too, for a copy that lags or has been rewound.
func landmarks(ctx context.Context, f *Follower, name string) ([]string, error) {
	deployed, deployedErr := f.DB.Repository(ctx, name)
	ledgers, err := f.DB.Ledgers(ctx, name)
	commits := []string{deployed.Head, deployed.Covered, deployed.First}
	for _, l := range ledgers {
		commits = append(commits, lo.FromPtr(l.Last).Commit)
	}
	return text.First(lo.Uniq(lo.Compact(commits)), maxLandmarks), cmp.Or(deployedErr, err)
}

// record takes in new sights, and then each identity in a commit of its own.
func record(ctx context.Context, f *Follower, r identity.Resolution, sights map[string]identity.Sight) (_ identity.Resolution, err error) {
	if len(sights)+len(r.Sights) > 0 {
		if err = f.DB.NoteSights(ctx, sights); err == nil {
			r, err = f.DB.Identities(ctx)
		}
	}
	for _, repository := range f.Access.Config.Repositories {
		if id := r.IDs[repository.Name]; err == nil && id != "" && !r.Recorded(identity.EntryOf(repository), id) {
			err = f.DB.Transact(ctx, func(tx records.Tx) error { return recordOne(ctx, f, tx, repository) })
		}
	}
	return r, err
}

func recordOne(ctx context.Context, f *Follower, tx records.Tx, repository deployment.Repository) error {
	e := identity.EntryOf(repository)
	before, sight, err := tx.RecordIdentity(ctx, e)
	renamed, moved := before.ID != "" && before.Name != e.Name, before.Address != "" && before.Address != e.Address
	if renamed || moved {
		detail := fmt.Sprintf("id %s; was %s", before.ID, cmp.Or(before.Name, before.ID))
		if moved {
			detail += ", at " + before.Address
		}
		tx.Audit(access.Itself, audit.Event{Action: "repository-move", Repository: e.Name, Detail: detail})
	}
	wasHeld := sight.Head != "" || sight.Error != "" || before.Forge != "" && sight.Forge != "" && sight.Forge != before.Forge
	if !renamed && !moved && !wasHeld {
		return err
	}
	// Meanwhile its events were ignored, and its deploys failed and were tried ever less often.
	tx.Delete(records.BranchKey(e.Name))
	if f.Access.Config.HasModules(e.Name) {
		tx.Enqueue(outbox.Tags, e.Name, nil)
	}
	if !repository.RegistryOnly && (e.OnForge || f.interval(repository) > 0) {
		tx.Enqueue(outbox.Branch, e.Name, nil)
		tx.Enqueue(outbox.Reconcile, e.Name, nil)
	}
	return err
}

// Admit refuses a job of a repository whose identity is in doubt.
func Admit(ctx context.Context, f *Follower, j run.Job) error {
	r, err := f.DB.Run(ctx, j.Ref.Run)
	if err != nil || r.Local() || f.Access.Config == nil {
		return err
	}
	held := f.DB.Held(ctx, r.Request.Repository)
	if access.IsRefusal(held) {
		if _, err = Identify(ctx, f); err == nil {
			// The run's repository may now have another name.
			r, err = f.DB.Run(ctx, r.ID)
		}
		held = cmp.Or(err, f.DB.Held(ctx, r.Request.Repository))
	}
	if repository, ok := f.Access.Config.Repository(r.Request.Repository); ok && held == nil && j.Kind == job.Checkout {
		return verify(ctx, f, repository)
	}
	return held
}

// verify notices that a forge has given a repository's name to another, which no
// setting shows. It also sees that nothing is deployed from an address that is not on record.
func verify(ctx context.Context, f *Follower, repository deployment.Repository) error {
	r, err := f.DB.Identities(ctx)
	id := r.IDs[repository.Name]
	if err != nil || id == "" {
		return cmp.Or(err, f.DB.Held(ctx, repository.Name))
	}
	sight, err := askForge(ctx, f, repository)
	if _, passing := errors.AsType[*forge.Throttled](err); passing {
		return err
	} else if err != nil {
		return access.Refuse(access.Conflict, "%v", err)
	} else if sight.Forge == r.Find(id).Forge && r.Recorded(identity.EntryOf(repository), id) {
		return nil
	}
	if _, err := record(ctx, f, r, map[string]identity.Sight{repository.Name: sight}); err != nil {
		return err
	}
	return f.DB.Held(ctx, repository.Name)
}

// heldPause is how often a held repository's tasks are looked at.
const heldPause = 30 * time.Second

// PutOff is the error for a task of a held repository, which waits to see whose it is.
func PutOff(ctx context.Context, f *Follower, name string) error {
	err := f.DB.Held(ctx, name)
	if access.IsRefusal(err) {
		return &outbox.Later{After: heldPause}
	}
	return err
}
