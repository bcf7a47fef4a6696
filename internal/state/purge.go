package state

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/state/tfstate"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// atOnce is how many versions a purge deletes before it records how far it has got.
const atOnce = 100

// earlier returns the versions before the current one that still have their content, oldest first.
func earlier(head Head, versions []Version) []Version {
	left := slices.DeleteFunc(slices.Clone(versions), func(v Version) bool { return v.Number <= head.Purged || v.Object == head.Current.Object })
	slices.Reverse(left)
	return left
}

// Purge deletes the content of every version before keep, which must be the current one, and
// returns how many there were. Their records stay, so their lineages and serials are still known.
//
// It writes over each object. So no role on AWS needs the right to delete a state, and the bucket
// keeps what was there as an old version, which only a recovery role can read, until that expires.
func (s *Handle) Purge(ctx context.Context, keep int) (int, error) {
	head, versions, err := s.History(ctx)
	if err != nil {
		return 0, err
	} else if len(versions) == 0 {
		return 0, s.none()
	} else if keep != head.Current.Number {
		return 0, access.Refuse(access.Conflict, "the current version of the state of %s is %d, and not %d", s.name, head.Current.Number, keep)
	}
	doomed := earlier(head, versions)
	if len(doomed) == 0 {
		return 0, nil
	}
	raw, err := store.Read(ctx, s.store.DB.Objects, head.Current.Object)
	if err == nil {
		_, err = plan.ParseState(raw)
	}
	if err != nil {
		return 0, fmt.Errorf("reading the version that would be left: %w", err)
	}
	err = s.store.DB.Transact(ctx, func(tx records.Tx) error {
		now, err := store.GetOrZero[Head](ctx, tx, s.id.head())
		if err != nil {
			return err
		}
		ledger, err := s.atRest(ctx, tx.Reader, now, head.Current)
		if err == nil && (ledger.Dirty || head.Current.Run == "" && ledger.Applied == "") {
			err = access.Refuse(access.Conflict, "no run has ended well with version %d of the state of %s, so the earlier ones may still be needed: first run `stepform run --stack %s`",
				keep, s.name, text.ShellQuote(s.name))
		}
		tx.Audit(s.actor, s.event("state-purge", fmt.Sprintf("versions %d to %d", doomed[0].Number, keep-1)))
		return err
	})
	if err != nil {
		return 0, err
	}
	for some := range slices.Chunk(doomed, atOnce) {
		err := store.Each(some, func(v Version) error { return s.store.DB.Objects.Put(ctx, v.Object, []byte(tombstone)) })
		if err == nil {
			_, err = store.Update(ctx, s.store.DB.Records, s.id.head(), func(head *Head) error {
				head.Purged = max(head.Purged, some[len(some)-1].Number)
				return nil
			})
		}
		if err != nil {
			return 0, err
		}
	}
	return len(doomed), nil
}

var errClear = errors.New("the version is in clear")

// LeftInClear reports whether a history's current version is encrypted and an earlier one is not.
// It looks at the oldest, since those are from before the encryption.
func (s *Handle) LeftInClear(ctx context.Context, head Head, versions []Version) bool {
	check := func(v Version) error {
		body, err := s.store.DB.Objects.Open(ctx, v.Object)
		if err != nil {
			return err
		}
		defer body.Close()
		if !tfstate.Encrypted(body) {
			return errClear
		}
		return nil
	}
	// A history must be shown even when objects cannot be read.
	left := text.First(earlier(head, versions), atOnce)
	return len(left) > 0 && check(head.Current) == nil && errors.Is(store.Each(left, check), errClear)
}
