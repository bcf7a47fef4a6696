package asl

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stepform/stepform/internal/testkit"
)

// TestRecorded requires each case in the file that ASL_CASES names to be refused or
// right. The default file's outcomes were written from the documentation, not recorded.
func TestRecorded(t *testing.T) {
	t.Parallel()
	text, err := os.ReadFile(casesFile())
	must(t, err)
	var cases []struct {
		Name, Status, Error       string
		Definition, Input, Output json.RawMessage
	}
	must(t, json.Unmarshal(text, &cases))

	// Starting them all first lets their waits and retries overlap.
	e := serve(t, t.TempDir(), nil)
	refusals := make([]error, len(cases))
	loaded := 0
	for i, c := range cases {
		var def *Definition
		if def, refusals[i] = Load(c.Definition); def != nil {
			loaded++
			must(t, e.Start(t.Context(), def, fmt.Sprint("case-", i), c.Input))
		}
	}
	for i, c := range cases {
		t.Run(c.Name, func(t *testing.T) {
			if os.Getenv("ASL_CASES") == "" {
				must(t, refusals[i])
			} else if refusals[i] != nil {
				t.Skip(refusals[i])
			}
			x := finished(t, e, fmt.Sprint("case-", i))
			if x.Status != c.Status || x.Status == Failed && x.Error != c.Error {
				t.Fatalf("got %s %q (%s), want %s %q", x.Status, x.Error, x.Cause, c.Status, c.Error)
			}
			if x.Status == Succeeded {
				sameJSON(t, x.Output, string(c.Output))
			}
		})
	}
	t.Logf("%d of %d cases are supported", loaded, len(cases))
	if loaded == 0 {
		t.Error("no case was run")
	}
}

// casesFile takes a relative ASL_CASES from the project's top, where the command is typed.
func casesFile() string {
	path := cmp.Or(os.Getenv("ASL_CASES"), "testdata/cases.json")
	if _, err := os.Stat(path); err != nil && !filepath.IsAbs(path) {
		return filepath.Join(testkit.Root(), path)
	}
	return path
}
