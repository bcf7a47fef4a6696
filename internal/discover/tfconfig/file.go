// Package tfconfig reads Terraform and OpenTofu configuration without running
// it. A file is reduced to the few facts that discovery needs, and expressions
// are evaluated to the set of values that they could have, with a Hole wherever
// only a real run could tell.
package tfconfig

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	hcljson "github.com/hashicorp/hcl/v2/json"
	"github.com/samber/lo"
)

// Format says how to read a blob.
type Format uint8

// The formats. Values are var files and backend files. Data is what gets
// decoded, and a DataTemplate is rendered first.
const (
	Config Format = iota
	ConfigJSON
	Values
	ValuesJSON
	Template
	DataJSON
	DataYAML
	DataTemplate
)

// File is what one blob says. It does not depend on the blob's path.
type File struct {
	// Problem is set when the file does not parse. The rest is then a best guess.
	Problem *Problem
	Backend *Backend
	Calls   []Call
	Uses    []Use
	Remotes []Remote
	// Versions has the file's required_version constraints.
	Versions []Constraint
	// Declares is true when there is a resource, an output, a module call, an import or a removed block.
	Declares bool
	// Workspace is true when the file reads terraform.workspace.
	Workspace bool
	// Includes is true when a Terragrunt file has an include block or a source.
	Includes bool
	// Shape hashes a configuration file that has "../" in it, without those.
	Shape string
	// Parts has the address of each resource and module call, also one that it has moved from, and a hash
	// of those blocks, of locals and of a var file's lines, apart from their names, spacing and any "../".
	Parts []string
	// Imports is true when there is an import block.
	Imports bool
	// variables has every variable block, with a default or without.
	variables []declaration
	// named has the locals, variables' defaults and types, and outputs, or a Values file's attributes.
	named    []definition
	data     Value
	template *Expr
}

type definition struct {
	kind, name string
	expr       *Expr
}

// Problem is the first thing wrong with a file.
type Problem struct {
	Line    int
	Message string
}

// Constraint is a required_version.
type Constraint struct {
	Text string
	Line int
}

// Backend is a backend block, or a cloud block, whose Type is "cloud".
type Backend struct {
	Type   string
	Config *Expr
}

// Call is a module block.
type Call struct {
	Name   string
	Source *Expr
	Line   int
	body   *Expr
	loop   *loop
}

// Remote is a terraform_remote_state.
type Remote struct {
	Name string
	Line int
	Body *Expr
	loop *loop
}

// Parse reads a blob.
func Parse(data []byte, format Format) *File {
	f := new(File)
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	switch {
	case format == Template && !bytes.Contains(data, []byte("file")):
		return f
	case format == DataJSON || format == DataYAML:
		return &File{data: decodeData(data, format)}
	case format == DataTemplate:
		if root := f.parse(data, Template); f.Problem == nil {
			f.template = root
		}
		return f
	}
	root := f.parse(data, format)
	switch format {
	case Template:
		f.scan(root, nil)
	case Values, ValuesJSON:
		for name, value := range root.members() {
			f.named = append(f.named, definition{name: name, expr: value})
		}
		if format == ValuesJSON {
			f.Parts = []string{fmt.Sprintf("%.8x", sha256.Sum256(data))}
		}
	default:
		f.read(root)
		if up := []byte("../"); bytes.Contains(data, up) {
			sum := sha256.Sum256(bytes.ReplaceAll(data, up, nil))
			f.Shape = string(sum[:])
		}
		if f.Problem != nil {
			f.salvage(data)
		}
	}
	return f
}

func (f *File) parse(data []byte, format Format) (root *Expr) {
	var diags hcl.Diagnostics
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		f.Problem = &Problem{1, "the file is UTF-16: save it as UTF-8"}
	case tooDeep(data, format):
		f.Problem = &Problem{1, fmt.Sprintf("brackets nest more than %d deep, counting chained operators", maxNesting)}
	case format == Template:
		var template hclsyntax.Expression
		template, diags = hclsyntax.ParseTemplate(data, "", hcl.InitialPos)
		root = fromSyntax(template)
	case format == ConfigJSON || format == ValuesJSON:
		var document hcl.Expression
		if document, diags = hcljson.ParseExpression(data, ""); !diags.HasErrors() {
			if root = fromJSON(document); root == nil || root.op != opObject && root.op != opList {
				f.Problem = &Problem{1, "the file must hold a JSON object"}
			}
		}
	default:
		var file *hcl.File
		file, diags = hclsyntax.ParseConfig(data, "", hcl.InitialPos)
		body := file.Body.(*hclsyntax.Body)
		root, f.Parts = fromBody(body), partsOf(body, data)
	}
	for _, diag := range diags {
		if diag.Severity == hcl.DiagError {
			f.Problem = &Problem{cmp.Or(diag.Subject, &hcl.Range{Start: hcl.InitialPos}).Start.Line, diag.Summary + ": " + strings.Join(strings.Fields(diag.Detail), " ")}
			if !utf8.Valid(data) && strings.Contains(diag.Summary, "encoding") {
				f.Problem.Message = "this line is not UTF-8: save the file as UTF-8"
			}
			break
		}
	}
	return root
}

