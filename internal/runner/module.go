package runner

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclparse"
	"github.com/zclconf/go-cty/cty"
)

// module is the little that the runner must know of a root module before the engine has run.
type module struct {
	// ephemeral has the variables that a saved plan does not hold.
	ephemeral map[string]bool
	// constants is true when a variable is const, as Terraform needs for one in a module's source.
	constants bool
}

var (
	variableBlock  = hcl.BlockHeaderSchema{Type: "variable", LabelNames: []string{"name"}}
	terraformBlock = hcl.BlockHeaderSchema{Type: "terraform"}
)

// readModule reads what it can. The engine reports whatever does not parse.
func readModule(dir string) module {
	m := module{ephemeral: map[string]bool{}}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		for _, block := range readBlocks(filepath.Join(dir, entry.Name()), variableBlock) {
			inner, _, _ := block.Body.PartialContent(&hcl.BodySchema{Attributes: []hcl.AttributeSchema{{Name: "ephemeral"}, {Name: "const"}}})
			if isTrue(inner.Attributes["ephemeral"]) {
				m.ephemeral[block.Labels[0]] = true
			}
			m.constants = m.constants || isTrue(inner.Attributes["const"])
		}
	}
	return m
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
