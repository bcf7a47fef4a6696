package adopt

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/samber/lo"
)

type files = map[string]string

const byPrefix = "rules:\n  - {name: '{service}_*', stack: '{service}'}\n"

// options writes the input. The rules are in its rules.yaml, and ids.csv is given if it is there.
func options(t testing.TB, input files) (Options, error) {
	dir := t.TempDir()
	o := Options{Paths: []string{dir}, ReportDir: "report", Backend: func(string) (string, error) { return "", nil }}
	for name, text := range lo.Assign(files{"rules.yaml": byPrefix}, input) {
		name = filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if _, ok := input["ids.csv"]; ok {
		o.IDs = []string{filepath.Join(dir, "ids.csv")}
	}
	var err error
	o.Rules, err = LoadRules(filepath.Join(dir, "rules.yaml"))
	return o, err
}

func try(t testing.TB, input files) (*Result, error) {
	o, err := options(t, input)
	if err != nil {
		return nil, err
	}
	return Split(o)
}

type outcome struct {
	*testing.T
	*Result
}

func split(t *testing.T, input files) outcome {
	t.Helper()
	result, err := try(t, input)
	if err != nil {
		t.Fatal(err)
	}
	if r := result.Report; len(r.Placed)+len(r.SetAside) != r.Resources {
		t.Fatalf("a resource was lost: %+v", r)
	}
	for _, file := range result.Files {
		if strings.HasSuffix(file.Path, ".tf") && !bytes.Equal(file.Content, hclwrite.Format(file.Content)) {
			t.Errorf("%s is not formatted:\n%s", file.Path, file.Content)
		}
	}
	return outcome{t, result}
}

func squeezed(text string) string { return strings.Join(strings.Fields(text), " ") }

// text joins the files whose paths start with prefix.
func (o outcome) text(prefix string) (text string) {
	for _, file := range o.Files {
		if strings.HasPrefix(file.Path, prefix) {
			text += string(file.Content)
		}
	}
	return text
}

func (o outcome) has(prefix string, parts ...string) { o.Helper(); o.check(prefix, parts, true) }

func (o outcome) lacks(prefix string, parts ...string) { o.Helper(); o.check(prefix, parts, false) }

func (o outcome) check(prefix string, parts []string, want bool) {
	o.Helper()
	for _, part := range parts {
		if strings.Contains(squeezed(o.text(prefix)), squeezed(part)) != want {
			o.Errorf("having %q should be %v in:\n%s", part, want, o.text(prefix))
		}
	}
}

// oldState is terraformer's, of flat attributes by address.
func oldState(resources map[string]files) string {
	entries := map[string]any{}
	for address, attributes := range resources {
		entries[address] = map[string]any{"primary": map[string]any{"id": attributes["id"], "attributes": attributes}}
	}
	text, _ := json.Marshal(map[string]any{"version": 3, "modules": []any{map[string]any{"path": []string{"root"}, "resources": entries}}})
	return string(text)
}
