package runner

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

var errOtherBackend = errors.New("a script changed the backend after init, so the plan would not be for the stack's state: write the backend in before_init")

// initBackend runs init for the backend that the stack's files now choose, so it
// follows before_init. If that would leave the state in the tree, the engine gets
// kept state instead. It fails with errNoWorkspace, and creates none.
func (s *session) initBackend(ctx context.Context) error {
	foreseen := s.Work.Stack.State.Kept
	if s.scripted() {
		s.backends = s.declaredBackends()
	}
	// Discovery has read the committed files, and only init can tell what others choose.
	if !foreseen || len(s.Work.Hooks.BeforeInit) > 0 && len(s.backends) > 0 {
		failure := s.initOwn(ctx, s.workspace())
		if failure != nil && !errors.Is(failure, errNoWorkspace) {
			return failure
		}
		file, err := s.chosenFile()
		if s.result.State.Own = file == "" && err == nil; file == "" {
			return cmp.Or(err, failure)
		} else if !foreseen {
			return fmt.Errorf("init chose the local file %s in place of the stack's %s backend, and a job would lose it: correct the script that changes the backend", file, s.Work.Stack.State.Backend)
		}
		return s.initKept(ctx, file)
	}
	return s.initKept(ctx, cmp.Or(s.Work.Stack.State.LocalPath, s.inStack(stateName)))
}

// initAsPlanned runs init for the backend that the saved plan names.
func (s *session) initAsPlanned(ctx context.Context) error {
	switch s.result.State.Own = s.plannedOwn(); {
	case s.manifest.StandIn:
		return s.initOn(ctx, nil)
	case s.result.State.Own:
		return s.initOwn(ctx, s.workspace())
	}
	return s.initKept(ctx, "")
}

// plannedOwn reports whether the saved plan is for a backend of the stack's own.
func (s *session) plannedOwn() bool { return s.manifest.KeptState == "" }

// initOwn runs init with the stack's files and backend settings as they are.
func (s *session) initOwn(ctx context.Context, workspace string) error {
	init := func() error { return s.init(ctx, workspace, true) }
	if s.Work.Stack.State.Kept {
		return s.withoutCommittedState(init)
	}
	return init()
}

// initKept runs init for kept state. By hand, the engine would use the file byHand in the tree.
func (s *session) initKept(ctx context.Context, byHand string) error {
	state, err := s.broker.ReadState(ctx)
	if err != nil {
		return err
	}
	// The control plane sees the committed files, but not what a script has fetched.
	if fetched, _ := s.tree.ReadFile(byHand); byHand != "" && !s.clone.checkedOut.Has(byHand) && !plan.StateIsEmpty(fetched) {
		return fmt.Errorf("a script wrote the state %s, and Stepform keeps this stack's: hand it over with `stepform state push %s FILE`, and remove that step",
			byHand, text.ShellQuote(s.Work.Stack.Name))
	}
	err = s.initOn(ctx, state)
	s.kept = &keptState{claimedJob: s.claimedJob, dir: s.dir, file: s.stateFile, stored: state, latest: state}
	return err
}

// chosenFile returns the path in the tree at which the backend that init chose
// would keep the state, or nothing if that lies elsewhere.
func (s *session) chosenFile() (string, error) {
	var record struct {
		Backend struct {
			Type   string
			Config json.RawMessage
		}
	}
	var local struct {
		Path       string `json:"path"`
		Workspaces string `json:"workspace_dir"`
	}
	content, err := s.tree.ReadFile(s.inStack(backendRecord))
	if err == nil {
		err = json.Unmarshal(content, &record)
	}
	if err == nil && record.Backend.Type == "local" {
		err = json.Unmarshal(record.Backend.Config, &local)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", fmt.Errorf("reading which backend init chose: %w", err)
	} else if cmp.Or(record.Backend.Type, "local") != "local" {
		return "", nil
	}
	file := cmp.Or(local.Path, stateName)
	if workspace := s.workspace(); workspace != "" {
		file = filepath.Join(cmp.Or(local.Workspaces, workspacesName), workspace, stateName)
	}
	inTree, inside := strings.CutPrefix(file, s.tree.Name()+"/")
	if !filepath.IsAbs(file) {
		inTree, inside = s.inStack(file), true
	}
	if !inside {
		return "", nil
	} else if !filepath.IsLocal(inTree) {
		return "", fmt.Errorf("its local backend's relative path %s leaves the repository, so a job would lose the state: use an absolute path, or one inside the repository", file)
	}
	return filepath.Clean(inTree), nil
}

// declaredBackends returns the text of each backend's settings in the stack's files, but for the runner's.
func (s *session) declaredBackends() (declared []string) {
	entries, _ := os.ReadDir(s.stackDir)
	for _, entry := range entries {
		file := filepath.Join(s.stackDir, entry.Name())
		if strings.HasSuffix(file, overrideFile) {
			continue
		}
		for _, terraform := range readBlocks(file, hcl.BlockHeaderSchema{Type: "terraform"}) {
			content, _, _ := terraform.Body.PartialContent(&hcl.BodySchema{Blocks: []hcl.BlockHeaderSchema{{Type: "backend", LabelNames: []string{"type"}}, {Type: "cloud"}}})
			for _, block := range content.Blocks {
				source, _ := os.ReadFile(file)
				settings, _ := block.Body.JustAttributes()
				declared = append(declared, fmt.Sprint(block.Type, block.Labels))
				for name, setting := range settings {
					// A script may have formatted the file.
					declared = append(declared, name+"="+strings.Join(strings.Fields(string(setting.Expr.Range().SliceBytes(source))), ""))
				}
			}
		}
	}
	slices.Sort(declared)
	return declared
}

// checkBackendUnchanged refuses a backend that a script wrote after init. The runner's override would hide it.
func (s *session) checkBackendUnchanged() error {
	if s.kept != nil && len(s.Work.Hooks.Before) > 0 && !slices.Equal(s.backends, s.declaredBackends()) {
		return errOtherBackend
	}
	return nil
}

// checkStateUnchanged refuses a script's write to kept state in a job that cannot store it.
func (s *session) checkStateUnchanged() error {
	if s.kept != nil && s.scripted() && s.kept.changed() {
		return errors.New("a script changed the state, and only an apply may write it: use an import, moved or removed block, or the apply's scripts")
	}
	return nil
}
