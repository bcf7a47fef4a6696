package tfconfig

import (
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// maxNesting keeps the parser, which is recursive, well within its stack.
// A stack that overflows ends the process.
const maxNesting = 5000

// deepeners are the characters without which an expression gets no deeper.
const deepeners = `([{"!-+*/%?<>=&|.`

// tooDeep reports whether a file's expressions may nest past maxNesting.
func tooDeep(data []byte, format Format) bool {
	count := 0
	for _, c := range data {
		if strings.IndexByte(deepeners, c) >= 0 {
			count++
		}
	}
	var tokens hclsyntax.Tokens
	switch {
	case count <= maxNesting:
		// Nearly every file ends here, and is lexed only once.
		return false
	case format == ConfigJSON || format == ValuesJSON:
		return jsonTooDeep(data)
	case format == Template:
		tokens, _ = hclsyntax.LexTemplate(data, "", hcl.InitialPos)
	default:
		tokens, _ = hclsyntax.LexConfig(data, "", hcl.InitialPos)
	}
	return tokensTooDeep(tokens)
}

var closers = map[hclsyntax.TokenType]hclsyntax.TokenType{
	hclsyntax.TokenOParen: hclsyntax.TokenCParen, hclsyntax.TokenOBrack: hclsyntax.TokenCBrack, hclsyntax.TokenOBrace: hclsyntax.TokenCBrace,
	hclsyntax.TokenOQuote: hclsyntax.TokenCQuote, hclsyntax.TokenOHeredoc: hclsyntax.TokenCHeredoc,
	hclsyntax.TokenTemplateInterp: hclsyntax.TokenTemplateSeqEnd, hclsyntax.TokenTemplateControl: hclsyntax.TokenTemplateSeqEnd,
}

// tokensTooDeep counts open brackets, and within each the operators since the
// last separator, because a chain of them nests as brackets do.
func tokensTooDeep(tokens hclsyntax.Tokens) bool {
	type level struct {
		closer hclsyntax.TokenType
		// base is the depth just inside the bracket, and lines is true where a new line ends an expression.
		base  int
		lines bool
	}
	open, depth := []level{{lines: true}}, 0
	var previous hclsyntax.TokenType
	for _, token := range tokens {
		top := &open[len(open)-1]
		switch closer, opens := closers[token.Type]; {
		case opens:
			depth++
			open = append(open, level{closer, depth, token.Type == hclsyntax.TokenOBrace})
		case token.Type == top.closer && len(open) > 1:
			// What follows may index it, except in a template.
			if depth, open = top.base, open[:len(open)-1]; token.Type == hclsyntax.TokenTemplateSeqEnd {
				depth--
			}
		case token.Type == hclsyntax.TokenNewline || token.Type == hclsyntax.TokenComment:
			if top.lines && strings.HasSuffix(string(token.Bytes), "\n") {
				depth = top.base
			}
			continue
		case token.Type == hclsyntax.TokenComma:
			depth = top.base
		case token.Type == hclsyntax.TokenIdent && previous == hclsyntax.TokenOBrace:
			top.lines = string(token.Bytes) != "for"
		case token.Type == hclsyntax.TokenIdent && previous == hclsyntax.TokenTemplateControl:
			switch string(token.Bytes) {
			case "if", "for":
				top.base++
			case "endif", "endfor":
				top.base = max(top.base-1, open[len(open)-2].base+1)
			}
		case token.Type != hclsyntax.TokenIdent && token.Type != hclsyntax.TokenStringLit && token.Type != hclsyntax.TokenQuotedLit && token.Type != hclsyntax.TokenNumberLit:
			depth++
		}
		if previous = token.Type; depth > maxNesting {
			return true
		}
	}
	return false
}

func jsonTooDeep(data []byte) bool {
	depth, quoted := 0, false
	for i := 0; i < len(data) && depth <= maxNesting; i++ {
		switch c := data[i]; {
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case c < ' ':
			// The parser, too, gives up on a string here.
			quoted = false
		case quoted:
		case c == '[' || c == '{':
			depth++
		case c == ']' || c == '}':
			depth = max(0, depth-1)
		}
	}
	return depth > maxNesting
}