func partsOf(body *hclsyntax.Body, data []byte) (parts []string) {
	hash := func(kind string, at hcl.Range) string {
		words := bytes.Fields(bytes.ReplaceAll(at.SliceBytes(data), []byte("../"), nil))
		return fmt.Sprintf("%s %.8x", kind, sha256.Sum256(bytes.Join(words, nil)))
	}
	for _, attribute := range body.Attributes {
		parts = append(parts, hash("", attribute.SrcRange))
	}
	for _, block := range body.Blocks {
		switch from := block.Body.Attributes["from"]; {
		case block.Type == "resource" && len(block.Body.Attributes)+len(block.Body.Blocks) > 0:
			parts = append(parts, hash(lo.FirstOrEmpty(block.Labels), block.Body.SrcRange))
		case block.Type == "module", block.Type == "locals":
			parts = append(parts, hash(block.Type, block.Body.SrcRange))
		case block.Type == "moved" && from != nil:
			address, _, _ := strings.Cut(string(from.Expr.Range().SliceBytes(data)), "[")
			parts = append(parts, lo.Ternary(strings.HasPrefix(address, "module."), address, "resource."+address))
		}
	}
	return parts
}

// blocks calls visit for each body found under that many labels. JSON syntax allows a list at every level.
func blocks(e *Expr, depth int, labels []string, visit func(labels []string, body *Expr)) {
	switch {
	case e == nil:
	case e.op == opList:
		for _, item := range e.args {
			blocks(item, depth, labels, visit)
		}
	case e.op != opObject:
	case depth == 0:
		visit(labels, e)
	default:
		for label, value := range e.members() {
			blocks(value, depth-1, append(labels, label), visit)
		}
	}
}

func (f *File) read(root *Expr) {
	blocks(root, 0, nil, func(_ []string, top *Expr) {
		for kind, value := range top.members() {
			depth := 0
			switch kind {
			case "resource", "data", "ephemeral", "action":
				depth = 2
			case "module", "variable", "output", "provider", "check":
				depth = 1
			}
			blocks(value, depth, nil, func(labels []string, body *Expr) { f.readBlock(kind, labels, body) })
		}
	})
}

func (f *File) readBlock(kind string, labels []string, body *Expr) {
	each := forEach(body, "each", nil)
	if kind == "resource" || kind == "module" {
		f.Parts = append(f.Parts, kind+"."+strings.Join(labels, "."))
	}
	switch kind {
	case "terraform":
		f.readSettings(body)
	case "include":
		f.Includes = true
	case "locals":
		each = nil
		for name, value := range body.members() {
			f.named = append(f.named, definition{"local", name, value})
		}
	case "check":
		blocks(body.field("data"), 2, nil, func(labels []string, data *Expr) { f.readBlock("data", labels, data) })
	case "variable":
		f.variables = append(f.variables, declaration{labels[0], body.field("ephemeral").literal()})
		if kind := body.field("type"); kind != nil {
			f.scanType(kind)
			f.named = append(f.named, definition{"type", labels[0], kind})
		}
		if value := body.field("default"); value != nil {
			f.named = append(f.named, definition{"var", labels[0], value})
		}
	case "output":
		f.Declares = true
		f.named = append(f.named, definition{"output", labels[0], body.field("value")})
	case "module":
		f.Declares = true
		f.Calls = append(f.Calls, Call{labels[0], body.field("source"), int(cmp.Or(body.field("source"), body).line), body, each})
		// A local module's arguments are followed to where it uses them.
		if !IsLocal(body.field("source").literal()) {
			f.scanArguments(kind, body, each)
		}
	case "import", "removed":
		f.Declares, f.Imports = true, f.Imports || kind == "import"
	case "resource", "data", "ephemeral", "action", "provider":
		f.Declares = f.Declares || kind == "resource"
		if kind == "data" && labels[0] == "terraform_remote_state" {
			f.Remotes = append(f.Remotes, Remote{labels[1], int(body.line), body, each})
		} else {
			f.scanArguments(kind+"."+labels[0], body, each)
		}
	}
	f.scan(body, each)
}

func (f *File) readSettings(body *Expr) {
	for name, value := range body.members() {
		switch {
		case name == "backend":
			blocks(value, 1, nil, func(labels []string, config *Expr) { f.Backend = &Backend{labels[0], config} })
		case name == "cloud":
			blocks(value, 0, nil, func(_ []string, config *Expr) { f.Backend = &Backend{"cloud", config} })
		case name == "required_version" && value.literal() != "":
			f.Versions = append(f.Versions, Constraint{value.text, int(value.line)})
		case name == "source":
			f.Includes = true
			f.Calls = append(f.Calls, Call{Source: value})
		}
	}
}

// IsLocal reports whether a module's source is a path in the same repository.
func IsLocal(source string) bool {
	source = strings.ReplaceAll(source, `\`, "/") + "/"
	return strings.HasPrefix(source, "./") || strings.HasPrefix(source, "../")
}

// salvage looks for what the parser gave up before. Without it, one missing
// brace could turn a module into a stack, or a stack into nothing.
func (f *File) salvage(data []byte) {
	data = bytes.ReplaceAll(data, []byte{0}, nil) // Enough to read UTF-16.
	if m := regexp.MustCompile(`(?m)^[^#/\n]*\bbackend"?[\s:{]+"(\w+)"[\s:]*\{`).FindSubmatch(data); m != nil && f.Backend == nil {
		f.Backend = &Backend{Type: string(m[1])}
	}
	for i, m := range regexp.MustCompile(`(?m)^[^#/\n]*\bsource"?\s*[=:]\s*"(\.\.?/[^"\n]*)`).FindAllSubmatch(data, -1) {
		f.Calls = append(f.Calls, Call{Name: fmt.Sprint(i), Source: text(string(m[1]))})
	}
}

// maxNesting keeps the parser, which is recursive, well within its stack.
// A stack that overflows ends the process.
const maxNesting = 5000

// deepeners are the characters without which an expression gets no deeper.
const deepeners = `([{"!-+*/%?<>=&|.`

// tooDeep reports whether a file's expressions may nest past maxNesting.
func tooDeep(data []byte, format Format) bool {
	count := lo.CountBy(data, func(c byte) bool { return strings.IndexByte(deepeners, c) >= 0 })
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
