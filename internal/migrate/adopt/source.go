package adopt

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/text"
)

// The kinds of block that the split tells apart. A local is one entry of a locals block.
const (
	kindResource = "resource"
	kindData     = "data"
	kindVariable = "variable"
	kindLocal    = "local"
	kindOutput   = "output"
	kindProvider = "provider"
	kindSettings = "terraform"
	kindImport   = "import"
	kindModule   = "module"
)

var labelCounts = map[string]int{kindResource: 2, kindData: 2, kindVariable: 1, kindOutput: 1, kindProvider: 1, kindModule: 1}

// source is one directory of input, within which names are unique.
type source struct {
	dir    string
	blocks []*block
	named  map[string]*block
	scope  *hcl.EvalContext
	// marked has the values that its state calls sensitive, once someone has asked.
	marked []string
}

type file struct {
	name string
	text []byte
}

// block is a top-level block with the comments that lead up to it.
type block struct {
	source *source
	file   *file
	// A provider's typ is its name, and its name is its alias.
	kind, typ, name string
	start, end      int
	line            int
	// syntax is nil for a local, and body then holds its one attribute.
	syntax *hclsyntax.Block
	body   *hclsyntax.Body

	refs    []*reference
	secrets []secretArgument
	// cuts take out what the provider would refuse, and mended names it.
	cuts   []edit
	mended []string
	// used is true once some stack has the block, or what it says.
	used bool

	instances []*instance
	// unfit says why the resource cannot be imported.
	unfit string
	// stack is empty for a resource that is set aside, and aside then says why.
	stack string
	aside *SetAside
}

func (b *block) address() string {
	switch b.kind {
	case kindResource:
		return b.typ + "." + b.name
	case kindData:
		return "data." + b.typ + "." + b.name
	case kindVariable:
		return "var." + b.name
	case kindProvider:
		return strings.TrimSuffix("provider."+b.typ+"."+b.name, ".")
	}
	return strings.TrimSuffix(b.kind+"."+b.name, ".")
}

func ofKind(blocks []*block, kind string) []*block {
	return lo.Filter(blocks, func(b *block, _ int) bool { return b.kind == kind })
}

func (b *block) where() string { return fmt.Sprintf("%s:%d", b.file.name, b.line) }

func (b *block) slice(r hcl.Range) string { return string(b.file.text[r.Start.Byte:r.End.Byte]) }

// comments are those above, in and beside a block whose own text is not carried.
func (b *block) comments() string {
	tokens, _ := hclsyntax.LexConfig(b.file.text[b.start:b.end], "", hcl.InitialPos)
	lines := lo.FilterMap(tokens, func(token hclsyntax.Token, _ int) (string, bool) {
		return strings.TrimSpace(string(token.Bytes)), token.Type == hclsyntax.TokenComment
	})
	return strings.Join(lines, "\n")
}

// readText reads a file as a clean one: UTF-8, with plain line ends.
func readText(name string, limit int64) ([]byte, error) {
	content, err := bounded.ReadFile(name, limit)
	return bytes.ReplaceAll(text.Decode(content), []byte("\r\n"), []byte("\n")), err
}

func (s *splitter) readSources() error {
	names, err := configFiles(s.Paths)
	if err != nil {
		return err
	}
	byDir := map[string]*source{}
	for _, name := range names {
		dir := filepath.Dir(name)
		if byDir[dir] == nil {
			byDir[dir] = &source{dir: dir, named: map[string]*block{}}
			s.sources = append(s.sources, byDir[dir])
		}
		text, err := readText(name, MaxConfigSize)
		if err != nil {
			return err
		}
		if err := byDir[dir].add(name, text); err != nil {
			return err
		}
	}
	for _, src := range s.sources {
		src.evaluate()
		s.blocks = append(s.blocks, src.blocks...)
	}
	s.resources = ofKind(s.blocks, kindResource)
	s.byAddress = lo.GroupBy(s.resources, (*block).address)
	return nil
}

// configFiles lists each file once, however often and by whatever path it is named.
func configFiles(paths []string) ([]string, error) {
	found := map[string]string{}
	for _, top := range paths {
		info, err := os.Stat(top)
		if err != nil {
			return nil, fmt.Errorf("reading the generated configuration: %w", err)
		}
		if top = filepath.Clean(top); info.IsDir() {
			top += string(filepath.Separator) // Follows a link to a directory.
		}
		matched := false
		err = filepath.WalkDir(top, func(name string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case name != top && strings.HasPrefix(entry.Name(), ".") && entry.IsDir():
				return fs.SkipDir
			case entry.IsDir() || name != top && strings.HasPrefix(entry.Name(), "."):
				return nil
			case strings.HasSuffix(name, ".tf.json") || strings.HasSuffix(name, ".tofu.json"):
				return fmt.Errorf("%s is in JSON syntax, which cannot be split: generate HCL", name)
			case !slices.Contains([]string{".tf", ".tofu"}, filepath.Ext(name)):
				return nil
			}
			absolute, err := filepath.Abs(name)
			found[absolute], matched = cmp.Or(found[absolute], filepath.Clean(name)), true
			return err
		})
		if err != nil {
			return nil, err
		}
		if !matched {
			return nil, fmt.Errorf("%s is no .tf file and holds none: a state goes with --state, and a list of ids with --ids", top)
		}
	}
	return lo.Map(slices.Sorted(maps.Keys(found)), func(absolute string, _ int) string { return found[absolute] }), nil
}

