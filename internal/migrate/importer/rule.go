package importer

import "github.com/stepform/stepform/internal/config/yamlfile"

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
