package runner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/runner/trace"
)

// parallelLookups bounds the engines that read other states at once.
const parallelLookups = 4

// learnRemote finds which outputs of the states that a plan has read are sensitive. terraform_remote_state
// drops their marks, so only those states can tell. Read has the blocks that the engine got as far as reading.
func (c *secrecy) learnRemote(ctx context.Context, document *plan.Document, read map[string]bool, failed bool) {
	states := document.RemoteStates()
	if failed || len(c.s.Work.Targets) > 0 {
		// The rest are left from an earlier apply. Their state may be gone, and init makes one on some backends.
		states = slices.DeleteFunc(states, func(state plan.RemoteState) bool { return state.Backend != "" && !read[state.Block] })
	}
	where := func(state plan.RemoteState) string {
		return state.Backend + " " + state.Workspace + string(state.Config)
	}
	distinct := lo.UniqBy(states, where)
	names := make([][]string, len(distinct))
	var lookups errgroup.Group
	lookups.SetLimit(parallelLookups)
	for i, state := range distinct {
		lookups.Go(func() error {
			var err error
			if names[i], err = (upstreams{c.s}).sensitiveOutputs(ctx, state); err != nil {
				c.s.log.Say("all outputs of %s count as sensitive, because %v", state.Block, err)
				names[i] = []string{trace.AllOutputs}
			}
			return nil
		})
	}
	_ = lookups.Wait() // None fails.

	c.facts.Remote = map[string][]string{}
	for _, state := range states {
		i := slices.IndexFunc(distinct, func(other plan.RemoteState) bool { return where(other) == where(state) })
		c.facts.Remote[state.Block] = lo.Union(c.facts.Remote[state.Block], names[i], c.s.Work.UpstreamSecrets)
	}
	for _, block := range c.tracer.RemoteStates() {
		if _, seen := c.facts.Remote[block]; !seen && failed && read[block] {
			c.facts.Remote[block] = []string{trace.AllOutputs}
		}
	}
}

func (u upstreams) sensitiveOutputs(ctx context.Context, remote plan.RemoteState) ([]string, error) {
	var state []byte
	switch remote.Backend {
	case "":
		return nil, errors.New("only the apply can read it")
	case "local":
		file := u.localFile(remote)
		if names, kept := u.upstreamSecrets[file]; kept {
			return names, nil
		}
		state, _ = os.ReadFile(file)
	default:
		state = u.pullRemote(ctx, remote)
	}
	outputs, err := plan.StateOutputs(state)
	if err != nil {
		// The engine's own error could quote the backend's credentials.
		return nil, errors.New("its state could not be read to tell which are")
	}
	return lo.Keys(lo.PickBy(outputs, func(_ string, output plan.Output) bool { return output.Sensitive })), nil
}

func (u upstreams) localFile(remote plan.RemoteState) string {
	var settings struct {
		Path       string `json:"path"`
		Workspaces string `json:"workspace_dir"`
	}
	_ = json.Unmarshal(remote.Config, &settings) // The engine has taken them.
	file := cmp.Or(settings.Path, stateName)
	if workspace := cmp.Or(remote.Workspace, "default"); workspace != "default" {
		file = filepath.Join(cmp.Or(settings.Workspaces, workspacesName), workspace, stateName)
	}
	if filepath.IsAbs(file) {
		return filepath.Clean(file)
	}
	return filepath.Join(u.stackDir, file)
}

// pullRemote has the engine read a state in a directory with nothing but its backend. It returns nothing if that fails.
func (u upstreams) pullRemote(ctx context.Context, remote plan.RemoteState) []byte {
	dir, err := os.MkdirTemp(u.dir, "remote-")
	if err != nil {
		return nil
	}
	defer os.RemoveAll(dir)
	settings := lo.Ternary(string(remote.Config) == "null", json.RawMessage("{}"), remote.Config)
	backend, _ := json.Marshal(map[string]json.RawMessage{remote.Backend: settings}) // They were decoded from JSON.
	if errors.Join(
		os.WriteFile(filepath.Join(dir, "main.tf.json"), slices.Concat([]byte(`{"terraform": {"backend": `), backend, []byte("}}")), 0o600),
		os.Mkdir(filepath.Join(dir, dataDir), 0o700),
		os.WriteFile(filepath.Join(dir, workspaceFile), []byte(cmp.Or(remote.Workspace, "default")), 0o600),
	) != nil {
		return nil
	}
	// The stack's own arguments are for its own backend, and its key may not be the upstream's.
	env := maps.Clone(u.env)
	maps.DeleteFunc(env, func(name, _ string) bool {
		return strings.HasPrefix(name, "TF_CLI_ARGS") || strings.HasPrefix(name, varPrefix)
	})
	for _, encryption := range lo.Uniq([]string{"", env[job.Encryption]}) {
		env[job.Encryption] = encryption
		cli := &engine.CLI{Binary: u.cli.Binary, Dir: dir, Env: env, Grace: u.grace, Log: silence{}}
		if cli.Init(ctx, engine.InitOptions{}) == nil {
			if state, err := cli.PullState(ctx); err == nil {
				return state
			}
		}
	}
	return nil
}

// silence is the log of a command whose failure the job can do without.
type silence struct{}

func (silence) Stream() (io.Writer, func()) { return io.Discard, func() {} }
func (silence) Say(string, ...any)          {}
