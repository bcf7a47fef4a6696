package adopt

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/migrate"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// A stack always has these files and no others, so a second run leaves nothing stale in it.
const (
	mainFile      = "main.tf"
	importsFile   = "imports.tf"
	providersFile = "providers.tf"
)

// mainHeader is how a second run knows that a stack came from the first.
const mainHeader = "# Adopted with `stepform adopt`.\n"

const importsHeader = "# The first apply brings these into the stack's state. The file can then be deleted.\n"

// imported is one import block.
type imported struct{ to, id string }

// writer makes one stack's files. A block other than a resource is written when something first needs it.
type writer struct {
	*splitter
	dir string
	// names has each block's name in this stack, and taken the addresses in use.
	names map[*block]string
	taken map[string]bool
	// shared has what stands for a text that several blocks have in common.
	shared   map[string]string
	sections map[string][]string
	// standIns are the locals that hold other stacks' values.
	standIns []string
	imports  []imported
	// chosen has each provider configuration's address here, such as aws.west.
	chosen map[configuration]string
	// users has the directories that use each provider.
	users map[string][]*source
}

func newWriter(s *splitter, dir string) *writer {
	return &writer{
		splitter: s, dir: dir, names: map[*block]string{}, taken: map[string]bool{}, shared: map[string]string{},
		sections: map[string][]string{}, chosen: map[configuration]string{}, users: map[string][]*source{},
	}
}

// claim returns name, or a numbered one if two directories of input have both used it.
func (w *writer) claim(prefix, name string) string {
	free := migrate.Unused(identifier(name), "_", func(name string) bool { return w.taken[prefix+name] })
	w.taken[prefix+free] = true
	return free
}

func (b *block) prefix() string { return strings.TrimSuffix(b.address(), b.name) }

func (w *writer) write(p *placed) ([]migrate.File, error) {
	// Resources that keep their names choose first.
	for _, renamed := range []bool{false, true} {
		for _, b := range p.resources {
			if renamed == (plainName(b.name) != b.name) {
				w.names[b] = w.claim(b.prefix(), plainName(b.name))
			}
		}
	}
	imports := []string{importsHeader}
	for _, b := range p.resources {
		w.add(b)
		address := b.prefix() + w.names[b]
		w.report.Placed = append(w.report.Placed, Placed{b.address(), b.where(), w.dir, address, append([]string{}, b.mended...)})
		for _, in := range b.instances {
			argument := "id = " + quoted(in.id)
			if in.id == "" {
				argument = "identity = " + in.identity
			}
			imports = append(imports, strings.TrimLeft(fmt.Sprintf("%s\nimport {\nto = %s%s\n%s\n}\n", in.comments, address, in.key, argument), "\n"))
			w.imports = append(w.imports, imported{address + in.key, in.id})
		}
	}
	for _, b := range p.outputs {
		w.need(b)
	}
	w.report.Stacks = append(w.report.Stacks, Stack{w.dir, len(p.resources), len(w.imports)})
	settings, err := w.settings(p)
	if err != nil {
		return nil, err
	}
	main := slices.Concat([]string{mainHeader}, w.sections[kindVariable], localsBlock("", w.sections[kindLocal]),
		localsBlock("# Values of resources that this stack cannot refer to, as they were when it was adopted.\n", w.standIns),
		w.sections[kindData], w.sections[kindResource], w.sections[kindOutput])
	var files [3]migrate.File
	var faults [3]error
	files[0], faults[0] = w.file(mainFile, main)
	files[1], faults[1] = w.file(importsFile, imports)
	files[2], faults[2] = w.file(providersFile, append(settings, w.sections[kindProvider]...))
	return files[:], cmp.Or(faults[:]...)
}

func localsBlock(comment string, entries []string) []string {
	if len(entries) == 0 {
		return nil
	}
	return []string{comment + "locals {\n" + strings.Join(entries, "") + "}\n"}
}

