package runner

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/hashicorp/hcl/v2"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/stack"
)

// placeOutputs puts each upstream's outputs where terraform_remote_state will
// look for them. It returns the upstreams that have no state yet.
func (p *planJob) placeOutputs(ctx context.Context) (stateless []string, err error) {
	for _, read := range p.Work.Stack.Reads {
		state, err := p.broker.ReadOutputs(ctx, read.Stack)
		switch {
		case err != nil:
		case len(state) == 0 || string(state) == "null":
			stateless, err = append(stateless, read.Stack), p.tree.RemoveAll(read.Path)
		default:
			err = p.put(read.Path, state)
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
func (s *session) maskUpstreams(ctx context.Context) (sealed []string, err error) {
	for _, read := range s.Work.Stack.Reads {
		state, _ := s.tree.ReadFile(read.Path)
		outputs, unread := plan.StateOutputs(state)
		if errors.Is(unread, plan.ErrEncrypted) {
			if state, err = s.decrypt(ctx, read, state); err != nil {
				return nil, fmt.Errorf("reading the encrypted state of %s: %w", read.Stack, err)
			}
			if outputs, unread = plan.StateOutputs(state); unread != nil {
				sealed, err = append(sealed, read.Stack), s.tree.RemoveAll(read.Path)
			}
		}
		for name, output := range outputs {
			if output.Sensitive {
				s.upstreamSecrets = append(s.upstreamSecrets, name)
				s.secrets.AddJSON(output.Value)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	if s.stateFile != "" {
		// The stack's own init comes next.
		s.stateFile, err = "", errors.Join(s.tree.RemoveAll(s.inStack(s.override)), s.tree.RemoveAll(s.inStack(backendRecord)))
	}
	return sealed, err
}

// decrypt has the engine take an upstream's state for the stack's own, and try each
// of the stack's methods of encryption on it. It returns nothing if none fits.
func (s *session) decrypt(ctx context.Context, read stack.Read, state []byte) ([]byte, error) {
	if s.cli.Name != engine.OpenTofu {
		return nil, nil
	}
	s.log.Say("looking for the sensitive outputs in the encrypted state of %s", read.Stack)
	if s.stateFile == "" {
		if err := s.initOn(ctx, nil); err != nil {
			return nil, err
		}
	}
	if err := os.WriteFile(s.stateFile, state, 0o600); err != nil {
		return nil, err
	}
	for _, method := range encryptionMethodsOf(s.stackDir, s.env[job.Encryption]) {
		settings, err := encryption{method: method}.withoutFallback(s.env[job.Encryption])
		if err != nil {
			return nil, err
		}
		if state, err := s.cli.PullStateWith(ctx, map[string]string{job.Encryption: settings}); engine.Diagnostics(err) == "" {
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
