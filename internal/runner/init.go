package runner

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/job"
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
		if err := s.useKeptState(); err != nil {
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
	err := s.initProviders(ctx, options, s.plans && workspace == s.workspace())
	if workspace != "" {
		// When the backend has one workspace only, init moves to that one without a word.
		selected, _ := s.tree.ReadFile(s.inStack(workspaceFile))
		if strings.TrimSpace(string(selected)) != workspace || noSuchWorkspace.MatchString(engine.Diagnostics(err)) {
			return errNoWorkspace
		}
	}
	return err
}

// initPlan prepares for a plan. It reports standIn when the stack's workspace
// does not exist and could not be made, and an empty local one stands in for it.
func (p *planJob) initPlan(ctx context.Context) (standIn bool, err error) {
	p.plans = true
	if p.Work.Stack.State.Kept {
		return false, inOrder(func() error { return p.init(ctx, "", false) }, p.checkWorkspace)
	}
	workspace := p.workspace()
	if err := p.init(ctx, workspace, true); !errors.Is(err, errNoWorkspace) {
		return false, err
	}
	if p.Kind == job.Plan {
		// Backends write an empty state for a new workspace, which a plan role may not.
		if err := p.createWorkspace(ctx); err == nil || ctx.Err() != nil {
			return false, err
		}
		p.log.Say("this job may not create the workspace %s, so the apply will, and then ask for a new plan", workspace)
	}
	p.log.Say("the workspace %s does not exist yet: planning on empty state", workspace)
	return true, p.initStandIn(ctx)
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
