package stack

import (
	"fmt"
	"strings"
	"unicode"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/text"
)

// Graph draws the stacks and their order as "text", "mermaid" or "dot".
// An arrow leads from a stack to one that applies after it.
func (c Catalog) Graph(format string) (string, error) {
	var out strings.Builder
	switch strings.ToLower(format) {
	case "text", "":
		c.writeText(&out)
	case "mermaid":
		c.writeMermaid(&out)
	case "dot":
		c.writeDot(&out)
	default:
		return "", fmt.Errorf("unknown graph format %q: use text, mermaid or dot", format)
	}
	return out.String(), nil
}

// writeText lists every stack below those that it waits for.
func (c Catalog) writeText(out *strings.Builder) {
	pending := lo.KeyBy(c.Stacks, func(s Stack) string { return s.Name })
	var write func(name string)
	write = func(name string) {
		s, ok := pending[name]
		if !ok {
			return
		}
		delete(pending, name)
		for _, up := range s.After {
			write(up)
		}
		fmt.Fprintln(out, text.Safe(name))
		for _, up := range s.After {
			fmt.Fprintln(out, "  after", text.Safe(up))
		}
	}
	for _, s := range c.Stacks {
		write(s.Name)
	}
}

func (c Catalog) writeMermaid(out *strings.Builder) {
	fmt.Fprintln(out, "flowchart LR")
	ids := map[string]int{}
	for i, s := range c.Stacks {
		ids[s.Name] = i
		var label strings.Builder
		for _, r := range text.Safe(s.Name) {
			if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune("/-. ", r) {
				label.WriteRune(r)
			} else {
				fmt.Fprintf(&label, "#%d;", r)
			}
		}
		fmt.Fprintf(out, "  s%d[\"%s\"]\n", i, label.String())
	}
	for i, s := range c.Stacks {
		for _, up := range s.After {
			if from, ok := ids[up]; ok {
				fmt.Fprintf(out, "  s%d --> s%d\n", from, i)
			}
		}
	}
}

func (c Catalog) writeDot(out *strings.Builder) {
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;")
	id := func(name string) string { return `"` + escape.Replace(text.Safe(name)) + `"` }
	fmt.Fprintln(out, "digraph stacks {\n  rankdir=LR;\n  node [shape=box];")
	for _, s := range c.Stacks {
		fmt.Fprintf(out, "  %s;\n", id(s.Name))
		for _, up := range s.After {
			fmt.Fprintf(out, "  %s -> %s;\n", id(up), id(s.Name))
		}
	}
	fmt.Fprintln(out, "}")
}
