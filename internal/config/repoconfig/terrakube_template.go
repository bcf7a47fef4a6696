package repoconfig

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/yamlfile"
)

// MaxTemplateSize bounds, in bytes, a template, a commands.yaml or a list of templates.
const MaxTemplateSize = 1 << 20

type terrakubeTemplate struct {
	Flow []terrakubeStep `yaml:"flow"`
}

type terrakubeStep struct {
	Type        string             `yaml:"type"`
	Step        int                `yaml:"step"`
	Name        string             `yaml:"name"`
	Team        string             `yaml:"team"`
	IgnoreError bool               `yaml:"ignoreError"`
	Commands    []terrakubeCommand `yaml:"commands"`
	OnFailure   []terrakubeCommand `yaml:"onFailure"`
	OnReject    []terrakubeCommand `yaml:"onReject"`
	Inputs      terrakubeInputs    `yaml:",inline"`
	Import      *terrakubeImport   `yaml:"importCommands"`
	// OldImport is the spelling before Terrakube 2.29.
	OldImport *terrakubeImport    `yaml:"importComands"`
	Templates []terrakubeSchedule `yaml:"templates"`
	Error     string              `yaml:"error"`
}

// terrakubeInputs maps a name to that of a global variable.
type terrakubeInputs struct {
	Env       map[string]string `yaml:"inputsEnv"`
	Terraform map[string]string `yaml:"inputsTerraform"`
}

type terrakubeImport struct {
	Repository string          `yaml:"repository"`
	Branch     string          `yaml:"branch"`
	Folder     string          `yaml:"folder"`
	VCS        string          `yaml:"vcsId"`
	Inputs     terrakubeInputs `yaml:",inline"`
}

type terrakubeSchedule struct {
	Name     string `yaml:"name"`
	Schedule string `yaml:"schedule"`
}

type terrakubeCommand struct {
	Runtime    string `yaml:"runtime"`
	Script     string `yaml:"script"`
	Priority   int    `yaml:"priority"`
	BeforeInit bool   `yaml:"beforeInit"`
	Before     bool   `yaml:"before"`
	After      bool   `yaml:"after"`
	Verbose    bool   `yaml:"verbose"`

	at yamlfile.Place
}

// decodeTemplate reads YAML, or YAML in base64, whose lines are then those of the decoded text.
func decodeTemplate(name string, data []byte, into any) (yamlfile.Place, error) {
	if len(data) > MaxTemplateSize {
		return yamlfile.Place{}, fmt.Errorf("%s: %w", name, bounded.TooLarge(MaxTemplateSize))
	}
	// YAML with a key has a colon, and base64 has none.
	if text := unmarked(data); len(bytes.TrimSpace(text)) > 0 && !bytes.ContainsAny(text, ":#") {
		packed := strings.Trim(strings.Join(strings.Fields(string(text)), ""), `"=`)
		var err error
		if data, err = base64.RawStdEncoding.DecodeString(packed); err != nil || !bytes.Contains(data, []byte(":")) {
			return yamlfile.Place{}, fmt.Errorf("%s:1: this is neither a template's YAML nor its base64", name)
		}
	}
	return yamlfile.Decode(name, data, into)
}

// unmarked returns UTF-8 without a byte order mark.
func unmarked(data []byte) []byte {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return data
	}
	return text
}
