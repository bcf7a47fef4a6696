package importer

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/stepform/stepform/internal/discover/tfconfig"
)

// overriding returns the last var file of a directory that sets a variable, or
// nothing. The engine prefers such a file to a rule's or an entry's variables.
func overriding(tree fs.FS, dir string, varFiles []string, name string) string {
	var files []string
	entries, _ := fs.ReadDir(tree, dir)
	for _, e := range entries {
		if tfconfig.IsAutoVars(e.Name()) {
			files = append(files, e.Name())
		}
	}
	quoted := regexp.QuoteMeta(strings.ToValidUTF8(name, ""))
	sets := regexp.MustCompile(`(?m)^[ \t\x{feff}]*` + quoted + `\s*=|"` + quoted + `"\s*:`)
	for _, file := range slices.Backward(append(files, varFiles...)) {
		if text, _ := fs.ReadFile(tree, path.Join(dir, file)); sets.Match(text) {
			return file
		}
	}
	return ""
}

// assignment returns a variable's line in a var file, and its value. The text
// is a string, or else HCL, which must be one constant.
func assignment(name, text string, isHCL bool) (string, cty.Value, error) {
	if !isHCL {
		text = string(hclwrite.TokensForValue(cty.StringVal(text)).Bytes())
	}
	line := fmt.Sprintf("%s = %s\n", name, strings.TrimSpace(text))
	if file, faults := hclsyntax.ParseConfig([]byte(line), "", hcl.InitialPos); !faults.HasErrors() {
		if given, faults := file.Body.JustAttributes(); !faults.HasErrors() && len(given) == 1 && given[name] != nil {
			if value, faults := given[name].Expr.Value(nil); !faults.HasErrors() {
				return line, value, nil
			}
		}
	}
	return "", cty.NilVal, errors.New("its value is not one constant of HCL")
}