// need returns a block's address in this stack, and brings the block in if it is not yet there.
func (w *writer) need(b *block) string {
	if w.names[b] != "" {
		return b.prefix() + w.names[b]
	}
	if b.kind == kindVariable {
		text := b.slice(b.syntax.Range())
		if w.names[b] = w.shared[text]; w.names[b] != "" {
			b.used = b.used || b.comments() == ""
			return b.prefix() + w.names[b]
		}
		defer func() { w.shared[text] = w.names[b] }()
	}
	w.names[b] = w.claim(b.prefix(), b.name)
	if b.kind == kindVariable && b.body.Attributes["default"] == nil {
		w.report.Variables = append(w.report.Variables, Variable{w.dir, w.names[b], b.literal("sensitive") == "true", "it has no default, and .tfvars files are not copied"})
	}
	w.add(b)
	return b.prefix() + w.names[b]
}

func (w *writer) add(b *block) {
	edits := w.edits(b)
	switch name := w.names[b]; {
	case name == b.name:
	case b.kind == kindLocal:
		edits = append(edits, replace(b.body.Attributes[b.name].NameRange, name))
	default:
		edits = append(edits, replace(b.syntax.LabelRanges[len(b.syntax.Labels)-1], quoted(name)))
	}
	if b.kind == kindResource || b.kind == kindData {
		edits = append(edits, w.chooseProvider(b)...)
	}
	text := b.edited(edits)
	w.sections[b.kind], b.used = append(w.sections[b.kind], text), true
}

// edits rewrites a block's references and secrets for this stack.
func (w *writer) edits(b *block) []edit {
	edits := slices.Clone(b.cuts)
	for _, secret := range b.secrets {
		if !b.isCut(secret.span) {
			owner := b.typ + "." + cmp.Or(w.names[b], b.name)
			what := strings.TrimSuffix(owner, ".") + "." + strings.Join(secret.at, ".")
			edits = append(edits, replace(secret.span, w.variable(b.where()+what, what, true, what+" is a secret, and is not written")))
		}
	}
	for _, ref := range b.refs {
		t := ref.target
		switch here := t != nil && (t.kind != kindResource || t.stack == w.dir); {
		case here && ref.form == byID:
		case here && ref.form == ordering && b.file.text[ref.span.Start.Byte] != '"':
			// Only the address changes, since a computed index may follow.
			edits = append(edits, replace(ref.span, strings.Replace(b.slice(ref.span), t.address(), w.need(t), 1)))
		case here && ref.form != remote:
			edits = append(edits, replace(ref.span, w.need(t)+spelled(ref.steps)))
		case ref.form == byID:
			w.cross(b, ref, Literal, "")
		case ref.form == ordering:
			gone := replace(ref.span, "")
			gone.end += len(trailingComma.Find(b.file.text[gone.end:]))
			edits = append(edits, gone)
			w.cross(b, ref, Dropped, "")
		default:
			text, resolution := w.standIn(b, ref)
			edits = append(edits, replace(ref.span, text))
			if !here || resolution != Written {
				w.cross(b, ref, resolution, text)
			}
		}
	}
	return edits
}

var trailingComma = regexp.MustCompile(`^\s*,`)

// standIn returns a local with the value that a reference has in the state, or else a variable.
func (w *writer) standIn(from *block, ref *reference) (string, Resolution) {
	what, key, home := strings.TrimPrefix(ref.text, "var."), from.source.dir+ref.text, "not in the input"
	if t := ref.target; t != nil {
		what, key, home = t.typ+"."+plainName(t.name)+spelled(ref.steps), t.where()+key, cmp.Or(t.stack, "not adopted")
	}
	if ref.projected != "" {
		what, key = what+"."+ref.projected, key+"*"+ref.projected
	}
	value, resolution := ref.valueOf()
	switch {
	case resolution == Sensitive:
		return w.variable(key, what, true, fmt.Sprintf("%s (%s) may be a secret, and is not written", what, home)), resolution
	case resolution == Unknown:
		return w.variable(key, what, false, fmt.Sprintf("no state tells the value of %s (%s)", what, home)), resolution
	case w.shared[key] == "":
		name := w.claim("local.", what)
		w.shared[key], w.standIns = "local."+name, append(w.standIns, fmt.Sprintf("%s = %s # %s\n", name, written(value), text.Safe(home)))
	}
	return w.shared[key], resolution
}

