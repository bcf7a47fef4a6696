// Package terrakube turns a Terrakube template into a flow. It follows what
// Terrakube runs rather than what the template seems to say, and refuses by
// name whatever has no equivalent.
package terrakube

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/stepform/stepform/internal/config/yamlfile"
	"github.com/stepform/stepform/internal/migrate/importing"
)

// MaxSize bounds, in bytes, a template, a commands.yaml or a list of templates.
const MaxSize = 1 << 20

type template struct {
	Flow []step `yaml:"flow"`
}

type step struct {
	Type        string    `yaml:"type"`
	Step        int       `yaml:"step"`
	Name        string    `yaml:"name"`
	Team        string    `yaml:"team"`
	IgnoreError bool      `yaml:"ignoreError"`
	Commands    []command `yaml:"commands"`
	OnFailure   []command `yaml:"onFailure"`
	OnReject    []command `yaml:"onReject"`
	Inputs      inputs    `yaml:",inline"`
	Import      *imported `yaml:"importCommands"`
	// OldImport is the spelling before Terrakube 2.29.
	OldImport *imported  `yaml:"importComands"`
	Templates []schedule `yaml:"templates"`
	Error     string     `yaml:"error"`
}

// inputs maps a name to that of a global variable.
type inputs struct {
	Env       map[string]string `yaml:"inputsEnv"`
	Terraform map[string]string `yaml:"inputsTerraform"`
}

type imported struct {
	Repository string `yaml:"repository"`
	Branch     string `yaml:"branch"`
	Folder     string `yaml:"folder"`
	VCS        string `yaml:"vcsId"`
	Inputs     inputs `yaml:",inline"`
}

type schedule struct {
	Name     string `yaml:"name"`
	Schedule string `yaml:"schedule"`
}

type command struct {
	Runtime    string `yaml:"runtime"`
	Script     string `yaml:"script"`
	Priority   int    `yaml:"priority"`
	BeforeInit bool   `yaml:"beforeInit"`
	Before     bool   `yaml:"before"`
	After      bool   `yaml:"after"`
	Verbose    bool   `yaml:"verbose"`

	at importing.Place
}

// decode reads YAML, or YAML in base64, whose lines are then those of the decoded text.
func decode(name string, data []byte, into any) (importing.Place, error) {
	if err := importing.CheckSize(name, data, MaxSize); err != nil {
		return importing.Place{}, err
	}
	// YAML with a key has a colon, and base64 has none.
	if text := plain(data); len(bytes.TrimSpace(text)) > 0 && !bytes.ContainsAny(text, ":#") {
		packed := strings.Trim(strings.Join(strings.Fields(string(text)), ""), `"=`)
		var err error
		if data, err = base64.RawStdEncoding.DecodeString(packed); err != nil || !bytes.Contains(data, []byte(":")) {
			return importing.Place{}, fmt.Errorf("%s:1: this is neither a template's YAML nor its base64", name)
		}
	}
	file, err := yamlfile.Decode(name, data, into)
	return importing.Place{File: file}, err
}

// plain returns UTF-8 without a byte order mark.
func plain(data []byte) []byte {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return data
	}
	return text
}
