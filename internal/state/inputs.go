package state

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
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
	inputs, read, size := job.Exports{}, map[string]job.Exports{}, 0
	for _, input := range s.Source.Spec.Inputs {
		ledger, err := k.DB.Ledger(ctx, s.Repository, input.Stack)
		if err != nil {
			return nil, "", err
		}
		key, isState, err := k.outputsAt(ctx, s.Repository, ledger, input)
		if err == nil && key != "" && read[key] == nil {
			read[key], err = k.readOutputs(ctx, key, isState)
		}
		if err != nil {
			return nil, "", fmt.Errorf("reading the outputs of %s: %w", input.Stack, err)
		}
		value, ok := read[key][input.Output]
		if exported := ledger.Exports[input.Output]; !ok && s.Destroy && exported != "" {
			// The upstream may have dropped an output together with the last stack to take it.
			former, err := k.readOutputs(ctx, exported, false)
			if err != nil {
				return nil, "", fmt.Errorf("reading the former outputs of %s: %w", input.Stack, err)
			}
			value, ok = former[input.Output]
		}
		if !ok {
			return nil, missingInput(s, input, ledger, key != ""), nil
		}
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

// outputsAt prefers a kept state, which has every output, to what a job exported.
func (k Store) outputsAt(ctx context.Context, repository string, upstream run.Ledger, input flow.Input) (key string, isState bool, err error) {
	if upstream.Last == nil || upstream.Last.Spec.State.Kept {
		head, err := k.Head(ctx, ID{Repository: repository, State: upstream.StateID(input.Stack)})
		if err != nil || head.Current.Number > 0 {
			return head.Current.Object, true, err
		}
	}
	return upstream.Exports[input.Output], false, nil
}

// readOutputs takes what cannot be read of an export for absent, since asking again would not help.
func (k Store) readOutputs(ctx context.Context, key string, isState bool) (job.Exports, error) {
	if isState {
		kept, err := store.ReadJSON[struct{ Outputs job.Exports }](ctx, k.DB.Objects, key)
		return kept.Outputs, err
	}
	body, err := k.DB.Objects.Open(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer body.Close()
	raw, err := io.ReadAll(io.LimitReader(body, 2*job.MaxExports))
	var exports job.Exports
	if err != nil || json.Unmarshal(raw, &exports) != nil {
		return nil, err
	}
	return exports, nil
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
