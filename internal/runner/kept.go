package runner

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/google/uuid"
	"golang.org/x/time/rate"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/text"
)

const (
	// statePoll is how often the engine's file is looked at while it may change.
	statePoll = 50 * time.Millisecond
	// storeDelay gathers a burst of changes into one version, and a short apply's all.
	storeDelay = time.Second
	// A busy apply stores storeBurst versions at that pace, and then one in each storeEvery.
	storeBurst, storeEvery = 20, 10 * time.Second
)

// keptState is the stack's kept state in a file, which the engine has as its local backend.
type keptState struct {
	*claimedJob
	// dir is the job's directory.
	dir, file string
	// stored is the version that the broker has, and latest the last whole one that the file had.
	stored, latest []byte
	// unwritten, if a command sets it, is a last version that it could not put in the file.
	unwritten []byte
}

// ahead reports whether there is a version that the broker does not have.
func (k *keptState) ahead() bool { return !bytes.Equal(k.latest, k.stored) }

// changed reports whether something has written another state to the file.
func (k *keptState) changed() bool {
	state, err := os.ReadFile(k.file)
	return err == nil && !bytes.Equal(state, k.stored)
}

// writing runs an engine command that may write the state. Kept state is locked
// meanwhile, and stored as it changes. It fails with errStale if that has moved since init.
func (s *session) writing(ctx context.Context, command func(context.Context) error) error {
	k := s.kept
	if k == nil {
		return command(ctx)
	}
	id := uuid.NewString()
	if err := k.lock(id); err != nil {
		return err
	}
	err := k.storing(ctx, command)
	// An engine that died has left its own lock. What it had under way is in no state.
	if _, missing := os.Stat(filepath.Join(filepath.Dir(k.file), ".terraform.tfstate.lock.info")); err != nil && missing == nil {
		return k.stillLocked(id, err)
	}
	return k.unlock(id, err)
}

func (k *keptState) lock(id string) error {
	var answer job.LockAnswer
	if err := k.broker.Call(k.lasting, job.RouteStateLock, job.Lock{ID: id}, &answer); err != nil {
		return fmt.Errorf("locking the state: %w", err)
	}
	if holder := answer.Holder; holder != nil {
		return fmt.Errorf("the state is locked by run %s since %s, with lock id %s. If that run is over, run `stepform state unlock %s`",
			holder.Run, holder.Since.UTC().Format(time.RFC3339), holder.ID, text.ShellQuote(k.Work.Stack.Name))
	}
	// Only what is read under the lock can be trusted to stay.
	current, err := k.broker.ReadState(k.lasting)
	if err == nil && !bytes.Equal(current, k.stored) {
		err = errStale
	}
	if err != nil {
		return k.unlock(id, err)
	}
	return nil
}

// unlock adds its own failure to that of the work which was done under the lock.
func (k *keptState) unlock(id string, failure error) error {
	if err := k.broker.Call(k.lasting, job.RouteStateUnlock, job.Lock{ID: id}, nil); err != nil {
		return k.stillLocked(id, errors.Join(failure, fmt.Errorf("unlocking the state: %w", err)))
	}
	return failure
}

func (k *keptState) stillLocked(id string, failure error) error {
	return fmt.Errorf("the state is still locked, with lock id %s. Check what was applied, then run `stepform state unlock %s`\n\n%w",
		id, text.ShellQuote(k.Work.Stack.Name), failure)
}

// storing stores the file while command runs, and once more when it has ended.
func (k *keptState) storing(ctx context.Context, command func(context.Context) error) error {
	unstored := filepath.Join(k.dir, unstoredLink)
	if err := errors.Join(os.RemoveAll(unstored), os.Symlink(k.file, unstored)); err != nil {
		return err
	}
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	ended, followed := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(followed)
		if err := k.follow(ended); err != nil {
			// Whatever else the engine made might be recorded nowhere.
			interrupt(err)
		}
	}()
	failure := command(ctx)
	close(ended)
	<-followed
	if failure != nil && ctx.Err() != nil {
		failure = errors.Join(failure, context.Cause(ctx))
	}

	whole := k.unwritten == nil && k.read()
	if k.unwritten != nil {
		k.latest, k.unwritten = k.unwritten, nil
	}
	err := k.store()
	if !whole {
		// The engine empties the file before each write, and may have got no further.
		failure = errors.Join(failure, os.WriteFile(k.file, k.latest, 0o600))
	}
	if err != nil {
		return errors.Join(err, failure)
	}
	return errors.Join(failure, os.Remove(unstored))
}

// follow stores the file's changes until ended is closed.
func (k *keptState) follow(ended <-chan struct{}) error {
	versions := rate.NewLimiter(rate.Every(storeEvery), storeBurst)
	var seen os.FileInfo
	var due time.Time
	for pause := statePoll; ; {
		select {
		case <-ended:
			return nil
		case <-time.After(pause):
		}
		began := time.Now()
		// A file's time is coarse, so a second write may not have moved a recent one.
		if info, err := os.Stat(k.file); err == nil && (seen == nil || !info.ModTime().Equal(seen.ModTime())) && k.read() && began.Sub(info.ModTime()) > statePoll {
			seen = info
		}
		// Reading a large state must not take the engine's processor.
		pause = max(statePoll, 4*time.Since(began))
		if due.IsZero() && k.ahead() {
			due = began.Add(max(storeDelay, versions.Reserve().Delay()))
		}
		if !due.IsZero() && began.After(due) {
			if err := k.store(); err != nil {
				return err
			}
			due = time.Time{}
		}
	}
}

// read takes the file for the latest version, if it is whole. The engine writes
// it in place, so one read alone could have parts of two versions.
func (k *keptState) read() bool {
	state, err := os.ReadFile(k.file)
	again, _ := os.ReadFile(k.file)
	if err != nil || !bytes.Equal(state, again) || !json.Valid(state) {
		return false
	}
	k.latest = state
	return true
}

func (k *keptState) store() error {
	if !k.ahead() {
		return nil
	}
	err := k.broker.WriteState(k.lasting, k.latest)
	if err == nil {
		k.stored = k.latest
	}
	return err
}
