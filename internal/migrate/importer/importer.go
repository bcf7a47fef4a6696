// Package importer converts what Atlantis, HCP Terraform and Terrakube have to
// stepform.yaml, var files and suggested rules, and notes what it cannot carry.
package importer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/config/yamlfile"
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

// Rule is the part of a rule of deployment.yaml that an importer can suggest.
type Rule struct {
	Match     string               `yaml:"match"`
	Approval  Gate                 `yaml:"approval"`
	Variables map[string]SecretRef `yaml:"variables,omitempty"`
	Env       map[string]SecretRef `yaml:"env,omitempty"`
}

// SecretRef names a secret.
type SecretRef struct {
	Secret string `yaml:"secret"`
}

// Gate is who lets a plan be applied.
type Gate int

// The gates.
const (
	// SecondPerson is Stepform's default: an approver who is not the author.
	SecondPerson Gate = iota
	// Reviewed lets a pull request's review stand for that approval.
	Reviewed
	// AnyPerson includes the author.
	AnyPerson
	Nobody
)

// MarshalYAML writes a rule's approval.
func (g Gate) MarshalYAML() (any, error) {
	switch g {
	case Reviewed:
		return "unless_reviewed", nil
	case Nobody:
		return "none", nil
	}
	return struct {
		Count     int  `yaml:"count"`
		AllowSelf bool `yaml:"allow_self,omitempty"`
	}{1, g == AnyPerson}, nil
}

// rulesFile returns a deployment.yaml that has only the rules.
func rulesFile(tool string, rules []Rule) ([]byte, error) {
	text, err := yamlfile.Encode(struct {
		Version int    `yaml:"version"`
		Rules   []Rule `yaml:"rules"`
	}{1, rules})
	header := "# Rules that follow the settings of " + tool + ". Nothing reads this file:\n" +
		"# review each rule, give it its roles, and move it into deployment.yaml.\n"
	return append([]byte(header), text...), err
}
