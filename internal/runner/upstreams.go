package runner

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/hashicorp/hcl/v2"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/stack"
)

// upstreams is a session as it reads the kept states of other stacks.
type upstreams struct{ *session }

// placeOutputs puts each upstream's outputs where terraform_remote_state will
// look for them. It returns the upstreams that have no state yet.
func (u upstreams) placeOutputs(ctx context.Context) (stateless []string, err error) {
	for _, read := range u.Work.Stack.Reads {
		state, withheld, err := u.broker.ReadOutputs(ctx, read.Stack)
		if withheld {
			u.withheldUpstreams = append(u.withheldUpstreams, read.Stack)
		}
		switch {
		case err != nil:
		case withheld && len(state) == 0:
			err = u.tree.RemoveAll(read.Path)
		case len(state) == 0 || string(state) == "null":
			stateless, err = append(stateless, read.Stack), u.tree.RemoveAll(read.Path)
		default:
			err = u.put(read.Path, state)
		}
		if err != nil {
			return nil, fmt.Errorf("getting the outputs of %s: %w", read.Stack, err)
		}
	}
	return stateless, nil
}

// maskUpstreams hides the upstreams' sensitive outputs, whose mark terraform_remote_state
// drops. It comes before init. An encrypted state that the stack has no key for is
// taken away, so that nothing of it can be shown, and its stack is returned.
func (u upstreams) maskUpstreams(ctx context.Context) (sealed []string, err error) {
	u.upstreamSecrets = map[string][]string{}
	for _, read := range u.Work.Stack.Reads {
		state, _ := u.tree.ReadFile(read.Path)
		outputs, unread := plan.StateOutputs(state)
		if errors.Is(unread, plan.ErrEncrypted) {
			if state, err = u.decrypt(ctx, read, state); err != nil {
				return nil, fmt.Errorf("reading the encrypted state of %s: %w", read.Stack, err)
			}
			if outputs, unread = plan.StateOutputs(state); unread != nil {
				sealed, err = append(sealed, read.Stack), u.tree.RemoveAll(read.Path)
			}
		}
		var names []string
		for name, output := range outputs {
			if output.Sensitive {
				names = append(names, name)
				hideValues(u.secrets, plan.Scalars(output.Value))
			}
		}
		u.upstreamSecrets[filepath.Join(u.tree.Name(), read.Path)] = names
		if err != nil {
			return nil, err
		}
	}
	if u.stateFile != "" {
		// The stack's own init comes next.
		u.stateFile, err = "", errors.Join(u.tree.RemoveAll(u.inStack(u.override)), u.tree.RemoveAll(u.inStack(backendRecord)))
	}
	return sealed, err
}

// decrypt has the engine take an upstream's state for the stack's own, and try each
// of the stack's methods of encryption on it. It returns nothing if none fits.
func (u upstreams) decrypt(ctx context.Context, read stack.Read, state []byte) ([]byte, error) {
	if u.cli.Name != engine.OpenTofu {
		return nil, nil
	}
	u.log.Say("looking for the sensitive outputs in the encrypted state of %s", read.Stack)
	if u.stateFile == "" {
		if err := u.initOn(ctx, nil); err != nil {
			return nil, err
		}
	}
	if err := os.WriteFile(u.stateFile, state, 0o600); err != nil {
		return nil, err
	}
	for _, method := range encryptionMethodsOf(u.stackDir, u.env[job.Encryption]) {
		settings, err := encryption{method: method}.withoutFallback(u.env[job.Encryption])
		if err != nil {
			return nil, err
		}
		if state, err := u.cli.PullStateWith(ctx, map[string]string{job.Encryption: settings}); engine.Diagnostics(err) == "" {
			return state, err
		}
	}
	return nil, nil
}

// encryptionMethodsOf names the methods that have a key, as in method.aes_gcm.new.
func encryptionMethodsOf(dir, env string) (methods []string) {
	for _, settings := range encryptionSettings(dir, env) {
		content, _, _ := settings.PartialContent(&hcl.BodySchema{Blocks: []hcl.BlockHeaderSchema{{Type: "method", LabelNames: []string{"type", "name"}}}})
		for _, block := range content.Blocks {
			if name := "method." + block.Labels[0] + "." + block.Labels[1]; block.Labels[0] != "unencrypted" && !slices.Contains(methods, name) {
				methods = append(methods, name)
			}
		}
	}
	return methods
}
