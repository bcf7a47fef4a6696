package migrate

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/config/yamlfile"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// heldBack marks an exclusion that a later import may lift.
const heldBack = "# not imported in full"

// Merge returns the text of a stepform.yaml that has the imported settings.
// What existing has besides them stays, comments included, and existing comes
// back as it is if it has them all. It may be nil, or else must be valid.
func Merge(existing []byte, imported repoconfig.Config) ([]byte, error) {
	imported.Version = 1
	var fresh yaml.Node
	if err := fresh.Encode(imported); err != nil {
		return nil, err
	}
	if exclude := field(&fresh, "exclude"); exclude != nil {
		for _, item := range exclude.Content {
			if strings.Contains(item.Value, "@") {
				item.LineComment = heldBack
			}
		}
	}
	before, err := repoconfig.Parse(repoconfig.FileName, existing)
	if err != nil {
		return nil, err
	}
	var document yaml.Node
	lines := strings.ReplaceAll(string(text.Decode(existing)), "\r\n", "\n")
	if err := yaml.Unmarshal([]byte(lines), &document); err != nil || len(document.Content) == 0 || document.Content[0].Kind != yaml.MappingNode {
		// The parser took what YAML alone does not, such as a tab on a blank line, or found only comments.
		document = yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{{}}}
		if err := document.Content[0].Encode(before); err != nil {
			return nil, err
		}
		if strings.HasPrefix(lines, "#") && len(document.Content[0].Content) == 0 {
			document.HeadComment = strings.TrimSpace(lines)
		}
	}
	root := document.Content[0]
	if exclude := field(root, "exclude"); exclude != nil {
		exclude.Content = slices.DeleteFunc(exclude.Content, func(item *yaml.Node) bool {
			return item.LineComment == heldBack && !slices.Contains(imported.Exclude, item.Value) && imports(imported, item.Value)
		})
	}
	merge(root, &fresh, "")
	text, err := yamlfile.Encode(&document)
	if err != nil {
		return nil, err
	}
	after, err := repoconfig.Parse(repoconfig.FileName, text)
	if err != nil {
		return nil, err
	}
	if before.Version = 1; existing != nil && same(before, after) {
		return existing, nil
	}
	return text, nil
}

// imports reports whether a configuration settles the stack dir@workspace.
func imports(config repoconfig.Config, name string) bool {
	return slices.ContainsFunc(config.Stacks, func(e repoconfig.Entry) bool {
		workspace, ok := strings.CutPrefix(name, literalPattern(e.Path)+"@")
		return ok && (workspace == stack.DefaultWorkspace || slices.Contains(e.Workspaces, workspace))
	})
}

func same(a, b *repoconfig.Config) bool {
	first, _ := yamlfile.Encode(a)
	second, _ := yamlfile.Encode(b)
	return first != nil && slices.Equal(first, second)
}

// merge puts from, the value of key, into into.
func merge(into, from *yaml.Node, key string) {
	if into.Kind == yaml.AliasNode {
		// The anchor's other users keep what it has.
		*into = *clone(into.Alias)
	}
	switch {
	case into.Kind == yaml.MappingNode && from.Kind == yaml.MappingNode:
		into.Style = 0
		for i := 0; i < len(from.Content); i += 2 {
			name := from.Content[i].Value
			switch own := field(into, name); {
			case own == nil:
				into.Content = append(into.Content, from.Content[i], from.Content[i+1])
			case key == "flows":
				replace(own, from.Content[i+1])
			default:
				merge(own, from.Content[i+1], name)
			}
		}
	case into.Kind == yaml.SequenceNode && from.Kind == yaml.SequenceNode:
		// Lists only grow: a workspace that left one would be offered for destruction.
		for _, item := range from.Content {
			if i := slices.IndexFunc(into.Content, func(own *yaml.Node) bool { return identity(own) == identity(item) }); i >= 0 {
				merge(into.Content[i], item, "")
			} else {
				into.Content, into.Style = append(into.Content, item), 0
			}
		}
	default:
		replace(into, from)
	}
}

func replace(into, from *yaml.Node) {
	into.Kind, into.Style, into.Tag, into.Value, into.Content, into.Alias = from.Kind, from.Style, from.Tag, from.Value, from.Content, nil
}

func clone(n *yaml.Node) *yaml.Node {
	copied := *n
	copied.Anchor, copied.Content = "", nil
	for _, child := range n.Content {
		copied.Content = append(copied.Content, clone(child))
	}
	return &copied
}

// identity tells a list's items apart. An entry is known by what it names.
func identity(n *yaml.Node) string {
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	for _, key := range []string{"path", "match"} {
		if value := field(n, key); value != nil {
			return key + ":" + stack.CleanName(value.Value)
		}
	}
	return stack.CleanName(n.Value)
}

func field(n *yaml.Node, key string) *yaml.Node {
	for i := 0; n.Kind == yaml.MappingNode && i < len(n.Content); i += 2 {
		if n.Content[i].Value == key {
			return n.Content[i+1]
		}
	}
	return nil
}
