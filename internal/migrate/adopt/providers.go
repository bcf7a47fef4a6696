package adopt

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/go-version"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/samber/lo"
	"github.com/zclconf/go-cty/cty"
)

// configuration is one of a provider's. Two directories of input, such as two
// regions, each have a default one, and in one stack the second needs an alias.
type configuration struct {
	source  *source
	address string
}

// providerName is the configuration that a resource or a data source uses in the input.
func (b *block) providerName() string {
	if a := b.body.Attributes["provider"]; a != nil {
		if traversal := keyword(a.Expr); len(traversal) > 0 {
			return stepName(traversal, 0) + spelled(traversal[1:])
		}
	}
	name, _, _ := strings.Cut(b.typ, "_")
	return name
}

// chooseProvider brings in a block's provider, and points the block at it.
func (w *writer) chooseProvider(b *block) []edit {
	was := b.providerName()
	if was == "terraform" {
		return nil
	}
	now := w.provider(configuration{b.source, was})
	if a := b.body.Attributes["provider"]; a != nil {
		return []edit{replace(a.Expr.Range(), now)}
	}
	if now == was {
		return nil
	}
	return b.insert("provider = " + now)
}

// insert adds a first argument, also to a block that is written on one line.
func (b *block) insert(argument string) []edit {
	opening, closing := b.syntax.OpenBraceRange, b.syntax.CloseBraceRange
	if opening.Start.Line == closing.Start.Line {
		return []edit{replace(opening, "{\n"+argument+"\n"), replace(closing, "\n}")}
	}
	return []edit{replace(opening, "{\n"+argument)}
}

func (w *writer) provider(c configuration) string {
	if chosen := w.chosen[c]; chosen != "" {
		return chosen
	}
	w.chosen[c] = c.address // For a data source that the provider itself reads.
	name, alias, _ := strings.Cut(c.address, ".")
	if !slices.Contains(w.users[name], c.source) {
		w.users[name] = append(w.users[name], c.source)
	}
	b := c.source.named["provider."+c.address]
	var edits []edit
	key, region := "provider "+c.address, ""
	if b != nil {
		edits, region = w.edits(b), b.literal("region")
		b.used = b.used || b.comments() == ""
		if a := b.body.Attributes["version"]; a != nil {
			edits = append(edits, b.file.cut(a.SrcRange))
		}
		inner := *b
		inner.start, inner.end = b.syntax.OpenBraceRange.End.Byte, b.syntax.CloseBraceRange.Start.Byte
		key += strings.Join(strings.Fields(inner.edited(edits)), " ")
	} else if alias != "" {
		w.note(c.source.dir, "the provider %s is used and not declared: add its block to %s", c.address, w.dir)
	}
	if w.shared[key] == "" {
		switch {
		case !w.taken["provider."+c.address]:
			w.taken["provider."+c.address], w.shared[key] = true, c.address
		default:
			alias = w.claim("provider."+name+".", cmp.Or(alias, strings.ReplaceAll(region, "-", "_"), "other"))
			w.shared[key] = name + "." + alias
			if b == nil {
				w.sections[kindProvider] = append(w.sections[kindProvider], fmt.Sprintf("provider %s {\nalias = %s\n}\n", quoted(name), quoted(alias)))
			} else if a := b.body.Attributes["alias"]; a != nil {
				edits = append(edits, replace(a.Expr.Range(), quoted(alias)))
			} else {
				edits = append(edits, b.insert("alias = "+quoted(alias))...)
			}
		}
		if b != nil {
			w.sections[kindProvider], b.used = append(w.sections[kindProvider], b.edited(edits)), true
		}
	}
	w.chosen[c] = w.shared[key]
	return w.shared[key]
}

