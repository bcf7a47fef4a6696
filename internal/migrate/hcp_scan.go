package migrate

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	hcljson "github.com/hashicorp/hcl/v2/json"
	"github.com/samber/lo"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"

	"github.com/stepform/stepform/internal/discover/tfconfig"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// directory is what one says about the service.
type directory struct {
	// texts has its configuration files by path.
	texts map[string][]byte
	// imported has the workspaces whose var files an earlier import put here.
	imported    []string
	cloudBlocks []cloudBlock
	// backend is the type of any other backend.
	backend string
	readers []reader
}

// cloudBlock is a cloud block, or a remote backend.
type cloudBlock struct {
	kind                       string
	block                      *hcl.Block
	organization, name, prefix string
	// tags has names, and key:value for tags with values.
	tags []string
}

// reader is a data source that reads a workspace's outputs.
type reader struct {
	kind, name              string
	at                      hcl.Range
	organization, workspace hcl.Expression
}

func place(at hcl.Range) string { return fmt.Sprintf("%s:%d", at.Filename, at.Start.Line) }

// scan reads the working copy. A file that does not parse is left to validation.
func scan(tree fs.FS) (map[string]*directory, error) {
	dirs := map[string]*directory{}
	in := func(name string) *directory {
		dir := path.Dir(name)
		if dirs[dir] == nil {
			dirs[dir] = &directory{texts: map[string][]byte{}}
		}
		return dirs[dir]
	}
	varFile := regexp.MustCompile(`^hcp\.(.+)\.tfvars(\.hcl)?$`)
	err := fs.WalkDir(tree, ".", func(name string, e fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if e.IsDir() && (e.Name() == ".git" || e.Name() == "node_modules" || strings.HasPrefix(e.Name(), ".terra")) {
			return fs.SkipDir
		}
		if m := varFile.FindStringSubmatch(e.Name()); m != nil {
			in(name).imported = append(in(name).imported, m[1])
		}
		if !tfconfig.IsConfig(e.Name()) {
			return nil
		}
		if info, err := fs.Stat(tree, name); err != nil || !info.Mode().IsRegular() || info.Size() > stack.MaxFileSize {
			return nil
		}
		text, err := fs.ReadFile(tree, name)
		in(name).read(name, text)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("reading the working copy: %w", err)
	}
	return dirs, nil
}

func (d *directory) read(name string, text []byte) {
	d.texts[name] = text
	if !bytes.Contains(text, []byte("terraform")) && !bytes.Contains(text, []byte("tfe_outputs")) {
		return
	}
	body, _ := parseHCL(name, text)
	for _, block := range blocks(body, hcl.BlockHeaderSchema{Type: "terraform"}) {
		for _, inner := range blocks(block.Body, hcl.BlockHeaderSchema{Type: "cloud"}, hcl.BlockHeaderSchema{Type: "backend", LabelNames: []string{"type"}}) {
			switch {
			case inner.Type == "cloud":
				d.cloudBlocks = append(d.cloudBlocks, readCloudBlock("cloud block", inner))
			case inner.Labels[0] == "remote":
				d.cloudBlocks = append(d.cloudBlocks, readCloudBlock("remote backend", inner))
			case inner.Labels[0] != "local":
				d.backend = inner.Labels[0]
			}
		}
	}
	for _, block := range blocks(body, hcl.BlockHeaderSchema{Type: "data", LabelNames: []string{"type", "name"}}) {
		r := reader{kind: block.Labels[0], name: block.Labels[1], at: block.DefRange}
		switch config := argument(block.Body, "config"); {
		case r.kind == "tfe_outputs":
			r.organization, r.workspace = argument(block.Body, "organization"), argument(block.Body, "workspace")
		case r.kind == "terraform_remote_state" && textOf(argument(block.Body, "backend"), nil) == "remote":
			r.organization, r.workspace = member(config, "organization"), member(member(config, "workspaces"), "name")
		default:
			continue
		}
		d.readers = append(d.readers, r)
	}
}

func readCloudBlock(kind string, block *hcl.Block) cloudBlock {
	t := cloudBlock{kind: kind, block: block, organization: textOf(argument(block.Body, "organization"), nil)}
	for _, inner := range blocks(block.Body, hcl.BlockHeaderSchema{Type: "workspaces"}) {
		t.name, t.prefix = textOf(argument(inner.Body, "name"), nil), textOf(argument(inner.Body, "prefix"), nil)
		if tags := argument(inner.Body, "tags"); tags != nil {
			items, _ := hcl.ExprList(tags)
			for _, item := range items {
				t.tags = append(t.tags, textOf(item, nil))
			}
			pairs, _ := hcl.ExprMap(tags)
			for _, pair := range pairs {
				t.tags = append(t.tags, textOf(pair.Key, nil)+":"+textOf(pair.Value, nil))
			}
		}
	}
	return t
}

// parseHCL returns nil and the line at fault for a file that does not parse.
func parseHCL(name string, content []byte) (hcl.Body, int) {
	file, faults := hclsyntax.ParseConfig(content, name, hcl.InitialPos)
	if strings.HasSuffix(name, ".json") {
		file, faults = hcljson.Parse(text.Decode(content), name)
	}
	if !faults.HasErrors() {
		return file.Body, 0
	}
	return nil, max(lo.FromPtr(faults[0].Subject).Start.Line, 1)
}

func blocks(body hcl.Body, kinds ...hcl.BlockHeaderSchema) hcl.Blocks {
	if body == nil {
		return nil
	}
	content, _, _ := body.PartialContent(&hcl.BodySchema{Blocks: kinds})
	return content.Blocks
}

func argument(body hcl.Body, name string) hcl.Expression {
	content, _, _ := body.PartialContent(&hcl.BodySchema{Attributes: []hcl.AttributeSchema{{Name: name}}})
	return lo.FromPtr(content.Attributes[name]).Expr
}

func member(object hcl.Expression, key string) hcl.Expression {
	if object == nil {
		return nil
	}
	pairs, _ := hcl.ExprMap(object)
	found, _ := lo.Find(pairs, func(pair hcl.KeyValuePair) bool { return textOf(pair.Key, nil) == key })
	return found.Value
}

// textOf is empty for an expression that needs more than these variables.
func textOf(expression hcl.Expression, variables map[string]cty.Value) string {
	if expression == nil {
		return ""
	}
	value, faults := expression.Value(&hcl.EvalContext{Variables: map[string]cty.Value{"var": cty.ObjectVal(variables)}})
	if value, err := convert.Convert(value, cty.String); err == nil && !faults.HasErrors() && value.IsKnown() && !value.IsNull() {
		return value.AsString()
	}
	return ""
}

// without returns a file's text less a block, with the lines that it leaves empty.
func without(text []byte, block *hcl.Block) ([]byte, bool) {
	body, ok := block.Body.(*hclsyntax.Body)
	if !ok {
		return nil, false
	}
	before, after := bytes.TrimRight(text[:block.TypeRange.Start.Byte], " \t"), text[body.SrcRange.End.Byte:]
	if bytes.HasSuffix(before, []byte("\n")) {
		after = regexp.MustCompile(`^([ \t]*\r?\n){0,2}`).ReplaceAll(after, nil)
	}
	rest := append(bytes.Clone(before), after...)
	parsed, _ := parseHCL(block.TypeRange.Filename, rest)
	return rest, parsed != nil
}

// Reader is a data source that reads outputs from the service, where they will no longer change.
type Reader struct {
	// Where is file:line, and Address is as in data.tfe_outputs.network.
	Where   string `json:"where"`
	Address string `json:"address"`
	// Stack is empty in a directory that is no imported stack, such as a module's.
	Stack string `json:"stack,omitempty"`
	// Workspace is the one that it reads, and is empty when that is computed.
	Workspace string `json:"workspace,omitempty"`
	// Inputs replace it. Advice says what they leave open.
	Inputs []ReaderInput `json:"inputs"`
	Advice string        `json:"advice,omitempty"`
}

// ReaderInput is an item of an entry's inputs, and the expressions for which its variable stands.
type ReaderInput struct {
	Variable string   `json:"variable"`
	Stack    string   `json:"stack"`
	Output   string   `json:"output"`
	Replaces []string `json:"replaces"`
}

// report returns the workspace that is read, if it has a place in the repository.
func (c *hcpImport) report(d *directory, r reader, stack string, values map[string]cty.Value) *workspace {
	out := Reader{Where: place(r.at), Address: "data." + r.kind + "." + r.name, Stack: stack, Workspace: textOf(r.workspace, values)}
	upstream, from := c.named(out.Workspace), "STACK"
	switch organization := cmp.Or(textOf(r.organization, values), c.client.organization); {
	case out.Workspace == "":
		out.Advice = "its workspace is computed: put that one's stack in place of STACK"
	case upstream == nil || upstream.dir == "" || !strings.EqualFold(organization, c.client.organization):
		upstream = nil
		out.Advice = "inputs come only from this repository's stacks: until that workspace is one, keep the data source, and give the rule's env a token for the service"
	default:
		if from = upstream.stack(); stack == "" {
			out.Advice = "if this is a module, give the inputs to each stack that calls it, and pass them in"
		}
	}
	uses := regexp.MustCompile(regexp.QuoteMeta(strings.ToValidUTF8(out.Address, "")) + `(?:\[[^\]]*\])?\.(?:values|nonsensitive_values|outputs)\b(?:\.([\w-]+)|\["([\w-]+)"\])?`)
	replaced := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(d.texts)) {
		for _, m := range uses.FindAllStringSubmatch(string(d.texts[name]), -1) {
			if output := m[1] + m[2]; output == "" {
				out.Advice = cmp.Or(out.Advice, "it is also used as a whole: add an input for each further output that is needed")
			} else if !slices.Contains(replaced[output], m[0]) {
				replaced[output] = append(replaced[output], m[0])
			}
		}
	}
	out.Inputs = []ReaderInput{}
	for _, output := range slices.Sorted(maps.Keys(replaced)) {
		out.Inputs = append(out.Inputs, ReaderInput{fmt.Sprintf("%s_%s", slug(r.name), output), from, output, replaced[output]})
	}
	if len(out.Inputs) == 0 {
		out.Advice = cmp.Or(out.Advice, "no expression here names one of its outputs: add an input from "+from+" for each that is needed")
	}
	c.Readers = append(c.Readers, out)
	return upstream
}
