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

// outsideTree reports whether a line of declaredBackends puts a workspace's state outside the tree.
func outsideTree(declared string) bool {
	return strings.HasPrefix(declared, "backend[") && declared != "backend[local]" || strings.HasPrefix(declared, `workspace_dir="/`)
}

// backendChoice is a session as it chooses between kept state and the stack's own backend.
type backendChoice struct{ *session }

// initBackend runs init for the backend that the stack's files now choose, so it
// follows before_init. If that would leave the state in the tree, the engine gets
// kept state instead. It fails with errNoWorkspace, and creates none.
func (s *session) initBackend(ctx context.Context) error {
	foreseen := s.Work.Stack.State.Kept
	if s.scripted() {
		s.backends = declaredBackends(s.stackDir)
	}
	// Discovery has read the committed files, and only init can tell what others choose.
	if !foreseen || len(s.Work.Hooks.BeforeInit) > 0 && len(s.backends) > 0 {
		failure := backendChoice{s}.initOwn(ctx, s.workspace())
		if failure != nil && !errors.Is(failure, errNoWorkspace) {
			return failure
		}
		if failure != nil && (!foreseen || slices.ContainsFunc(s.backends, outsideTree)) {
			// An init that finds no such workspace may stop before it notes the backend.
			s.result.State.Own = true
			return failure
		}
		file, err := backendChoice{s}.chosenFile()
		if s.result.State.Own = file == "" && err == nil; file == "" {
			return cmp.Or(err, failure)
		} else if !foreseen {
			return fmt.Errorf("init chose the local file %s in place of the stack's %s backend, and a job would lose it: correct the script that changes the backend", file, s.Work.Stack.State.Backend)
		}
		return backendChoice{s}.initKept(ctx, file)
	}
	return backendChoice{s}.initKept(ctx, cmp.Or(s.Work.Stack.State.LocalPath, s.inStack(stateName)))
}

// initAsPlanned runs init for the backend that the saved plan names.
func (b backendChoice) initAsPlanned(ctx context.Context) error {
	switch b.result.State.Own = b.manifest.own(); {
	case b.manifest.StandIn:
		return b.initOn(ctx, nil)
	case b.result.State.Own:
		return b.initOwn(ctx, b.workspace())
	}
	return b.initKept(ctx, "")
}

// initOwn runs init with the stack's files and backend settings as they are.
func (b backendChoice) initOwn(ctx context.Context, workspace string) error {
	init := func() error { return b.init(ctx, workspace, true) }
	if _, fetched := b.tree.Lstat(b.inStack(stateName)); fetched == nil && !b.Work.Stack.State.Kept && !b.clone.checkedOut.Has(b.inStack(stateName)) {
		// A script wrote it, so only the engine's own refusal can draw attention to it.
		return init()
	}
	return b.withoutCommittedState(init)
}

// initKept runs init for kept state. By hand, the engine would use the file byHand in the tree.
func (b backendChoice) initKept(ctx context.Context, byHand string) error {
	state, err := b.broker.ReadState(ctx)
	if err != nil {
		return err
	}
	// The control plane sees the committed files, but not what a script has fetched.
	if fetched, _ := b.tree.ReadFile(byHand); byHand != "" && !b.clone.checkedOut.Has(byHand) && !plan.StateIsEmpty(fetched) {
		return fmt.Errorf("a script wrote the state %s, and Stepform keeps this stack's: hand it over with `stepform state push %s FILE`, and remove that step",
			byHand, text.ShellQuote(b.Work.Stack.Name))
	}
	err = b.initOn(ctx, state)
	b.kept = &keptState{claimedJob: b.claimedJob, dir: b.dir, file: b.stateFile, stored: state, latest: state}
	return err
}

// chosenFile returns the path in the tree at which the backend that init chose
// would keep the state, or nothing if that lies elsewhere.
func (b backendChoice) chosenFile() (string, error) {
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
	content, err := b.tree.ReadFile(b.inStack(backendRecord))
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
	if workspace := b.workspace(); workspace != "" {
		file = filepath.Join(cmp.Or(local.Workspaces, workspacesName), workspace, stateName)
	}
	inTree, inside := strings.CutPrefix(file, b.tree.Name()+"/")
	if !filepath.IsAbs(file) {
		inTree, inside = b.inStack(file), true
	}
	if !inside {
		return "", nil
	} else if !filepath.IsLocal(inTree) {
		return "", fmt.Errorf("its local backend's relative path %s leaves the repository, so a job would lose the state: use an absolute path, or one inside the repository", file)
	}
	return filepath.Clean(inTree), nil
}

// declaredBackends returns the text of each backend's settings in the stack's files, but for the runner's.
func declaredBackends(dir string) (declared []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		file := filepath.Join(dir, entry.Name())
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
func (b backendChoice) checkBackendUnchanged() error {
	if b.kept != nil && len(b.Work.Hooks.Before) > 0 && !slices.Equal(b.backends, declaredBackends(b.stackDir)) {
		return errOtherBackend
	}
	return nil
}

// checkStateUnchanged refuses a script's write to kept state in a job that cannot store it.
func (b backendChoice) checkStateUnchanged() error {
	if b.kept != nil && b.scripted() && b.kept.changed() {
		return errors.New("a script changed the state, and only an apply may write it: use an import, moved or removed block, or the apply's scripts")
	}
	return nil
}
