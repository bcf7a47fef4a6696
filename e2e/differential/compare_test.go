package differential

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aymanbagabas/go-udiff"

	"github.com/stepform/stepform/internal/plan"
)

// agree fails the test with the difference between two values, as JSON.
func agree[T any](t *testing.T, what string, byHand, stepform T) {
	t.Helper()
	want, err := json.MarshalIndent(byHand, "", "  ")
	must(t, err)
	got, err := json.MarshalIndent(stepform, "", "  ")
	must(t, err)
	if diff := udiff.Unified("the bare engine", "Stepform", string(want)+"\n", string(got)+"\n"); diff != "" {
		t.Errorf("%s differs:\n%s", what, diff)
	}
}

// planned is a plan's actions and values.
type planned struct {
	Counts    plan.Counts
	Resources []plan.Resource  `json:",omitempty"`
	Outputs   []plan.Attribute `json:",omitempty"`
}

// ofPlan leaves out random ids, and the changes to the state alone, which the engine does not list.
func ofPlan(s plan.Summary) planned {
	p := planned{Counts: s.Counts, Outputs: s.Outputs}
	p.Counts.State = 0
	for _, r := range s.Resources {
		if r.Action != plan.ActionRecord {
			r.Attributes = slices.DeleteFunc(slices.Clone(r.Attributes), func(a plan.Attribute) bool { return a.Path == "id" })
			p.Resources = append(p.Resources, r)
		}
	}
	return p
}

// state is a state file without its lineage and serial.
type state struct {
	Outputs   map[string]json.RawMessage `json:"outputs,omitempty"`
	Resources []struct {
		Module    string `json:"module,omitempty"`
		Mode      string `json:"mode"`
		Type      string `json:"type"`
		Name      string `json:"name"`
		Provider  string `json:"provider"`
		Instances []struct {
			Key                 json.RawMessage            `json:"index_key,omitempty"`
			Status              string                     `json:"status,omitempty"`
			Schema              int                        `json:"schema_version"`
			Attributes          map[string]json.RawMessage `json:"attributes"`
			Sensitive           []json.RawMessage          `json:"sensitive_attributes,omitempty"`
			Dependencies        []string                   `json:"dependencies,omitempty"`
			CreateBeforeDestroy bool                       `json:"create_before_destroy,omitempty"`
		} `json:"instances"`
	} `json:"resources,omitempty"`
}

// ofState leaves out random ids, and the values of data sources, for which Stepform applies nothing.
func ofState(t *testing.T, raw []byte) (s state) {
	t.Helper()
	must(t, json.Unmarshal(raw, &s))
	for _, r := range s.Resources {
		for _, instance := range r.Instances {
			if delete(instance.Attributes, "id"); r.Mode == "data" {
				clear(instance.Attributes)
			}
		}
	}
	return s
}

// witnessed returns the lines that provisioners wrote under a home. Workspaces apply in any order, so they are sorted.
func witnessed(t *testing.T, home string) map[string][]string {
	t.Helper()
	entries, err := os.ReadDir(filepath.Join(home, witnessDir))
	must(t, err)
	lines := map[string][]string{}
	for _, entry := range entries {
		lines[entry.Name()] = slices.Sorted(strings.Lines(string(readFile(t, filepath.Join(home, witnessDir, entry.Name())))))
	}
	return lines
}

func readFile(t *testing.T, name string) []byte {
	t.Helper()
	content, err := os.ReadFile(name)
	must(t, err)
	return content
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
