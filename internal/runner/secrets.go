package runner

import (
	"context"

	"github.com/stepform/stepform/internal/tfstate"
)

// maskState hides the sensitive values that have lost their mark, as they do in
// terraform_remote_state and terraform_data: the upstreams' outputs as they are
// now, and the older values in the stack's own state. It follows init.
func (s *session) maskState(ctx context.Context) (err error) {
	var upstream []string
	for _, read := range s.Work.Stack.Reads {
		state, _ := s.tree.ReadFile(read.Path)
		outputs, _ := tfstate.Outputs(state)
		for name, output := range outputs {
			if output.Sensitive {
				upstream = append(upstream, name)
				s.secrets.AddJSON(output.Value)
			}
		}
	}
	var own []byte
	if s.backend != nil {
		own = s.backend.State()
	}
	// Any other state costs a command, which only a sensitive upstream is worth.
	if _, unreadable := tfstate.Outputs(own); len(upstream) > 0 && (s.backend == nil || len(own) > 0 && unreadable != nil) {
		if own, err = s.pullState(ctx); err != nil {
			return err
		}
	}
	for _, value := range tfstate.Sensitive(own, upstream) {
		s.secrets.AddJSON(value)
	}
	return nil
}

// pullState reads the state through the engine, which knows its backend and its keys.
func (s *session) pullState(ctx context.Context) ([]byte, error) {
	var state string
	err := s.run(ctx, command{name: "state pull", quiet: true, call: func(ctx context.Context) (err error) {
		state, err = s.tf.StatePull(ctx)
		return err
	}})
	if err != nil {
		return nil, err
	}
	return []byte(state), nil
}
