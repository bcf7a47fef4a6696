package state

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// Inputs returns the upstream outputs that feed a stack, by variable. When one
// does not exist yet, missing says which. unreviewed is true in a deployment's preview.
func (k Store) Inputs(ctx context.Context, s run.Stack, unreviewed bool) (inputs job.Exports, missing string, err error) {
	if len(s.Source.Spec.Inputs) == 0 {
		return nil, "", nil
	}
	inputs, read, size := job.Exports{}, objects{k.DB.Objects, map[string]outputs{}}, 0
	for _, input := range s.Source.Spec.Inputs {
		ledger, err := k.DB.Ledger(ctx, s.Repository, input.Stack)
		if err != nil {
			return nil, "", err
		}
		value, onRecord, err := k.output(ctx, s, ledger, input, read)
		if err != nil {
			return nil, "", fmt.Errorf("reading the outputs of %s: %w", input.Stack, err)
		} else if value.Value == nil {
			return nil, missingInput(s, input, ledger, onRecord), nil
		}
		value.Sensitive = value.Sensitive || slices.Contains(ledger.SecretPaths.Outputs(), input.Output)
		if value.Sensitive && unreviewed {
			// Unreviewed code chooses its own inputs, so it gets no secret that the stack was not given before.
			own, err := k.DB.Ledger(ctx, s.Repository, s.Name())
			if err != nil || own.Last == nil || !slices.Contains(own.Last.Spec.Inputs, input) {
				return nil, fmt.Sprintf("it waits for the sensitive output %s of %s, which a preview gets only once the stack has been deployed with it", input.Output, input.Stack), err
			}
		}
		if size += len(value.Value); size > job.MaxExports {
			return nil, fmt.Sprintf("its inputs have more than %d KB together", job.MaxExports>>10), nil
		}
		inputs[input.Variable] = value
	}
	return inputs, "", nil
}

// AlreadyReads reports whether a stack reads a kept state on the default branch.
// It goes by the state's id, since unreviewed code chooses the stacks' names. Unmarked
// names the outputs of that state that hold a secret, and are not called sensitive.
func (k Store) AlreadyReads(ctx context.Context, s run.Stack, stateID string) (reads bool, unmarked []string, err error) {
	catalog, err := k.DB.Catalog(ctx, s.Repository)
	if err != nil {
		return false, nil, err
	}
	all, err := k.DB.Ledgers(ctx, s.Repository)
	if err != nil {
		return false, nil, err
	}
	ledgers := lo.KeyBy(all, func(l run.Ledger) string { return l.Name })
	name := cmp.Or(s.MovedFrom, s.Name())
	upstreams := catalog[name].Reads
	if own := ledgers[name]; own.Last != nil && (catalog == nil || own.Last.Spec.Fingerprint == catalog[name].Fingerprint) {
		// An earlier release's catalog does not say.
		upstreams = own.Last.Spec.ReadStacks()
	}
	for _, ledger := range all {
		if ledger.StateID(ledger.Name) == stateID {
			unmarked = append(unmarked, ledger.SecretPaths.Outputs()...)
		}
	}
	return slices.ContainsFunc(upstreams, func(name string) bool { return ledgers[name].StateID(name) == stateID }), unmarked, nil
}

// output prefers a kept state, which has every output, to what a job exported.
// The value is empty if there is none, and onRecord is then true if that is certain.
func (k Store) output(ctx context.Context, s run.Stack, upstream run.Ledger, input flow.Input, read objects) (value plan.Output, onRecord bool, err error) {
	var kept outputs
	if upstream.KeepsState() {
		head, err := k.Head(ctx, ID{Repository: s.Repository, State: upstream.StateID(input.Stack)})
		if err == nil {
			kept, err = read.state(ctx, head.Current.Object)
		}
		if err != nil {
			return value, false, err
		}
	}
	// The upstream may have dropped an output together with the last stack to take it.
	if own, ok := kept.values[input.Output]; ok || kept.values != nil && !s.Destroy {
		return own.Output, true, nil
	}
	key := upstream.Exports[input.Output]
	exported, err := read.exports(ctx, key)
	export := exported.values[input.Output]
	if kept.encrypted != "" && export.From != kept.encrypted && export.Value != nil {
		// Only a job with the key can tell what a push or a failed apply has made of it.
		return value, false, err
	}
	return export.Output, key != "" || kept.values != nil, err
}

// outputs are those in a kept state, or those that a job exported.
type outputs struct {
	values map[string]job.Export
	// encrypted is the plan.StateVersion of a state whose values cannot be read.
	encrypted string
}

// objects reads each object once. The empty key has no outputs.
type objects struct {
	store.Objects
	seen map[string]outputs
}

func (o objects) state(ctx context.Context, key string) (outputs, error) {
	if found, ok := o.seen[key]; ok || key == "" {
		return found, nil
	}
	raw, err := store.Read(ctx, o.Objects, key)
	if err != nil {
		return outputs{}, err
	}
	var file struct {
		Outputs    map[string]job.Export `json:"outputs"`
		Encryption string                `json:"encryption_version"`
	}
	if err = json.Unmarshal(raw, &file); file.Encryption != "" {
		o.seen[key] = outputs{encrypted: plan.StateVersion(raw)}
	} else {
		// A state without outputs is not the same as no state.
		o.seen[key] = outputs{values: lo.Assign(file.Outputs)}
	}
	return o.seen[key], err
}

// exports takes what cannot be read for absent, since asking again would not help.
func (o objects) exports(ctx context.Context, key string) (outputs, error) {
	found, ok := o.seen[key]
	if ok || key == "" {
		return found, nil
	}
	body, err := o.Open(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return found, nil
	} else if err != nil {
		return found, err
	}
	defer body.Close()
	raw, err := io.ReadAll(io.LimitReader(body, 2*job.MaxExports))
	if err != nil || json.Unmarshal(raw, &found.values) != nil {
		return outputs{}, err
	}
	o.seen[key] = found
	return found, nil
}

func missingInput(s run.Stack, input flow.Input, upstream run.Ledger, hasOutputs bool) string {
	switch {
	case s.Kind != run.Deploy:
		return fmt.Sprintf("it waits for the output %s of %s", input.Output, input.Stack)
	case hasOutputs && upstream.Last != nil:
		return fmt.Sprintf("its variable %s takes the output %s of %s, which has no such output, or a null one", input.Variable, input.Output, input.Stack)
	}
	return fmt.Sprintf("its variable %s takes the output %s of %s, which is not on record: run `stepform run --stack %s` first",
		input.Variable, input.Output, input.Stack, text.ShellQuote(input.Stack))
}
