package runner

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclparse"
	"github.com/zclconf/go-cty/cty"
)

// readModule reads the little that the runner must know of a root module before the engine has run:
// the variables that a saved plan does not hold, and whether any is const.
func readModule(dir string) (ephemeral map[string]bool, constants bool) {
	ephemeral = map[string]bool{}
	for _, block := range variableBlocks(dir) {
		inner, _, _ := block.Body.PartialContent(&hcl.BodySchema{Attributes: []hcl.AttributeSchema{{Name: "ephemeral"}, {Name: "const"}}})
		if isTrue(inner.Attributes["ephemeral"]) {
			ephemeral[block.Labels[0]] = true
		}
		constants = constants || isTrue(inner.Attributes["const"])
	}
	return ephemeral, constants
}

// variableBlocks reads what it can. The engine reports whatever does not parse.
func variableBlocks(dir string) (blocks hcl.Blocks) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		blocks = append(blocks, readBlocks(filepath.Join(dir, entry.Name()), hcl.BlockHeaderSchema{Type: "variable", LabelNames: []string{"name"}})...)
	}
	return blocks
}

func isTrue(attribute *hcl.Attribute) bool {
	if attribute == nil {
		return false
	}
	value, _ := attribute.Expr.Value(nil)
	return value.RawEquals(cty.True)
}

func readBlocks(file string, kind hcl.BlockHeaderSchema) hcl.Blocks {
	name, isJSON := strings.CutSuffix(file, ".json")
	if ext := filepath.Ext(name); ext != ".tf" && ext != ".tofu" {
		return nil
	}
	parse := hclparse.NewParser().ParseHCLFile
	if isJSON {
		parse = hclparse.NewParser().ParseJSONFile
	}
	parsed, _ := parse(file)
	if parsed == nil || parsed.Body == nil {
		return nil
	}
	content, _, _ := parsed.Body.PartialContent(&hcl.BodySchema{Blocks: []hcl.BlockHeaderSchema{kind}})
	return content.Blocks
}
