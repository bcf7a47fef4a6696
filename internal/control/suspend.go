package control

import (
	"context"
	"errors"
	"net/mail"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/store"
)

// Suspensions is an admin's power to keep a person out at once.
type Suspensions struct {
	DB     *records.DB
	Access *access.Authorizer
	Actor  access.Actor
}

func (s Suspensions) check(reason string) error {
	switch {
	case !s.Actor.Admin:
		return access.Refuse(access.Forbidden, "only the admins of deployment.yaml may suspend and reinstate people")
	case s.Access.Config == nil:
		return access.Refuse(access.NotFound, "only a deployment has people: give --server, or the --data of `stepform serve`")
	case len(reason) > maxComment:
		return access.Refuse(access.Invalid, "the reason has %d bytes, over the limit of %d", len(reason), maxComment)
	}
	return nil
}

// List returns the people who are suspended, by name.
func (s Suspensions) List(ctx context.Context) ([]access.Revocation, error) {
	if err := s.check(""); err != nil {
		return nil, err
	}
	all, err := store.List[access.Revocation](ctx, s.DB.Records, records.All(records.RevocationKey("")))
	slices.SortFunc(all, func(a, b access.Revocation) int { return strings.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(all, func(r access.Revocation) bool { return r.Suspension == nil }), err
}

// resolve also reports whether anyone could sign in under the name.
func (s Suspensions) resolve(name string) (string, bool) {
	name = strings.TrimSpace(name)
	if actor, known := access.ActorFor(s.Access.Config, name); known {
		return actor.Name, true
	}
	address, err := mail.ParseAddress(name)
	return strings.ToLower(name), s.Access.Config.Provider != nil && err == nil && address.Address == name
}

// Suspend ends all that a person holds, and refuses them by every channel. Doing it again changes nothing.
func (s Suspensions) Suspend(ctx context.Context, name, reason string) error {
	if err := s.check(reason); err != nil {
		return err
	}
	name, known := s.resolve(name)
	if !known {
		// A misspelling must not pass for a suspension.
		return access.Refuse(access.NotFound, "%.200q is not among the people or admins of deployment.yaml", name)
	} else if strings.EqualFold(name, s.Actor.Name) && !s.Actor.Local {
		return access.Refuse(access.Invalid, "you could not reinstate yourself: ask another admin, or end what you hold with `stepform logout %s`", name)
	}
	err := s.change(ctx, "suspend", name, reason, func(r *access.Revocation) error {
		if r.Suspension != nil {
			return errSuspended
		}
		r.Suspension = &access.Suspension{By: s.Actor.Name, Reason: strings.TrimSpace(reason), Since: r.At}
		return nil
	})
	if errors.Is(err, errSuspended) {
		return nil
	}
	return err
}

var errSuspended = errors.New("already suspended")

// Reinstate lets a person sign in again. What they held stays ended, since it may be why they were suspended.
func (s Suspensions) Reinstate(ctx context.Context, name, reason string) error {
	if err := s.check(reason); err != nil {
		return err
	}
	name, _ = s.resolve(name)
	return s.change(ctx, "reinstate", name, reason, func(r *access.Revocation) error {
		if r.Suspension == nil {
			return access.Refuse(access.NotFound, "%.200q is not suspended: `stepform suspend` lists who is", name)
		}
		r.Suspension = nil
		return nil
	})
}

func (s Suspensions) change(ctx context.Context, action, name, reason string, change func(*access.Revocation) error) error {
	event := audit.Event{Action: action, Detail: name}
	if reason = strings.TrimSpace(reason); reason != "" {
		event.Detail += ": " + reason
	}
	return s.DB.Transact(ctx, func(tx records.Tx) error {
		tx.Audit(s.Actor, event)
		return records.Revoke(ctx, tx, name, change)
	})
}
