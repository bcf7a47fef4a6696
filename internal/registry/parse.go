package registry

import (
	"encoding/json"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	hcljson "github.com/hashicorp/hcl/v2/json"

	"github.com/stepform/stepform/internal/archive"
)

// The parsers are recursive, and a stack that overflows takes the server with it.
const (
	maxBrackets = 200
	maxChained  = 5000
)

func parse(name string, data []byte) (hcl.Body, error) {
	var file *hcl.File
	var diags hcl.Diagnostics
	switch {
	case len(data) > maxConfiguration:
		return nil, archive.Invalidf("%s is larger than %d KiB: split it", name, maxConfiguration>>10)
	case strings.HasSuffix(name, ".json"):
		// This one has a limit on depth.
		if err := json.Unmarshal(data, new(json.RawMessage)); err != nil {
			return nil, archive.Invalidf("%s: %v", name, err)
		}
		file, diags = hcljson.Parse(data, name)
	case tooDeep(data):
		return nil, archive.Invalidf("%s nests its expressions too deeply", name)
	default:
		file, diags = hclsyntax.ParseConfig(data, name, hcl.InitialPos)
	}
	if diags.HasErrors() {
		return nil, archive.Invalidf("%.500s", diags.Error())
	}
	return file.Body, nil
}

func tooDeep(data []byte) bool {
	tokens, _ := hclsyntax.LexConfig(data, "", hcl.InitialPos)
	depth, chained := 0, 0
	for _, token := range tokens {
		switch token.Type {
		case hclsyntax.TokenOParen, hclsyntax.TokenOBrack, hclsyntax.TokenOBrace, hclsyntax.TokenTemplateInterp:
			depth++
		case hclsyntax.TokenCParen, hclsyntax.TokenCBrack, hclsyntax.TokenCBrace, hclsyntax.TokenTemplateSeqEnd:
			depth = max(0, depth-1)
		case hclsyntax.TokenBang, hclsyntax.TokenMinus, hclsyntax.TokenQuestion, hclsyntax.TokenStar, hclsyntax.TokenTemplateControl:
			chained++
		}
		if depth > maxBrackets || chained > maxChained {
			return true
		}
	}
	return false
}
