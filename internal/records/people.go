package records

import (
	"context"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/store"
)

// Revocation returns what has been taken from a person, which is usually nothing.
func Revocation(ctx context.Context, from store.Reader, name string) (access.Revocation, error) {
	return store.GetOrZero[access.Revocation](ctx, from, RevocationKey(name))
}

// Revoke ends all that a person holds, and changes the rest of their record. change may be nil.
func Revoke(ctx context.Context, tx Tx, name string, change func(*access.Revocation) error) error {
	r, err := Revocation(ctx, tx, name)
	if r.Name, r.At = name, tx.db.Now(); err == nil && change != nil {
		err = change(&r)
	}
	if err == nil {
		tx.Put(RevocationKey(name), r)
	}
	return err
}

// RefuseSuspended returns a Refusal for a person who is suspended.
func RefuseSuspended(ctx context.Context, from store.Reader, name string) error {
	r, err := Revocation(ctx, from, name)
	if err != nil {
		return err
	}
	return r.Refusal()
}
