package migrate

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/samber/lo"
	"github.com/zclconf/go-cty/cty"
	"go.yaml.in/yaml/v3"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/config/yamlfile"
	"github.com/stepform/stepform/internal/discover/tfconfig"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// Import is another tool's configuration in Stepform's terms.
type Import struct {
	Config repoconfig.Config
	// Files are the var files that Config names.
	Files []File
	// Rules are suggestions for deployment.yaml, which no importer edits.
	Rules []Rule
	// Notes names what was not carried, or not exactly.
	Notes repoconfig.Notes
}

// Render returns all the files of an import from a tool: the var files, stepform.yaml and the
// suggested rules, each as its own parser accepts it. Force replaces an existing file that is not valid.
func (r Import) Render(tool string, existing []byte, force bool) (files []File, config []byte, err error) {
	if why := refusal(r.Config); why != "" {
		return nil, nil, fmt.Errorf("nothing was written, because %s could not hold the result: %s", repoconfig.FileName, why)
	}
	if _, err := repoconfig.Parse(repoconfig.FileName, existing); err != nil {
		if !force {
			return nil, nil, fmt.Errorf("%w\nMend that file, or pass --force to replace it", err)
		}
		existing = nil
	}
	if config, err = Merge(existing, r.Config); err != nil {
		return nil, nil, fmt.Errorf("nothing was written, because the result does not fit into the existing %s: %s", repoconfig.FileName, withoutPlace(err))
	}
	files = append(slices.Clip(r.Files), File{Path: repoconfig.FileName, Content: config})
	if len(r.Rules) == 0 {
		return files, config, nil
	}
	name := "deployment." + strings.ToLower(strings.Fields(tool)[0]) + ".yaml"
	rules, err := rulesFile(tool, r.Rules)
	if err == nil {
		_, err = deployment.Parse(name, rules)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("nothing was written, because the suggested rules are not valid: %s", withoutPlace(err))
	}
	return append(files, File{Path: name, Content: rules}), config, nil
}

// Rule is the part of a rule of deployment.yaml that an importer can suggest.
type Rule struct {
	Match     string               `yaml:"match"`
	Approval  Gate                 `yaml:"approval"`
	Variables map[string]SecretRef `yaml:"variables,omitempty"`
	Env       map[string]SecretRef `yaml:"env,omitempty"`
}

type SecretRef struct {
	Secret string `yaml:"secret"`
}

// Gate is who lets a plan be applied.
type Gate int

const (
	// SecondPerson is Stepform's default: an approver who is not the author.
	SecondPerson Gate = iota
	// Reviewed lets a pull request's review stand for that approval.
	Reviewed
	// AnyPerson includes the author.
	AnyPerson
	Nobody
)

func (g Gate) MarshalYAML() (any, error) {
	switch g {
	case Reviewed:
		return "unless_reviewed", nil
	case Nobody:
		return "none", nil
	}
	return struct {
		Count     int  `yaml:"count"`
		AllowSelf bool `yaml:"allow_self,omitempty"`
	}{1, g == AnyPerson}, nil
}

func rulesFile(tool string, rules []Rule) ([]byte, error) {
	text, err := yamlfile.Encode(struct {
		Version int    `yaml:"version"`
		Rules   []Rule `yaml:"rules"`
	}{1, rules})
	header := "# Rules that follow the settings of " + tool + ". Nothing reads this file:\n" +
		"# review each rule, give it its roles, and move it into deployment.yaml.\n"
	return append([]byte(header), text...), err
}

// home is where a project or a workspace becomes a stack.
type home struct {
	// label follows the @ in the stack's name.
	dir, label string
	// shared is true when the directory has other stacks, or a label of its own.
	shared bool
}

func (h home) stack() string { return stack.NameOf(h.dir, h.label) }

// labeled is a pattern that names the workspace, even if that is the default one.
func (h home) labeled() string { return literalPattern(h.dir) + "@" + h.label }

// pattern matches this stack and none of its neighbours.
func (h home) pattern() string { return lo.Ternary(h.shared, h.labeled(), literalPattern(h.dir)) }

// Unused returns name, or else the first of its numbered forms that is not taken.
func Unused(name, separator string, taken func(string) bool) string {
	free := name
	for n := 2; taken(free); n++ {
		free = fmt.Sprint(name, separator, n)
	}
	return free
}

// literalPattern returns the pattern that matches only name.
func literalPattern(name string) string {
	return strings.NewReplacer("[", `\[`, "]", `\]`, "{", `\{`, "}", `\}`, "?", `\?`, "*", "[*]").Replace(name)
}

