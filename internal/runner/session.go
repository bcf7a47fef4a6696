package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/runner/providercache"
)

// The layout of a job's directory. A bundle is bundleDir, less what is as it was checked out.
const (
	bundleDir    = "bundle"
	treeDir      = "repo"
	planFile     = "saved.tfplan"
	manifestFile = "manifest.json"
)

// session is an engine that is ready to run in one stack.
type session struct {
	*claimedJob
	result *job.Result
	// dir is the job's directory, and stackDir the root module's.
	dir, stackDir string
	// tree is the repository's root. The runner's own writes go through it, so
	// that no link in the repository can lead them outside.
	tree *os.Root
	env  map[string]string
	// manifest is that of the saved plan which the job is for, or is making.
	manifest manifest

	cli       *engine.CLI
	providers *providercache.Cache
	closers   []io.Closer
	// kept is nil unless init has given the engine kept state.
	kept *keptState
	// stateFile is the engine's state if that is kept, or stands in for another.
	stateFile string
	// backends are the declaredBackends that init saw, if scripts could change them.
	backends []string
	// override names the file that replaces the stack's backend, once it is written.
	override string
	// upstreamSecrets names the sensitive outputs of each kept state that the stack reads, by its file.
	upstreamSecrets map[string][]string
	// withheldUpstreams are those whose sensitive outputs a preview did not get.
	withheldUpstreams []string
	secrecy           *secrecy
	// pulled is the state that pullOnce read.
	pulled *[]byte
}

// hasSavedPlan is true for an apply and a check, which start from a plan's bundle and not from a fresh clone.
func (j *claimedJob) hasSavedPlan() bool {
	return j.Kind == job.Apply || j.Kind == job.Plan && j.Work.Check
}

// inSession makes a job of work on one stack.
func (r *runner) inSession(work func(context.Context, *session) error) func(context.Context, string, *job.Result) error {
	return func(ctx context.Context, dir string, result *job.Result) error {
		s := &session{claimedJob: r.claimedJob, result: result, dir: dir}
		defer s.close()
		if err := r.open(ctx, s); err != nil {
			return err
		}
		return work(ctx, s)
	}
}

// open gives a session its tree and its environment.
func (r *runner) open(ctx context.Context, s *session) (err error) {
	if r.hasSavedPlan() {
		s.manifest, err = r.restoreBundle(ctx, s.dir)
	} else {
		err = r.checkOut(ctx, s.dir, source{Tree: r.Work.Tree})
	}
	if err != nil {
		return err
	}
	if s.env, err = r.environment(s.dir); err != nil {
		return err
	}
	if s.tree, err = os.OpenRoot(s.inBundle(treeDir)); err != nil {
		return err
	}
	stackDir := cmp.Or(r.Work.Stack.Dir, ".")
	s.stackDir = filepath.Join(s.tree.Name(), stackDir)
	s.providers = s.providerCache()
	s.closers = []io.Closer{s.tree, s.providers}
	if info, err := s.tree.Stat(stackDir); err != nil || !info.IsDir() {
		return fmt.Errorf("commit %.12s has no directory %s", r.Work.Commit, stackDir)
	}
	s.cli = &engine.CLI{Dir: s.stackDir, Env: s.env, VarFiles: s.varFiles(), Grace: s.grace, Log: s.log}
	s.cli.Ephemeral, s.cli.Constants = readModule(s.stackDir)
	s.takeLiterals()
	if !r.hasSavedPlan() {
		// Somebody's committed .terraform must not choose the backend or the modules.
		err = s.tree.RemoveAll(s.inStack(dataDir))
	}
	s.secrecy = newSecrecy(s)
	if s.cli.Censor = s.secrecy.censor; !r.hasSavedPlan() {
		return err
	}
	// The engine gets the lock file that the plan was made with, whatever scripts do before init.
	// A plan that needs no provider has none.
	s.providers.Planned, _ = s.tree.ReadFile(s.inStack(providercache.LockFile))
	s.dropChangedVariables()
	return nil
}

func (s *session) close() {
	for _, closer := range slices.Backward(s.closers) {
		_ = closer.Close()
	}
}

// credentialSource serves credentials until it is closed. Start returns the engine's environment for them.
type credentialSource interface {
	Start(ctx context.Context, dir string) (map[string]string, error)
	io.Closer
}

// start finds the engine, and serves its credentials.
func (s *session) start(ctx context.Context) (err error) {
	name, constraint := s.Work.Stack.Engine, s.Work.Stack.Version
	if s.hasSavedPlan() {
		name, constraint = s.manifest.Engine.Name, "= "+s.manifest.Engine.Version
	}
	finder := engine.Finder{
		Path: s.getenv("PATH"), Dir: s.stackDir, Install: s.Install, Planned: s.Work.Digest != "", Log: s.log,
		CacheDir: cmp.Or(s.getenv(engine.EnvCache), filepath.Join(s.CacheDir, "engines")),
		Mirror:   cmp.Or(s.Work.Mirror, s.getenv(engine.EnvMirror)),
		KeyFile:  s.getenv(engine.EnvKeys),
	}
	if s.cli.Binary, err = finder.Find(ctx, name, constraint); err != nil {
		return err
	}
	s.log.Say("%s of %s at %.12s, with %s %s", s.Kind, s.Work.Stack.Name, s.Work.Commit, s.cli.Name, s.cli.Version)

	var sources []credentialSource
	if s.hasRoles() {
		sources = append(sources, &awsSessions{
			Broker: s.broker, Role: s.Work.Role, Profiles: s.Work.Profiles, Region: s.env["AWS_REGION"], Secrets: s.secrets, Log: s.log,
		})
	}
	if s.Work.Identity != nil {
		sources = append(sources, &idTokens{Broker: s.broker, Identity: *s.Work.Identity, Secrets: s.secrets, Log: s.log})
	}
	for _, source := range sources {
		env, err := source.Start(ctx, s.dir)
		if err != nil {
			return err
		}
		maps.Copy(s.env, env)
		s.closers = append(s.closers, source)
	}
	return s.startRegistry()
}

// pullOnce has the engine read the state that the job begins with.
func (s *session) pullOnce(ctx context.Context) ([]byte, error) {
	if s.pulled == nil {
		state, err := s.cli.PullState(ctx)
		if err != nil {
			return nil, err
		}
		s.pulled = &state
	}
	return *s.pulled, nil
}

// inStack returns the path in the tree of a file in the root module.
func (s *session) inStack(name string) string { return filepath.Join(s.Work.Stack.Dir, name) }

// fromStack turns paths in the repository into paths from the root module.
func (s *session) fromStack(files []string) []string {
	var relative []string
	for _, file := range files {
		// Both paths are absolute, so there is always a way.
		path, _ := filepath.Rel(s.stackDir, filepath.Join(s.tree.Name(), file))
		relative = append(relative, path)
	}
	return relative
}

// put replaces whatever is at a path in the tree with a file.
func (s *session) put(name string, content []byte) error {
	return errors.Join(s.tree.RemoveAll(name), s.tree.MkdirAll(filepath.Dir(name), 0o755), s.tree.WriteFile(name, content, 0o644))
}
