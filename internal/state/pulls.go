package state

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/state/tfstate"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// A file does not say which version it was made from: whoever edits it sets its serial. And one that
// was pulled before an apply added a resource is the same as a fresh one with that resource removed.
// So each person's last pulls are on record, and a push is compared with the one that it came from.

const (
	maxPulls = 5
	// maxSearch bounds the versions that are read to place a file which was not pulled.
	maxSearch = 20
)

// pulls are the versions of which one person has a copy, the latest taken first.
type pulls []int

func (s *Handle) pullsKey() store.Key {
	return records.StatePullsKey(s.id.Repository, s.id.State, s.actor.Name)
}

func (s *Handle) notePull(ctx context.Context, tx records.Tx, number int) error {
	had, err := store.GetOrZero[pulls](ctx, tx, s.pullsKey())
	had = slices.DeleteFunc(had, func(n int) bool { return n == number })
	tx.Put(s.pullsKey(), text.First(append(pulls{number}, had...), maxPulls))
	return err
}

// pulled records a download that stands for that version.
func (s *Handle) pulled(ctx context.Context, number int, event audit.Event) error {
	return s.store.DB.Transact(ctx, func(tx records.Tx) error {
		tx.Audit(s.actor, event)
		return s.notePull(ctx, tx, number)
	})
}

// version returns one that is not the current one.
func (s *Handle) version(ctx context.Context, number int) (Version, error) {
	return store.Get[Version](ctx, s.store.DB.Records, records.StateVersionKey(s.id.Repository, s.id.State, number))
}

// objects returns those of a version, if it can be read. Version 0 has none.
func (s *Handle) objects(ctx context.Context, head Head, number int) (all tfstate.Objects, readable bool, err error) {
	v := head.Current
	if number <= head.Purged || number > v.Number {
		return nil, number == 0, nil
	} else if number < v.Number {
		if v, err = s.version(ctx, number); err != nil {
			return nil, false, err
		}
	}
	raw, err := store.Read(ctx, s.store.DB.Objects, v.Object)
	if file, unreadable := tfstate.Read(raw); err == nil && unreadable == nil {
		return file.Objects(), true, nil
	}
	return nil, false, err
}

// keepsLaterWrites refuses a file that would undo what was written after it was pulled.
func (s *Handle) keepsLaterWrites(ctx context.Context, head Head, raw []byte) error {
	had, err := store.GetOrZero[pulls](ctx, s.store.DB.Records, s.pullsKey())
	if err != nil {
		return err
	}
	current, readable, err := s.objects(ctx, head, head.Current.Number)
	if err != nil {
		return err
	}
	again := fmt.Sprintf("Run `stepform state pull %s` again and repeat the edit, or replace the state with --force", text.ShellQuote(s.name))
	file, unreadable := tfstate.Read(raw)
	if !readable || unreadable != nil {
		if len(had) > 0 && had[0] == head.Current.Number {
			return nil
		}
		return access.Refuse(access.Conflict, "you have not pulled the current version of the state of %s, and the file may lack some of it: "+
			"an encrypted or unreadable state cannot be compared. %s", s.name, again)
	}
	pushed := file.Objects()
	if len(current.Without(pushed))+len(pushed.Without(current)) == 0 {
		return nil
	}
	base, err := s.origin(ctx, head, had, pushed, current)
	if err != nil {
		return err
	}
	const few = 20
	var undone []string
	dropped, restored := tfstate.Undoes(pushed, base, current)
	if len(dropped) > 0 {
		undone = append(undone, "drop "+text.List(dropped, few))
	}
	if len(restored) > 0 {
		undone = append(undone, "bring back an earlier "+text.List(restored, few))
	}
	if len(undone) == 0 {
		return nil
	}
	return access.Refuse(access.Conflict, "the state of %s has been written since the file was pulled, and the file would %s. %s", s.name, strings.Join(undone, ", and "), again)
}

// origin returns the objects of the version that pushed was made from. In doubt it takes
// an earlier one, which can only lead to a refusal.
func (s *Handle) origin(ctx context.Context, head Head, had pulls, pushed, current tfstate.Objects) (tfstate.Objects, error) {
	var base tfstate.Objects
	from := 0
	for i, number := range had {
		if i > 0 && number >= from {
			continue
		}
		objects, _, err := s.objects(ctx, head, number)
		if err != nil {
			return nil, err
		}
		// An earlier pull is meant if the file has something that was gone by the later one.
		if i == 0 || tfstate.Knows(pushed, base, objects) {
			base, from = objects, number
		}
	}
	if from > 0 && !tfstate.Knows(pushed, base, current) {
		return base, nil
	}
	// It came from a colleague, a runner or a backup, so it is as new as the last write that it knows.
	after := current
	for number := head.Current.Number - 1; number >= max(from, head.Current.Number-maxSearch); number-- {
		before, readable, err := s.objects(ctx, head, number)
		if err != nil || !readable {
			return base, err
		}
		if tfstate.Knows(pushed.Without(base), before, after) {
			return after, nil
		}
		after = before
	}
	return base, nil
}
