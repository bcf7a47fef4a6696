package runner

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/runner/providercache"
)

const (
	dataDir = ".terraform"
	// workspaceFile selects a workspace without asking the backend.
	workspaceFile = dataDir + "/environment"
)

var (
	// The oldest releases ask for another workspace instead, and get no answer.
	noSuchWorkspace = regexp.MustCompile(`(?i)selected\s+workspace\s+"[^"]*"\s+does\s+not\s+exist|Failed to select workspace`)
	errNoWorkspace  = errors.New("the stack's workspace does not exist")
)

// workspace is the one to select, if any.
func (s *session) workspace() string {
	if name := s.Work.Stack.Workspace; name != "default" {
		return name
	}
	return ""
}

// init installs providers and connects to the backend. With own set, that is
// the stack's own backend. An apply gets no modules but those in its bundle.
func (s *session) init(ctx context.Context, workspace string, own bool) error {
	if err := errors.Join(s.tree.RemoveAll(s.inStack(workspaceFile)), s.tree.RemoveAll(s.inStack(dataDir+"/providers"))); err != nil {
		return err
	}
	if workspace != "" {
		if err := s.put(s.inStack(workspaceFile), []byte(workspace)); err != nil {
			return fmt.Errorf("selecting the workspace: %w", err)
		}
	}
	options := engine.InitOptions{KeepModules: s.Kind == job.Apply}
	if stack := s.Work.Stack; own {
		options.BackendConfig = s.fromStack(stack.BackendFiles)
		for _, key := range slices.Sorted(maps.Keys(stack.BackendConfig)) {
			options.BackendConfig = append(options.BackendConfig, key+"="+stack.BackendConfig[key])
		}
	}
	plans := !s.hasSavedPlan() && s.Kind.Runner() != job.Apply
	err := s.initProviders(ctx, options, plans && workspace == s.workspace())
	if workspace != "" {
		// When the backend has one workspace only, init moves to that one without a word.
		selected, _ := s.tree.ReadFile(s.inStack(workspaceFile))
		if strings.TrimSpace(string(selected)) != workspace || noSuchWorkspace.MatchString(engine.Diagnostics(err)) {
			return errNoWorkspace
		}
	}
	return err
}

// initPlan prepares for a plan. Making a workspace writes to the backend, which
// needs an approval, so an empty local one stands in for one that does not exist.
func (p *planJob) initPlan(ctx context.Context) error {
	if err := p.initBackend(ctx); !errors.Is(err, errNoWorkspace) {
		return err
	}
	p.log.Say("the workspace %s does not exist yet: planning on empty state", p.workspace())
	p.manifest.StandIn = true
	return p.initOn(ctx, nil)
}

// createWorkspace makes the stack's workspace in its own backend, and selects it.
func (s *session) createWorkspace(ctx context.Context) error {
	if err := (backendChoice{s}).initOwn(ctx, ""); err != nil {
		return err
	}
	return s.cli.NewWorkspace(ctx, s.workspace())
}

// checkUncommittedLock refuses to plan with other providers than the working copy's
// lock file pins. That file blocks no stack by itself, since every init by hand leaves one.
func (p *planJob) checkUncommittedLock() error {
	name := p.inStack(providercache.LockFile)
	if p.Work.WorkingCopy == "" || p.clone.checkedOut.Has(name) {
		return nil
	}
	// Either may have none.
	theirs, _ := os.ReadFile(filepath.Join(p.Work.WorkingCopy, name))
	ours, _ := p.tree.ReadFile(name)
	pinned, chosen := providercache.Versions(theirs), providercache.Versions(ours)
	for _, address := range slices.Sorted(maps.Keys(chosen)) {
		if version, ok := pinned[address]; ok && version != chosen[address] {
			return fmt.Errorf("%s, which Git ignores or has not committed, pins %s at %s, and without it the plan would use %s: commit it (git add -f), or move it away",
				name, address, version, chosen[address])
		}
	}
	return nil
}
