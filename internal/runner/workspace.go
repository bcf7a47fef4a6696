package runner

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/stepform/stepform/internal/discover/tfconfig"
)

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
