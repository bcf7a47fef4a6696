package runner

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/discover/tfconfig"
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

// workspace is the one to select, if any. Kept state is one for each stack, and has none.
func (s *session) workspace() string {
	if name := s.Work.Stack.Workspace; name != "default" && !s.Work.Stack.State.Kept {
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
	if s.backend != nil {
		// This replaces the stack's backend with the one that the runner serves.
		if err := s.putOverride([]byte("terraform {\n  backend \"http\" {}\n}\n")); err != nil {
			return err
		}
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
	s.result.State.Own = s.backend == nil
	plans := !s.hasSavedPlan() && s.Kind != job.Unlock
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

// initPlan prepares for a plan. When the stack's workspace
// does not exist and could not be made, an empty local one stands in for it.
func (p *planJob) initPlan(ctx context.Context) error {
	if p.Work.Stack.State.Kept {
		return inOrder(func() error { return p.init(ctx, "", false) }, p.checkWorkspace)
	}
	workspace := p.workspace()
	if err := p.init(ctx, workspace, true); !errors.Is(err, errNoWorkspace) {
		return err
	}
	if p.Kind == job.Plan {
		// Backends write an empty state for a new workspace, which a plan role may not.
		if err := p.createWorkspace(ctx); err == nil || ctx.Err() != nil {
			return err
		}
		p.log.Say("this job may not create the workspace %s, so the apply will, and then ask for a new plan", workspace)
	}
	p.log.Say("the workspace %s does not exist yet: planning on empty state", workspace)
	p.manifest.StandIn = true
	return p.initStandIn(ctx)
}

func (s *session) initStandIn(ctx context.Context) error {
	if err := s.useStandIn(); err != nil {
		return err
	}
	return s.init(ctx, s.workspace(), false)
}

// createWorkspace makes the stack's workspace in its own backend, and selects it.
func (s *session) createWorkspace(ctx context.Context) error {
	if err := s.init(ctx, "", true); err != nil {
		return err
	}
	return s.cli.NewWorkspace(ctx, s.workspace())
}

// checkWorkspace refuses an installed module that would be told the wrong
// workspace: kept state has none, so terraform.workspace is "default" there.
// Discovery holds a stack whose own files read it, but cannot see a remote module.
func (p *planJob) checkWorkspace() error {
	if name := p.Work.Stack.Workspace; !p.Work.Stack.State.Kept || name == "" || name == "default" {
		return nil
	}
	text, err := p.tree.ReadFile(p.inStack(dataDir + "/modules/modules.json"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var installed struct{ Modules []struct{ Key, Dir string } }
	if err == nil {
		err = json.Unmarshal(text, &installed)
	}
	if err != nil {
		return fmt.Errorf("listing the installed modules: %w", err)
	}
	for _, module := range installed.Modules {
		dir := filepath.Join(p.stackDir, module.Dir)
		// The engine has read them, and would have reported a failure.
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			format := tfconfig.Config
			if stem, _ := tfconfig.Stem(entry.Name()); stem == "" {
				continue
			} else if filepath.Ext(entry.Name()) == ".json" {
				format = tfconfig.ConfigJSON
			}
			if text, _ := os.ReadFile(filepath.Join(dir, entry.Name())); tfconfig.Parse(text, format).Workspace {
				return fmt.Errorf("%s of the module %q reads terraform.workspace, and state that Stepform keeps has no workspaces: give the stack a backend", entry.Name(), module.Key)
			}
		}
	}
	return nil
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
