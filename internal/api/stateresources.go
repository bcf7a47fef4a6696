package api

import (
	"context"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/state/tfstate"
)

// StateAddresses names modules, resources or instances in a kept state.
type StateAddresses struct {
	StateRef
	Addresses []string `json:"addresses,omitempty"`
}

// StateListing has the instances in one version of a state.
type StateListing struct {
	Version   int      `json:"version"`
	Addresses []string `json:"addresses"`
}

// StateAddress names one instance in a kept state.
type StateAddress struct {
	StateRef
	Address string `json:"address"`
}

// StateInstance is an instance in one version of a state.
type StateInstance struct {
	Version  int          `json:"version"`
	Address  string       `json:"address"`
	Provider string       `json:"provider"`
	Tainted  bool         `json:"tainted,omitempty"`
	Values   []StateValue `json:"values"`
	// Hidden is true when no value is given, because the state may not mark all of the instance's secrets.
	Hidden bool `json:"hidden,omitempty"`
}

// StateValue is one of an instance's values, as a plan shows it.
type StateValue struct {
	Path  string `json:"path"`
	Value string `json:"value"`
}

// StateReaddress gives a module, a resource or an instance another address.
type StateReaddress struct {
	StateRef
	StateFromTo
}

// StateFromTo is an address, and the one that takes its place.
type StateFromTo struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// StateEdit is the version that a mv or a rm wrote, and what that did.
type StateEdit struct {
	StateVersion
	Moved   []StateFromTo `json:"moved,omitempty"`
	Removed []string      `json:"removed,omitempty"`
}

// StatePurge deletes the content of a kept state's earlier versions.
type StatePurge struct {
	StateRef
	// Keep is the number of the current version, as the caller has seen it.
	Keep int `json:"keep"`
}

// StatePurged counts the versions whose content a purge deleted.
type StatePurged struct {
	Purged int `json:"purged"`
	Kept   int `json:"kept"`
}

func listState(c *call, ctx context.Context, in StateAddresses) (StateListing, error) {
	state, err := c.state(ctx, in.StateRef)
	if err != nil {
		return StateListing{}, err
	}
	version, addresses, err := state.List(ctx, in.Addresses)
	return StateListing{Version: version.Number, Addresses: addresses}, err
}

func showState(c *call, ctx context.Context, in StateAddress) (StateInstance, error) {
	state, err := c.state(ctx, in.StateRef)
	if err != nil {
		return StateInstance{}, err
	}
	version, i, err := state.Show(ctx, in.Address)
	values := each(i.Values, func(a plan.Attribute) StateValue { return StateValue{Path: a.Path, Value: a.After} })
	return StateInstance{Version: version.Number, Address: i.Address, Provider: i.Provider, Tainted: i.Tainted, Values: values, Hidden: i.Hidden}, err
}

func readdressState(c *call, ctx context.Context, in StateReaddress) (StateEdit, error) {
	state, err := c.state(ctx, in.StateRef)
	if err != nil {
		return StateEdit{}, err
	}
	version, moved, err := state.Readdress(ctx, in.From, in.To)
	return StateEdit{StateVersion: viewVersion(version), Moved: each(moved, func(m tfstate.Moved) StateFromTo { return StateFromTo(m) })}, err
}

func removeFromState(c *call, ctx context.Context, in StateAddresses) (StateEdit, error) {
	state, err := c.state(ctx, in.StateRef)
	if err != nil {
		return StateEdit{}, err
	}
	version, removed, err := state.Remove(ctx, in.Addresses)
	return StateEdit{StateVersion: viewVersion(version), Removed: removed}, err
}

func purgeState(c *call, ctx context.Context, in StatePurge) (StatePurged, error) {
	state, err := c.state(ctx, in.StateRef)
	if err != nil {
		return StatePurged{}, err
	}
	purged, err := state.Purge(ctx, in.Keep)
	return StatePurged{Purged: purged, Kept: in.Keep}, err
}

// ListState lists the instances at the addresses, or all of them.
func (c *Client) ListState(ctx context.Context, request StateAddresses) (StateListing, error) {
	return post[StateListing](ctx, c, "/state/list", request)
}

// ShowState returns an instance without its sensitive values.
func (c *Client) ShowState(ctx context.Context, request StateAddress) (StateInstance, error) {
	return post[StateInstance](ctx, c, "/state/show", request)
}

// ReaddressState is the engines' `state mv`.
func (c *Client) ReaddressState(ctx context.Context, request StateReaddress) (StateEdit, error) {
	return post[StateEdit](ctx, c, "/state/mv", request)
}

// RemoveFromState is the engines' `state rm`.
func (c *Client) RemoveFromState(ctx context.Context, request StateAddresses) (StateEdit, error) {
	return post[StateEdit](ctx, c, "/state/rm", request)
}

// PurgeState deletes the content of a kept state's earlier versions.
func (c *Client) PurgeState(ctx context.Context, request StatePurge) (StatePurged, error) {
	return post[StatePurged](ctx, c, "/state/purge", request)
}
