package plan

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/stepform/stepform/internal/text"
)

const state = `{
  "version": 4, "terraform_version": "1.9.0", "serial": 7, "lineage": "abc",
  "outputs": {"n": {"value": 12345678901234567890, "type": "number"}, "s": {"value": "é", "type": "string"}},
  "resources": [{"type": "terraform_data", "instances": [{"attributes": {"input": "hunter2"}}]}]
}
`
const encrypted = `{"serial":7,"lineage":"abc","meta":{},"encrypted_data":"AAAA","encryption_version":"v0"}`

func TestParseReadsStateAsPeopleSaveIt(t *testing.T) {
	little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(state)
	big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(state)
	for _, raw := range []string{state, "\ufeff" + state, little, big} {
		if got := string(text.Decode([]byte(raw))); got != state {
			t.Errorf("text.Decode(%q) = %q", raw, got)
		}
	}
	for _, raw := range []string{state, little, strings.ReplaceAll(state, "\n", " \r\n"), encrypted} {
		if got, err := ParseState([]byte(raw)); err != nil || got != (StateHeader{"abc", 7}) {
			t.Errorf("Parse(%q) = %v, %v", raw, got, err)
		}
	}
}

func TestParseNamesTheCause(t *testing.T) {
	for raw, want := range map[string]string{
		" \n":                      "empty",
		"PK\x03\x04":               "saved plan",
		"null":                     "not a JSON object",
		state[:60]:                 "cut short",
		"{\n<<<<<<< HEAD\n}":       "line 2",
		"{\n\"serial\": 1,\n}":     "line 3",
		`{"serial": -1}`:           `"serial" has the wrong type`,
		`{"format_version":"1.0"}`: "show -json",
		`{"version":3,"serial":1,"lineage":"a","backend":{}}`: "backend settings",
		`{"version":4,"serial":1}`:                            "no lineage",
		`{"version":4,"lineage":"a"}`:                         "no serial",
		`{"serial":1,"lineage":"a"}`:                          "no version",
	} {
		if _, err := ParseState([]byte(raw)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q) = %v, want %q", raw, err, want)
		}
	}
}

func TestOutputsOnly(t *testing.T) {
	got, err := OutputsOnly([]byte(state), func(string, bool) bool { return true })
	want := `{"version":4,"terraform_version":"1.9.0","serial":7,"lineage":"abc","outputs":{"n":{"value":12345678901234567890,"type":"number"},"s":{"value":"é","type":"string"}},"resources":[]}`
	if err != nil || string(got) != want {
		t.Errorf("got %s, %v", got, err)
	}
	if _, err := OutputsOnly([]byte(encrypted), func(string, bool) bool { return true }); err == nil || !strings.Contains(err.Error(), "encrypted") {
		t.Errorf("encrypted state: %v", err)
	}
}

func TestWithLineageFillsOnlyOneThatIsMissing(t *testing.T) {
	filled := WithLineage([]byte(strings.Replace(state, `"abc"`, `""`, 1)), "new")
	if header, err := ParseState(filled); err != nil || header != (StateHeader{Lineage: "new", Serial: 7}) || !strings.Contains(string(filled), "12345678901234567890") {
		t.Errorf("got %s: %v", filled, err)
	}
	for _, same := range []string{state, state[:50], strings.Replace(encrypted, `"abc"`, `""`, 1), `{"outputs": {"lineage": ""}}`, "null"} {
		if got := WithLineage([]byte(same), "new"); string(got) != same {
			t.Errorf("%s became %s", same, got)
		}
	}
}

func TestEmpty(t *testing.T) {
	for raw, want := range map[string]bool{
		"": true, `{"version":4,"serial":1,"lineage":"a","resources":[]}`: true,
		state: false, encrypted: false, "garbage": false,
	} {
		if got := StateIsEmpty([]byte(raw)); got != want {
			t.Errorf("Empty(%q) = %v", raw, got)
		}
	}
}

func TestManagesAndOutputs(t *testing.T) {
	if !StateManages([]byte(state)) || StateManages([]byte(strings.Replace(state, `"type": "terraform_data"`, `"mode": "data"`, 1))) || StateManages(nil) {
		t.Error("only a managed resource counts")
	}
	if got, err := StateOutputs([]byte(state)); err != nil || len(got) != 2 || string(got["n"].Value) != "12345678901234567890" {
		t.Errorf("got %v, %v", got, err)
	}
}