// add cuts a file into blocks, such that every comment belongs to one.
func (src *source) add(name string, text []byte) error {
	f, blocks, err := parse(name, text)
	if err != nil {
		return err
	}
	start := 0
	for i, syntax := range blocks {
		b := &block{source: src, file: f, kind: syntax.Type, syntax: syntax, body: syntax.Body, line: syntax.TypeRange.Start.Line, start: start}
		if b.end = f.lineEnd(syntax.Range().End.Byte); i == len(blocks)-1 {
			b.end = len(f.text)
		}
		start = b.end
		if want, known := labelCounts[b.kind]; known && len(syntax.Labels) != want {
			return fmt.Errorf("%s: a %s block takes %d labels, and this has %d", b.where(), b.kind, want, len(syntax.Labels))
		}
		switch b.kind {
		case kindResource, kindData:
			b.typ, b.name = syntax.Labels[0], syntax.Labels[1]
		case kindProvider:
			b.typ, b.name = syntax.Labels[0], b.literal("alias")
		case kindVariable, kindOutput, kindModule:
			b.name = syntax.Labels[0]
		}
		if _, known := labelCounts[b.kind]; known && (syntax.Labels[0] == "" || b.typ != "" && !hclsyntax.ValidIdentifier(b.typ)) {
			return fmt.Errorf("%s: %q is not a name", b.where(), syntax.Labels[0])
		}
		parts := []*block{b}
		if b.kind == "locals" {
			parts = b.locals()
		}
		for _, part := range parts {
			if other := src.named[part.address()]; other != nil {
				return fmt.Errorf("%s: %s is already declared at %s", part.where(), part.address(), other.where())
			}
			if src.blocks = append(src.blocks, part); part.name != "" || part.typ != "" {
				src.named[part.address()] = part
			}
		}
	}
	return nil
}

// locals gives each local a block of its own, since a stack takes only those that it needs.
func (b *block) locals() (parts []*block) {
	start, closing := b.syntax.OpenBraceRange.End.Byte, b.syntax.CloseBraceRange.Start.Byte
	all := attributes(b.body)
	for i, a := range all {
		part := &block{source: b.source, file: b.file, kind: kindLocal, name: a.Name, line: a.SrcRange.Start.Line, start: start}
		part.body = &hclsyntax.Body{Attributes: hclsyntax.Attributes{a.Name: a}}
		if part.end = min(b.file.lineEnd(a.SrcRange.End.Byte), closing); i == len(all)-1 {
			part.end = closing
		}
		if i == 0 {
			// The comments above the block stay, and its first line goes.
			part.start, part.cuts = b.start, []edit{{b.syntax.TypeRange.Start.Byte, start, ""}}
		}
		start, parts = part.end, append(parts, part)
	}
	return parts
}

var restOfLine = regexp.MustCompile(`^(?:[ \t]|/\*(?s:.*?)\*/)*(?:(?:#|//)[^\n]*)?\n?`)

// lineEnd passes the comments that follow an offset on its line.
func (f *file) lineEnd(offset int) int { return offset + len(restOfLine.Find(f.text[offset:])) }

// attributes lists a body's arguments in the order written.
func attributes(body *hclsyntax.Body) []*hclsyntax.Attribute {
	return slices.SortedFunc(maps.Values(body.Attributes), func(a, b *hclsyntax.Attribute) int {
		return a.SrcRange.Start.Byte - b.SrcRange.Start.Byte
	})
}

// edit replaces a span of a file.
type edit struct {
	start, end int
	text       string
}

func replace(r hcl.Range, text string) edit { return edit{r.Start.Byte, r.End.Byte, text} }

// cut removes an argument or a nested block, with its line unless a comment is on it.
func (f *file) cut(r hcl.Range) edit {
	e := replace(r, "")
	if before := bytes.TrimRight(f.text[:e.start], " \t"); bytes.HasSuffix(before, []byte("\n")) && bytes.HasPrefix(f.text[e.end:], []byte("\n")) {
		e.start, e.end = len(before), e.end+1
		if bytes.HasSuffix(before, []byte("\n\n")) && bytes.HasPrefix(f.text[e.end:], []byte("\n")) {
			e.end++
		}
	}
	return e
}

// edited returns the block's text. An edit within another's span is dropped.
func (b *block) edited(edits []edit) string {
	slices.SortStableFunc(edits, func(x, y edit) int { return x.start - y.start })
	var out strings.Builder
	at := b.start
	for _, e := range edits {
		if e.start >= at {
			out.Write(b.file.text[at:e.start])
			out.WriteString(e.text)
			at = min(e.end, b.end)
		}
	}
	out.Write(b.file.text[at:b.end])
	return strings.TrimSpace(out.String()) + "\n"
}

// policyVariable is IAM's ${aws:username}, which terraformer does not always escape.
var policyVariable = regexp.MustCompile(`([^$])(\$\{[\w.-]+:[\w/:.-]+\})`)

func parse(name string, text []byte) (*file, hclsyntax.Blocks, error) {
	parsed, diags := hclsyntax.ParseConfig(text, name, hcl.InitialPos)
	if diags.HasErrors() && policyVariable.Match(text) {
		text = policyVariable.ReplaceAll(text, []byte("$1$$$2"))
		parsed, diags = hclsyntax.ParseConfig(text, name, hcl.InitialPos)
	}
	if diags.HasErrors() {
		return nil, nil, diags.Errs()[0]
	}
	body := parsed.Body.(*hclsyntax.Body)
	if stray := attributes(body); len(stray) > 0 {
		return nil, nil, fmt.Errorf("%s:%d: the argument %s is outside any block", name, stray[0].SrcRange.Start.Line, stray[0].Name)
	}
	return &file{name, text}, body.Blocks, nil
}
