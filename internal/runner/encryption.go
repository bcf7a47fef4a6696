package runner

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclparse"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty/gocty"

	"github.com/stepform/stepform/internal/discover/tfconfig"
	"github.com/stepform/stepform/internal/job"
)

// encryption is how OpenTofu is told to encrypt the state.
type encryption struct {
	// method is the one that it writes with, as in method.aes_gcm.new.
	method string
	// fallback is true when it has another to read with.
	fallback bool
}

// readEncryption merges the settings as OpenTofu does: override files win over others, and env over both.
func readEncryption(dir, env string) (e encryption) {
	entries, _ := os.ReadDir(dir)
	var plain, overrides []string
	for _, entry := range entries {
		name := entry.Name()
		stem, tofu := tfconfig.Stem(name)
		// A .tofu file hides the .tf file of its name.
		twin := stem + strings.Replace(name[len(stem):], ".tf", ".tofu", 1)
		switch {
		case stem == "":
		case !tofu && slices.ContainsFunc(entries, func(other os.DirEntry) bool { return other.Name() == twin }):
		case stem == "override" || strings.HasSuffix(stem, "_override"):
			overrides = append(overrides, name)
		default:
			plain = append(plain, name)
		}
	}
	for _, name := range slices.Concat(plain, overrides) {
		for _, terraform := range readBlocks(filepath.Join(dir, name), terraformBlock) {
			for _, block := range innerBlocks(terraform.Body, "encryption") {
				e.merge(block.Body)
			}
		}
	}
	if body := parseEncryption(env); body != nil {
		e.merge(body)
	}
	return e
}

func (e *encryption) merge(settings hcl.Body) {
	for _, state := range innerBlocks(settings, "state") {
		e.fallback = e.fallback || len(innerBlocks(state.Body, "fallback")) > 0
		content, _, _ := state.Body.PartialContent(&hcl.BodySchema{Attributes: []hcl.AttributeSchema{{Name: "method"}}})
		if method := content.Attributes["method"]; method != nil {
			e.method = reference(method.Expr)
		}
	}
}

// reference returns the dotted name that an expression consists of, or nothing.
func reference(expr hcl.Expression) string {
	steps, _ := hcl.AbsTraversalForExpr(expr)
	if all := expr.Variables(); steps == nil && len(all) == 1 {
		steps = all[0]
	}
	var names []string
	for _, step := range steps {
		switch step := step.(type) {
		case hcl.TraverseRoot:
			names = append(names, step.Name)
		case hcl.TraverseAttr:
			names = append(names, step.Name)
		case hcl.TraverseIndex:
			var name string
			if gocty.FromCtyValue(step.Key, &name) != nil {
				return ""
			}
			names = append(names, name)
		}
	}
	return strings.Join(names, ".")
}

func innerBlocks(body hcl.Body, kind string) hcl.Blocks {
	content, _, _ := body.PartialContent(&hcl.BodySchema{Blocks: []hcl.BlockHeaderSchema{{Type: kind}}})
	return content.Blocks
}

func isJSONObject(text string) bool { return strings.HasPrefix(strings.TrimSpace(text), "{") }

func parseEncryption(env string) hcl.Body {
	parse := hclparse.NewParser().ParseHCL
	if isJSONObject(env) {
		parse = hclparse.NewParser().ParseJSON
	}
	if file, _ := parse([]byte(env), job.Encryption); file != nil {
		return file.Body
	}
	return nil
}

// withoutFallback returns a value for job.Encryption under which the state is
// read with its first method alone. A fallback cannot be taken away from
// there, so that method takes its place.
func (e encryption) withoutFallback(env string) (string, error) {
	if isJSONObject(env) {
		var settings map[string]json.RawMessage
		if json.Unmarshal([]byte(env), &settings) != nil {
			return "", fmt.Errorf("%s is not valid JSON", job.Encryption)
		}
		settings["state"] = fmt.Appendf(nil, `{"method": %q, "fallback": {"method": %[1]q}}`, e.method)
		text, err := json.Marshal(settings)
		return string(text), err
	}
	if body, ok := parseEncryption(env).(*hclsyntax.Body); ok {
		for _, block := range slices.Backward(body.Blocks) {
			if at := block.Range(); block.Type == "state" {
				env = env[:at.Start.Byte] + env[at.End.Byte:]
			}
		}
	}
	return fmt.Sprintf("%s\nstate {\n  method = %s\n  fallback {\n    method = %[2]s\n  }\n}\n", env, e.method), nil
}
