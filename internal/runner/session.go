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
	*runner
	// dir is the job's directory, and stackDir the root module's.
	dir, stackDir string
	// tree is the repository's root. The runner's own writes go through it, so
	// that no link in the repository can lead them outside.
	tree   *os.Root
	module module
	env    map[string]string

	cli       *engine.CLI
	providers *providercache.Cache
	// backend is nil unless Stepform keeps the state.
	backend *stateBackend
	closers []io.Closer
	// standIn is the state file of a backend that stands in for a missing workspace, if one does.
	standIn string
	// override names the file that replaces the stack's backend, once it is written.
	override string
	// plans is true when a plan follows init.
	plans bool
}

// openSession prepares the tree that has been unpacked in dir. Close the session afterwards.
func (r *runner) openSession(dir string) (*session, error) {
	env, err := r.environment(dir)
	if err != nil {
		return nil, err
	}
	tree, err := os.OpenRoot(filepath.Join(dir, bundleDir, treeDir))
	if err != nil {
		return nil, err
	}
	stackDir := cmp.Or(r.Work.Stack.Dir, ".")
	if info, err := tree.Stat(stackDir); err != nil || !info.IsDir() {
		tree.Close()
		return nil, fmt.Errorf("commit %.12s has no directory %s", r.Work.Commit, stackDir)
	}
	s := &session{runner: r, dir: dir, stackDir: filepath.Join(tree.Name(), stackDir), tree: tree, env: env}
	s.module = readModule(s.stackDir)
	s.providers = s.providerCache()
	s.closers = []io.Closer{tree, s.providers}
	return s, nil
}

func (s *session) close() {
	for _, closer := range slices.Backward(s.closers) {
		_ = closer.Close()
	}
}

// start finds the engine, and serves its credentials and kept state. Only an
// apply has planned, the version of kept state that its plan saw.
func (s *session) start(ctx context.Context, name, constraint, planned string) error {
	finder := engine.Finder{
		Path: s.getenv("PATH"), Dir: s.stackDir, Install: s.Install, Planned: s.Work.Digest != "", Log: s.log,
		CacheDir: cmp.Or(s.getenv(engine.EnvCache), filepath.Join(s.CacheDir, "engines")),
		Mirror:   cmp.Or(s.Work.Mirror, s.getenv(engine.EnvMirror)),
		KeyFile:  s.getenv(engine.EnvKeys),
	}
	binary, err := finder.Find(ctx, name, constraint)
	if err != nil {
		return err
	}
	s.cli = &engine.CLI{
		Binary: binary, Dir: s.stackDir, Env: s.env, VarFiles: s.varFiles(),
		Constants: s.module.constants, Ephemeral: s.module.ephemeral, Grace: s.grace, Log: s.log,
	}
	s.log.Say("%s of %s at %.12s, with %s %s", s.Kind, s.Work.Stack.Name, s.Work.Commit, s.cli.Name, s.cli.Version)

	if s.hasRoles() {
		source := &awsSessions{
			Broker: s.broker, Role: s.Work.Role, Profiles: s.Work.Profiles, Region: s.env["AWS_REGION"], Secrets: s.secrets, Log: s.log,
		}
		env, err := source.Start(ctx, s.dir)
		if err != nil {
			return err
		}
		maps.Copy(s.env, env)
		s.closers = append(s.closers, source)
	}
	if s.Work.Identity != nil {
		source := &idTokens{Broker: s.broker, Identity: *s.Work.Identity, Secrets: s.secrets, Log: s.log}
		env, err := source.Start(ctx, s.dir)
		if err != nil {
			return err
		}
		maps.Copy(s.env, env)
		s.closers = append(s.closers, source)
	}
	if err := s.startRegistry(); err != nil {
		return err
	}
	if s.Work.Stack.State.Kept {
		// A plan has nothing to save, so its reads may end with it.
		lifetime := ctx
		if s.Kind == job.Apply {
			lifetime = s.lasting
		}
		if s.backend, err = startStateBackend(lifetime, s.broker, planned); err != nil {
			return err
		}
		s.secrets.Add(s.backend.Password)
		maps.Copy(s.env, s.backend.Env())
		s.closers = append(s.closers, s.backend)
	}
	return nil
}

func (s *session) engine() job.Engine {
	return job.Engine{Name: s.cli.Name, Version: s.cli.Version}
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
