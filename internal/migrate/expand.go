package migrate

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"

	"github.com/stepform/stepform/internal/discover/tfconfig"
	"github.com/stepform/stepform/internal/text"
)

var placeholder = regexp.MustCompile(`\{\{ *(\w+) *\}\}`)

// substitute replaces the placeholders that have a value. Others stay, since
// Helm charts and SSM documents have braces of their own.
func substitute(text string, values map[string]string, write func(name string) string) string {
	return placeholder.ReplaceAllStringFunc(text, func(match string) string {
		name := strings.Trim(match, "{} ")
		if _, known := values[name]; known {
			return write(name)
		}
		return match
	})
}

func plain(text string, values map[string]string) string {
	return substitute(text, values, func(name string) string { return values[name] })
}

func misspelled(content []byte, values map[string]string) (warnings []string) {
	for _, match := range placeholder.FindAllSubmatch(content, -1) {
		name := string(match[1])
		if near := text.Suggest(name, slices.Sorted(maps.Keys(values))); near != "" && near != name {
			warnings = append(warnings, fmt.Sprintf("%s is left as it is: did you mean {{%s}}?", match[0], near))
		}
	}
	return warnings
}

var literally = strings.NewReplacer("${", "$${", "%{", "%%{")

// expand fills in one file, in the way that its name calls for.
func expand(name string, content []byte, values map[string]string) ([]byte, error) {
	if slices.Contains([]string{".tf", ".tofu", ".tfvars", ".tfbackend", ".hcl"}, path.Ext(name)) {
		return expandHCL(name, strings.ReplaceAll(string(text.Decode(content)), "\r\n", "\n"), values)
	}
	if !utf8.Valid(content) || bytes.IndexByte(content, 0) >= 0 {
		return content, nil
	}
	return []byte(substitute(string(content), values, func(key string) string {
		value := values[key]
		if tfconfig.IsConfig(name) || path.Ext(name) == ".tftpl" {
			value = literally.Replace(value)
		}
		if path.Ext(name) == ".json" {
			encoded, _ := json.Marshal(value)
			value = string(encoded[1 : len(encoded)-1])
		}
		return value
	})), nil
}

var (
	// A stand-in is a name to HCL, so the lexer can tell what surrounds it.
	standIn     = regexp.MustCompile(`StepformBegin(\w+?)StepformEnd`)
	numberOrNot = regexp.MustCompile(`^(\d+(\.\d+)?|true|false)$`)
)

// expandHCL escapes each value for where it stands. Outside a string, an input
// is a number, a bool or a string of its own, and never an expression.
func expandHCL(name, text string, values map[string]string) ([]byte, error) {
	text = substitute(text, values, func(key string) string { return "StepformBegin" + key + "StepformEnd" })
	tokens, _ := hclsyntax.LexConfig([]byte(text), name, hcl.InitialPos)
	// tame is the file with a letter for each text, and shows the structure that the author meant.
	var out, tame strings.Builder
	at := 0
	for _, token := range tokens {
		piece := text[at:token.Range.End.Byte]
		at = token.Range.End.Byte
		for builder, harmless := range map[*strings.Builder]bool{&out: false, &tame: true} {
			builder.WriteString(standIn.ReplaceAllStringFunc(piece, func(match string) string {
				key := standIn.FindStringSubmatch(match)[1]
				value := values[key]
				if token.Type == hclsyntax.TokenIdent && (key == "service" || key == "environment" || numberOrNot.MatchString(value)) {
					return value
				}
				if harmless {
					value = "x"
				}
				quoted := string(hclwrite.TokensForValue(cty.StringVal(value)).Bytes())
				switch token.Type {
				case hclsyntax.TokenComment:
					return strings.ReplaceAll(value, "*/", "* /")
				case hclsyntax.TokenQuotedLit:
					return quoted[1 : len(quoted)-1]
				case hclsyntax.TokenStringLit:
					return literally.Replace(value)
				}
				return quoted
			}))
		}
	}
	if !slices.Equal(structure(out.String()), structure(tame.String())) {
		return nil, errors.New("a value would join the text beside it and be read as code: change the value")
	}
	if _, diags := hclsyntax.ParseConfig([]byte(out.String()), name, hcl.InitialPos); diags.HasErrors() {
		return nil, diags.Errs()[0]
	}
	return []byte(out.String()), nil
}

// structure is a file's tokens, without the text of its strings.
func structure(text string) (types []hclsyntax.TokenType) {
	tokens, _ := hclsyntax.LexConfig([]byte(text), "", hcl.InitialPos)
	for _, token := range tokens {
		if token.Type != hclsyntax.TokenQuotedLit && token.Type != hclsyntax.TokenStringLit {
			types = append(types, token.Type)
		}
	}
	return types
}
