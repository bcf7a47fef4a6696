package yamlfile

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"

	"go.yaml.in/yaml/v3"
)

type sample struct {
	Version int    `yaml:"version"`
	Rules   []rule `yaml:"rules"`
}

type rule struct {
	Match string            `yaml:"match"`
	Gate  gate              `yaml:"gate"`
	Env   map[string]string `yaml:"env"`
	Roles `yaml:",inline"`
}

type Roles struct {
	PlanRole string `yaml:"plan_role"`
}

type gate struct {
	None    bool          `yaml:"-"`
	Timeout time.Duration `yaml:"timeout"`
}

func (g *gate) UnmarshalYAML(n *yaml.Node) error {
	if n.Kind == yaml.ScalarNode {
		if g.None = n.Value == "none"; !g.None {
			return errors.New("a gate is none or a mapping")
		}
		return nil
	}
	type plain gate
	return n.Decode((*plain)(g))
}

const clean = `version: 1
x-common: &common
  plan_role: café
rules:
  - match: a
    gate: none
  - <<: *common
    match: b
    gate: {timeout: 1d1h}
    env: {N: 1.10}
`

func wide(text string, big bool) string {
	var out []byte
	for _, u := range utf16.Encode([]rune(text)) {
		if big {
			u = u<<8 | u>>8
		}
		out = append(out, byte(u), byte(u>>8))
	}
	return string(out)
}

func TestSavedFormsReadAlike(t *testing.T) {
	want := sample{1, []rule{
		{Match: "a", Gate: gate{None: true}},
		{Match: "b", Gate: gate{Timeout: 25 * time.Hour}, Env: map[string]string{"N": "1.10"}, Roles: Roles{"café"}},
	}}
	for name, text := range map[string]string{
		"clean": clean, "BOM": "\ufeff" + clean, "markers": "---\n" + clean + "---\n",
		"CRLF": strings.ReplaceAll(clean, "\n", "\r\n"), "CR": strings.ReplaceAll(clean, "\n", "\r"),
		"blanks":   strings.ReplaceAll(clean, "\n", " \t\n\t\n"),
		"UTF-16LE": wide("\ufeff"+clean, false), "UTF-16BE": wide("\ufeff"+clean, true),
	} {
		var got sample
		if _, err := Decode("f.yaml", []byte(text), &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestEmptyFileKeepsDefaults(t *testing.T) {
	for _, text := range []string{"", "\ufeff", "# nothing\n", "---\n"} {
		got := sample{Version: 7}
		f, err := Decode("f.yaml", []byte(text), &got)
		if err != nil || got.Version != 7 || f.In("a").Errorf("x").Error() != "f.yaml:1: x" {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func TestErrors(t *testing.T) {
	for text, want := range map[string]string{
		wide("version: 1", false):                 `1: this line has a control character`,
		"versino: 1":                              `1: unknown key "versino": did you mean "version"?`,
		"colour: 1":                               `1: unknown key "colour": the file takes rules, version`,
		"rules:\n- planRole: x":                   `2: unknown key "planRole": did you mean "plan_role"?`,
		"rules:\n- gate:\n    timout: 1h":         `3: unknown key "timout": did you mean "timeout"?`,
		"x-a: &a {mach: x}\nrules:\n- <<: *a":     `1: unknown key "mach"`,
		"rules:\n- gate: {timeout: 5}":            `2: "timeout" must be a duration`,
		"rules:\n- gate: some":                    `2: a gate is none or a mapping`,
		"rules:\n- gate: [a]":                     `2: "gate" must be a mapping`,
		"version: 1\n\nversion: 1":                `3: duplicate key "version": it is also on line 1`,
		"version: 1.5":                            `1: "version" must be a whole number`,
		"version: '1'":                            `1: "version" must be a whole number, without quotes`,
		"version:\u00a01\nrules: []":              `1: this line has a no-break space`,
		"```yaml\nversion: 1":                     `1: this line is a Markdown code fence`,
		"rules: a":                                `1: "rules" must be a list`,
		"rules:\n-\n- match: a":                   `2: "rules" has an empty item`,
		"- a":                                     `1: the file must be a mapping`,
		"version: 1\nrules:\n\t- match: a":        `3: this line is indented with a tab`,
		"rules:\n- match: a\n\tgate: none":        `3: this line is indented with a tab`,
		"version: 1\n---\nversion: 2":             `2: a second document`,
		"rules:\n- match: a\n- match: **":         `3: did not find expected alphabetic or numeric character; a value that starts with * needs quotes`,
		"version: 1\nrules: *nope":                `2: unknown anchor`,
		"rules:\n  - match: a\n  - {}\n gate: no": `4: did not find expected key`,
		"version: 1\n# caf\xe9":                   `2: this line is not UTF-8`,
		"version: \x1b[1m":                        `1: this line has a control character`,
		"rules:\n- &a\n  <<: *a":                  `3: anchor 'a' value contains itself`,
	} {
		_, err := Decode("f.yaml", []byte(text), new(sample))
		if err == nil || !strings.HasPrefix(err.Error(), "f.yaml:"+want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestErrorfFindsTheLine(t *testing.T) {
	f, err := Decode("f.yaml", []byte(clean), new(sample))
	if err != nil {
		t.Fatal(err)
	}
	for want, path := range map[string][]any{
		"f.yaml:8: x": {"rules", 1, "match"}, "f.yaml:3: x": {"rules", 1, "plan_role"},
		"f.yaml:5: x": {"rules", 0, "env", "N"}, "f.yaml:4: x": {"rules", 9}, "f.yaml:1: x": nil,
	} {
		if got := f.In(path...).Errorf("%s", "x").Error(); got != want {
			t.Errorf("%v: got %s, want %s", path, got, want)
		}
	}
}