// variable declares one that the user has to set, once for each key.
func (w *writer) variable(key, what string, sensitive bool, why string) string {
	if w.shared[key] == "" {
		// A hyphen would be awkward in TF_VAR_name.
		name := w.claim("var.", strings.ReplaceAll(identifier(what), "-", "_"))
		text := fmt.Sprintf("variable %s {\ndescription = %s\n", quoted(name), quoted("Stands for "+what+"."))
		if sensitive {
			text += "sensitive = true\n"
		}
		w.shared[key], w.sections[kindVariable] = "var."+name, append(w.sections[kindVariable], text+"}\n")
		w.report.Variables = append(w.report.Variables, Variable{w.dir, name, sensitive, why})
	}
	return w.shared[key]
}

func (w *writer) cross(b *block, ref *reference, resolution Resolution, now string) {
	c := Crossing{Stack: w.dir, From: b.address(), To: ref.text, Resolution: resolution, Now: now}
	if c.Where = fmt.Sprintf("%s:%d", b.file.name, ref.span.Start.Line); ref.target != nil {
		c.ToStack = ref.target.stack
	}
	w.report.Crossings = append(w.report.Crossings, c)
}

// setAside returns the text of every block that no stack has, and reports each.
func (s *splitter) setAside() []byte {
	parts := []string{"# What `stepform adopt` put in no stack. Secrets are replaced by null.\n"}
	for _, b := range s.blocks {
		if b.used || b.kind == kindData && b.typ == "terraform_remote_state" && b.comments() == "" && b.source.fromTerraformer() {
			continue
		}
		why := "no stack needs it"
		switch {
		case b.aside != nil:
			s.report.SetAside, why = append(s.report.SetAside, *b.aside), b.aside.Detail
		case !slices.Contains([]string{kindData, kindVariable, kindLocal, kindProvider, kindSettings}, b.kind):
			why = "move it by hand if a stack needs it"
			s.note(b.where(), "%s is not carried: %s", b.address(), why)
		}
		source := b.edited(lo.Map(b.secrets, func(s secretArgument, _ int) edit { return replace(s.span, "null") }))
		if b.kind == kindLocal {
			source = localsBlock("", []string{b.edited(slices.Clone(b.cuts))})[0]
		}
		parts = append(parts, "# "+text.Safe(b.where()+": "+why)+"\n"+source)
	}
	return []byte(strings.Join(parts, "\n"))
}

func (src *source) fromTerraformer() bool {
	return slices.ContainsFunc(src.blocks, func(b *block) bool { return strings.HasPrefix(b.name, terraformerPrefix) })
}

// file formats one of the stack's files. Each part is whole blocks or comments.
func (w *writer) file(name string, parts []string) (migrate.File, error) {
	name = path.Join(w.dir, name)
	formatted := make([][]byte, len(parts))
	for i, part := range parts {
		formatted[i] = hclwrite.Format([]byte(part))
		if _, _, err := parse(name, formatted[i]); err != nil {
			return migrate.File{}, fmt.Errorf("the input has something that does not survive the split: %w", err)
		}
	}
	content := bytes.Join(formatted, []byte("\n"))
	if len(content) > stack.MaxFileSize {
		return migrate.File{}, fmt.Errorf("%s would be over the limit of %d MiB: divide the stack with further rules", name, stack.MaxFileSize>>20)
	}
	return migrate.File{Path: name, Content: content}, nil
}
