// Package importer converts what Atlantis, HCP Terraform and Terrakube have to
// stepform.yaml, var files and suggested rules, and notes what it cannot carry.
package importer

import (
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
