package api

import (
	"context"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/control"
)

// Suspend names a person to suspend or reinstate, by their email or IAM ARN.
type Suspend struct {
	Name   string `json:"name"`
	Reason string `json:"reason,omitempty"`
}

// Suspension is a person who is kept out.
type Suspension struct {
	Name   string    `json:"name"`
	By     string    `json:"by"`
	Reason string    `json:"reason,omitempty"`
	Since  time.Time `json:"since"`
	// Listed is false for a name that deployment.yaml does not have, which only an identity provider could send.
	Listed bool `json:"listed"`
}

// Suspensions lists everyone who is suspended.
type Suspensions struct {
	Suspensions []Suspension `json:"suspensions"`
}

func suspensionsOf(c *call) control.Suspensions {
	return control.Suspensions{DB: c.DB, Access: c.Access, Actor: c.actor}
}

func listSuspensions(c *call, ctx context.Context, _ none) (Suspensions, error) { //nolint:revive // The order is that of a method expression.
	all, err := suspensionsOf(c).List(ctx)
	out := Suspensions{Suspensions: []Suspension{}}
	for _, r := range all {
		_, listed := access.ActorFor(c.Access.Config, r.Name)
		out.Suspensions = append(out.Suspensions, Suspension{r.Name, r.Suspension.By, r.Suspension.Reason, r.Suspension.Since, listed})
	}
	return out, err
}

// changeSuspension makes a route that answers with who is suspended afterwards.
func changeSuspension(change func(control.Suspensions, context.Context, string, string) error) func(*call, context.Context, Suspend) (Suspensions, error) {
	return func(c *call, ctx context.Context, in Suspend) (Suspensions, error) {
		if err := change(suspensionsOf(c), ctx, in.Name, in.Reason); err != nil {
			return Suspensions{}, err
		}
		return listSuspensions(c, ctx, none{})
	}
}

// People is the part of a Client that suspends and reinstates.
type People struct{ Client *Client }

func (p People) Suspensions(ctx context.Context) (Suspensions, error) {
	return get[Suspensions](ctx, p.Client, "/suspensions", nil)
}

func (p People) Suspend(ctx context.Context, request Suspend) (Suspensions, error) {
	return post[Suspensions](ctx, p.Client, "/suspend", request)
}

func (p People) Reinstate(ctx context.Context, request Suspend) (Suspensions, error) {
	return post[Suspensions](ctx, p.Client, "/reinstate", request)
}
