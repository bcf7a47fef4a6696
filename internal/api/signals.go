package api

import (
	"context"
	"net/url"

	"github.com/stepform/stepform/internal/run"
)

// Signal raises a signal or, with Clear, lowers it.
type Signal struct {
	Repository string `json:"repository,omitempty"`
	Name       string `json:"name"`
	Clear      bool   `json:"clear,omitempty"`
}

// Signals lists a repository's raised signals.
type Signals struct {
	Signals []RunSignal `json:"signals"`
	// Woken has the stacks that were waiting for the signal just raised.
	Woken []Woken `json:"woken,omitempty"`
}

// Woken is a stack that a signal has let go on.
type Woken struct {
	Run  string `json:"run"`
	Path string `json:"path"`
}

// Signal raises or lowers a signal.
func (c *Client) Signal(ctx context.Context, request Signal) (Signals, error) {
	return post[Signals](ctx, c, "/signals", request)
}

// Signals lists the raised signals.
func (c *Client) Signals(ctx context.Context, repository string) (Signals, error) {
	return get[Signals](ctx, c, "/signals", url.Values{"repository": {repository}})
}

func (c *call) signals(ctx context.Context, _ none) (Signals, error) {
	return c.raised(ctx, c.query.Get("repository"))
}

func (c *call) raised(ctx context.Context, repository string) (Signals, error) {
	signals, err := c.Control.Signals(ctx, c.actor, repository)
	return Signals{Signals: each(signals, func(s run.Signal) RunSignal { return RunSignal(s) })}, err
}

func (c *call) signal(ctx context.Context, in Signal) (Signals, error) {
	woken, err := c.Control.Signal(ctx, c.actor, in.Repository, in.Name, !in.Clear)
	if err != nil {
		return Signals{}, err
	}
	out, err := c.raised(ctx, in.Repository)
	for _, s := range woken {
		out.Woken = append(out.Woken, Woken{Run: s.Run, Path: s.Name()})
	}
	return out, err
}
