package importer

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/zclconf/go-cty/cty"

	"github.com/stepform/stepform/internal/config/repoconfig"
)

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
	Inputs []Input `json:"inputs"`
	Advice string  `json:"advice,omitempty"`
}

// Input is an item of an entry's inputs, and the expressions for which its variable stands.
type Input struct {
	Variable string   `json:"variable"`
	Stack    string   `json:"stack"`
	Output   string   `json:"output"`
	Replaces []string `json:"replaces"`
}

// readers reports those of a workspace's directory, and orders the stack behind what they read.
func (c *hcpImport) readers(w *workspace, values map[string]cty.Value, entry *repoconfig.Entry, chosen []*workspace) {
	for _, r := range c.dirs[w.dir].readers {
		if upstream := c.report(c.dirs[w.dir], r, w.stack(), values); upstream != nil {
			c.after(w, upstream, upstream.Name, entry, chosen)
		}
	}
}

// noteOtherReaders reports those in modules, and in stacks that stay behind.
func (c *hcpImport) noteOtherReaders(chosen []*workspace) {
	for _, dir := range slices.Sorted(maps.Keys(c.dirs)) {
		if !slices.ContainsFunc(chosen, func(w *workspace) bool { return w.dir == dir }) {
			for _, r := range c.dirs[dir].readers {
				c.report(c.dirs[dir], r, "", nil)
			}
		}
	}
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
	out.Inputs = []Input{}
	for _, output := range slices.Sorted(maps.Keys(replaced)) {
		out.Inputs = append(out.Inputs, Input{fmt.Sprintf("%s_%s", slug(r.name), output), from, output, replaced[output]})
	}
	if len(out.Inputs) == 0 {
		out.Advice = cmp.Or(out.Advice, "no expression here names one of its outputs: add an input from "+from+" for each that is needed")
	}
	c.Readers = append(c.Readers, out)
	return upstream
}
