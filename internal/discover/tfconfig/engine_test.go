package tfconfig

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/testkit"
)

// Evaluation may say that it does not know, but never another value than the engine's.
func TestValuesAreTheEnginesOwn(t *testing.T) {
	variables := map[string]string{"plain": `"a"`, "number": "1.50", "flag": "1", "list": `["a", "b"]`, "anything": `{k = "a"}`}
	config := `variable "plain" {}
variable "number" { type = number }
variable "flag" { type = bool }
variable "list" { type = list(string) }
variable "anything" { type = any }
`
	known := []string{"var.plain", "var.number", "var.flag", "var.list[1]", "var.anything.k", `jsondecode("[1.5]")[0]`, `yamldecode("{no: 1}")["false"]`}
	for _, scalar := range []string{"y", "No", "'no'", "tRue", "!!str on", "1.5", "-3", "1.2.3", ">\n  a\n  b\n"} {
		known = append(known, fmt.Sprintf("yamldecode(%q).k", "k: "+scalar))
	}
	all := slices.Clone(known)
	for _, scalar := range []string{"1.10", "010", "089", "0x1f", "1e3", "1_000", "+1", "2024-01-02", "2024-1-2 3:04:05", "0b11", "12:30"} {
		all = append(all, fmt.Sprintf("yamldecode(%q).k", "k: "+scalar))
	}
	var outputs strings.Builder
	for i, e := range all {
		fmt.Fprintf(&outputs, "output \"o%d\" { value = tostring(%s) }\n", i, e)
	}
	config += outputs.String()
	root := Root{Module: NewModule(".", []Source{{"main.tf", Parse([]byte(config), Config)}}), Variables: variables}
	args := []string{"apply", "-auto-approve"}
	for name, text := range variables {
		args = append(args, "-var", name+"="+text) // The engine parses this as it does a TF_VAR_.
	}
	for _, program := range testkit.Engines {
		module := testkit.NewModule(t, testkit.Program(t, program))
		module.Write(config)
		module.Run(args...)
		var want map[string]struct{ Value string }
		if err := json.Unmarshal(module.Run("output", "-json"), &want); err != nil {
			t.Fatal(err)
		}
		for i, e := range all {
			name := fmt.Sprint("o", i)
			if got, sure := root.Scope().named("output", name).Known(); sure && got != want[name].Value || !sure && i < len(known) {
				t.Errorf("%s: %s is %q, and evaluation gives %q", program, e, want[name].Value, got)
			}
		}
	}
}
