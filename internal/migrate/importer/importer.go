// Package importer converts what Atlantis, HCP Terraform and Terrakube have to
// stepform.yaml, var files and suggested rules, and notes what it cannot carry.
package importer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/migrate"
)

// Result is another tool's configuration in Stepform's terms.
type Result struct {
	Config repoconfig.Config
	// Files are the var files that Config names.
	Files []migrate.File
	// Rules are suggestions for deployment.yaml, which no importer edits.
	Rules []Rule
	// Notes names what was not carried, or not exactly.
	Notes repoconfig.Notes
}

// Render returns all the files of an import from a tool: the var files, stepform.yaml and the
// suggested rules, each as its own parser accepts it. Force replaces an existing file that is not valid.
func (r Result) Render(tool string, existing []byte, force bool) (files []migrate.File, config []byte, err error) {
	if why := refusal(r.Config); why != "" {
		return nil, nil, fmt.Errorf("nothing was written, because %s could not hold the result: %s", repoconfig.FileName, why)
	}
	if _, err := repoconfig.Parse(repoconfig.FileName, existing); err != nil {
		if !force {
			return nil, nil, fmt.Errorf("%w\nMend that file, or pass --force to replace it", err)
		}
		existing = nil
	}
	if config, err = Merge(existing, r.Config); err != nil {
		return nil, nil, fmt.Errorf("nothing was written, because the result does not fit into the existing %s: %s", repoconfig.FileName, withoutPlace(err))
	}
	files = append(slices.Clip(r.Files), migrate.File{Path: repoconfig.FileName, Content: config})
	if len(r.Rules) == 0 {
		return files, config, nil
	}
	name := "deployment." + strings.ToLower(strings.Fields(tool)[0]) + ".yaml"
	rules, err := rulesFile(tool, r.Rules)
	if err == nil {
		_, err = deployment.Parse(name, rules)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("nothing was written, because the suggested rules are not valid: %s", withoutPlace(err))
	}
	return append(files, migrate.File{Path: name, Content: rules}), config, nil
}