// settings writes the terraform block. The input's backend is never carried, since the stacks would share its state.
func (w *writer) settings(p *placed) ([]string, error) {
	var comments, constraints []string
	for _, src := range lo.UniqMap(p.resources, func(b *block, _ int) *source { return b.source }) {
		for _, b := range ofKind(src.blocks, kindSettings) {
			if b.used = true; b.comments() != "" {
				comments = append(comments, b.comments()+"\n")
			}
			constraints = append(constraints, w.requiredVersion(b))
		}
	}
	comments, constraints = lo.Uniq(comments), lo.Uniq(lo.Compact(constraints))
	parts := []string{"required_version = " + quoted(cmp.Or(strings.Join(constraints, ", "), ">= 1.5")) + "\n"}
	required := ""
	for _, name := range slices.Sorted(maps.Keys(w.users)) {
		required += w.requirement(name)
	}
	if required != "" {
		parts = append(parts, "required_providers {\n"+required+"}\n")
	}
	backend, err := w.backend(p)
	if backend != "" {
		parts = append(parts, backend)
	}
	return []string{strings.Join(comments, "") + "terraform {\n" + strings.Join(parts, "\n") + "}\n"}, err
}

// requiredVersion returns a terraform block's constraint, and names what else it has that is not carried.
func (w *writer) requiredVersion(b *block) string {
	for _, nested := range b.body.Blocks {
		if nested.Type != "required_providers" {
			w.note(b.where(), "the %s block is not carried: each stack has a state of its own", nested.Type)
		}
	}
	for _, a := range attributes(b.body) {
		if a.Name != "required_version" {
			w.note(b.where(), "the setting %s is not carried", a.Name)
		}
	}
	text := b.literal("required_version")
	constraint, err := version.NewConstraint(text)
	for minor := 5; err == nil && minor < 30; minor++ {
		for patch := range 15 {
			if constraint.Check(version.Must(version.NewVersion(fmt.Sprintf("1.%d.%d", minor, patch)))) {
				return text
			}
		}
	}
	if text != "" {
		w.note(b.where(), "required_version %q is not carried: import blocks need 1.5 or later", text)
	}
	return ""
}

// requirement is a provider's entry in required_providers: the first that its users give.
func (w *writer) requirement(name string) string {
	entry := ""
	for _, src := range w.users[name] {
		given := src.requirement(name)
		if entry = cmp.Or(entry, given); given != "" && !slices.Equal(strings.Fields(given), strings.Fields(entry)) {
			w.note(src.dir, "its requirement for the provider %s differs from another directory's, which %s has", name, w.dir)
		}
	}
	return entry
}

func (src *source) requirement(name string) string {
	for _, b := range ofKind(src.blocks, kindSettings) {
		for _, nested := range b.body.Blocks {
			if a := nested.Body.Attributes[name]; a != nil && nested.Type == "required_providers" {
				if _, isObject := a.Expr.(*hclsyntax.ObjectConsExpr); isObject {
					return b.slice(a.SrcRange) + "\n"
				}
				return name + " = {\nversion = " + b.slice(a.Expr.Range()) + "\n}\n"
			}
		}
	}
	// Older generators put the version in the provider block.
	if b := src.named["provider."+name]; b != nil && b.literal("version") != "" {
		return name + " = {\nversion = " + quoted(b.literal("version")) + "\n}\n"
	}
	return ""
}

func (w *writer) backend(p *placed) (string, error) {
	if w.Rules.Backend == "" {
		return w.Backend(w.dir)
	}
	values := lo.Assign(p.values, map[string]string{"stack": w.dir})
	text := "backend " + quoted(w.Rules.Backend) + " {\n"
	for _, key := range slices.Sorted(maps.Keys(w.Rules.BackendConfig)) {
		setting, missing := fill(w.Rules.BackendConfig[key], func(name string) string { return values[name] })
		if missing != "" {
			return "", fmt.Errorf("backend_config's %s has %s, which this stack's rule does not capture", key, missing)
		}
		value := cty.StringVal(setting)
		if setting == "true" || setting == "false" {
			value = cty.BoolVal(setting == "true")
		}
		text += key + " = " + written(value) + "\n"
	}
	return text + "}\n", nil
}