// slug makes a name of lower-case letters, digits, - and _ from any text.
func slug(text string) string {
	return strings.Trim(regexp.MustCompile(`[^a-z0-9_]+`).ReplaceAllString(strings.ToLower(text), "-"), "-_")
}

// flowName returns a name that a flow may have.
func flowName(text string) string {
	name := slug(text)
	if name == "" || name == repoconfig.PlainFlow || name[0] <= '9' {
		name = "flow-" + name
	}
	return strings.TrimRight(name[:min(len(name), 56)], "-")
}

// looksSecret reports whether a setting's name suggests that its value must stay out of Git.
func looksSecret(name string) bool {
	return regexp.MustCompile(`(?i)(^|[_-])(token|secret|password|passwd|passphrase|credentials|conn_str|(api|access|secret|private|app)_?key)$`).MatchString(name)
}

// refusal returns why stepform.yaml cannot have these settings, or nothing.
// Asking the parser keeps the importers from repeating its rules.
func refusal(config repoconfig.Config) string {
	text, err := yamlfile.Encode(config)
	if err == nil {
		_, err = repoconfig.Parse("", text)
	}
	if err == nil {
		return ""
	}
	return withoutPlace(err)
}

// entryRefusal is refusal for the settings of one entry.
func entryRefusal(entry repoconfig.Entry) string {
	entry.Path, entry.Match, entry.Flow = "", "**", ""
	return refusal(repoconfig.Config{Stacks: []repoconfig.Entry{entry}})
}

// withoutPlace returns the message of an error in a file that the user never sees.
func withoutPlace(err error) string {
	return regexp.MustCompile(`(?m)^[^:\s]*:\d+: `).ReplaceAllString(err.Error(), "")
}

// put sets a key of a map that may still be nil.
func put[V any](m *map[string]V, key string, value V) {
	if *m == nil {
		*m = map[string]V{}
	}
	(*m)[key] = value
}

// Order collects which stacks apply after which, and never has a cycle.
type Order[T comparable] map[T][]T

// Add makes a stack apply after an upstream, and reports false if that would close a cycle.
func (o Order[T]) Add(stack, upstream T) bool {
	if slices.Contains(o[stack], upstream) {
		return true
	}
	seen := map[T]bool{}
	var reaches func(T) bool
	reaches = func(from T) bool {
		visited := seen[from]
		seen[from] = true
		return from == stack || !visited && slices.ContainsFunc(o[from], reaches)
	}
	if reaches(upstream) {
		return false
	}
	o[stack] = append(o[stack], upstream)
	return true
}

// overriding returns the last var file of a directory that sets a variable, or
// nothing. The engine prefers such a file to a rule's or an entry's variables.
func overriding(tree fs.FS, dir string, varFiles []string, name string) string {
	entries, _ := fs.ReadDir(tree, dir)
	files := lo.FilterMap(entries, func(e fs.DirEntry, _ int) (string, bool) { return e.Name(), tfconfig.IsAutoVars(e.Name()) })
	quoted := regexp.QuoteMeta(strings.ToValidUTF8(name, ""))
	sets := regexp.MustCompile(`(?m)^[ \t\x{feff}]*` + quoted + `\s*=|"` + quoted + `"\s*:`)
	for _, file := range slices.Backward(append(files, varFiles...)) {
		if text, _ := fs.ReadFile(tree, path.Join(dir, file)); sets.Match(text) {
			return file
		}
	}
	return ""
}

// assignment returns a variable's line in a var file, and its value. The text
// is a string, or else HCL, which must be one constant.
func assignment(name, text string, isHCL bool) (string, cty.Value, error) {
	if !isHCL {
		text = string(hclwrite.TokensForValue(cty.StringVal(text)).Bytes())
	}
	line := fmt.Sprintf("%s = %s\n", name, strings.TrimSpace(text))
	if file, faults := hclsyntax.ParseConfig([]byte(line), "", hcl.InitialPos); !faults.HasErrors() {
		if given, faults := file.Body.JustAttributes(); !faults.HasErrors() && len(given) == 1 && given[name] != nil {
			if value, faults := given[name].Expr.Value(nil); !faults.HasErrors() {
				return line, value, nil
			}
		}
	}
	return "", cty.NilVal, errors.New("its value is not one constant of HCL")
}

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
	copied.Anchor = ""
	copied.Content = lo.Map(n.Content, func(child *yaml.Node, _ int) *yaml.Node { return clone(child) })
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
