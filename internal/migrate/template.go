package migrate

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/samber/lo"
	"github.com/zclconf/go-cty/cty"

	"github.com/stepform/stepform/internal/config/yamlfile"
	"github.com/stepform/stepform/internal/discover/tfconfig"
	"github.com/stepform/stepform/internal/text"
)

const (
	// DefaultTemplate is in a directory that discovery leaves out by its name.
	DefaultTemplate = "templates/service"
	// SettingsFile is optional, and is not copied.
	SettingsFile = "template.yaml"
	// MaxTemplateSize bounds a template's files together, in bytes.
	MaxTemplateSize = 32 << 20

	defaultPath = "services/{{service}}/{{environment}}"
)

// Template is a directory that is copied once for each environment. A directory
// in it that is named for an environment has files for that one alone.
type Template struct {
	// Path is each stack's directory, with placeholders.
	Path         string   `yaml:"path"`
	Environments []string `yaml:"environments"`
	Inputs       []Input  `yaml:"inputs"`

	dir   string
	files []File
}

// Input is a value that the template asks for.
type Input struct {
	Name   string `yaml:"name"`
	Prompt string `yaml:"prompt"`
	// Default is nil for an input that must be given.
	Default *string `yaml:"default"`
	// Pattern is a regular expression for the whole value.
	Pattern string `yaml:"pattern"`
}

var (
	builtIn   = []string{"service", "environment", "stack", "root"}
	nameShape = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_-]{0,62}$`)
	inputName = regexp.MustCompile(`^[A-Za-z]\w*$`)
)

// CheckName refuses a name that could not be both a directory and part of an HCL name.
func CheckName(what, name string) error {
	if !nameShape.MatchString(name) {
		return fmt.Errorf("%q cannot name %s: use up to 63 letters, digits, hyphens and underscores, starting with a letter", name, what)
	}
	return nil
}

func (in Input) Check(value string) error {
	if !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl) {
		return fmt.Errorf("%s must be one line of text", in.Name)
	}
	pattern, err := regexp.Compile("^(?:" + cmp.Or(in.Pattern, ".*") + ")$")
	if err != nil {
		return fmt.Errorf("the pattern of %s: %w", in.Name, err)
	}
	if !pattern.MatchString(value) {
		return fmt.Errorf("%s must match %s, and %q does not", in.Name, in.Pattern, value)
	}
	return nil
}

// LoadTemplate reads the template at dir, a clean path from the repository's root.
func LoadTemplate(root, dir string) (*Template, error) {
	repository, err := os.OpenRoot(root)
	if err != nil {
		return nil, err
	}
	defer repository.Close()
	if info, err := repository.Stat(dir); errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir() {
		return nil, fmt.Errorf("there is no template directory at %s: `stepform init --starter` writes one, and --template names another", dir)
	} else if err != nil {
		return nil, fmt.Errorf("the template must be inside the repository: %w", err)
	}
	t := &Template{dir: dir}
	var settings []byte
	var size int64
	err = fs.WalkDir(repository.FS(), dir, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (entry.Name() == ".terraform" || entry.Name() == ".git"):
			return fs.SkipDir
		case entry.IsDir() || strings.Contains(entry.Name(), ".tfstate"):
			return nil
		}
		info, err := repository.Stat(name)
		if err != nil || !info.Mode().IsRegular() {
			return fmt.Errorf("%s is neither a file nor a link to one in the repository", name)
		}
		if size += info.Size(); size > MaxTemplateSize {
			return fmt.Errorf("it is larger than the limit of %d MiB", MaxTemplateSize>>20)
		}
		content, err := repository.ReadFile(name)
		if name = strings.TrimPrefix(name, dir+"/"); name == SettingsFile {
			settings = content
		} else {
			t.files = append(t.files, File{Path: name, Content: content, Mode: 0o644 | info.Mode().Perm()&0o111})
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("reading the template %s: %w", dir, err)
	}
	if !slices.ContainsFunc(t.files, func(f File) bool { return tfconfig.IsConfig(f.Path) }) {
		return nil, fmt.Errorf("the template %s has no .tf or .tofu file", dir)
	}
	return t, t.configure(settings)
}

func (t *Template) configure(settings []byte) error {
	f, err := yamlfile.Decode(path.Join(t.dir, SettingsFile), settings, t)
	if err != nil {
		return err
	}
	if t.Path = cmp.Or(strings.TrimSpace(t.Path), defaultPath); len(t.Environments) == 0 {
		t.Environments = []string{"staging", "production"}
	}
	for i, name := range t.Environments {
		if err := CheckName("an environment", name); err != nil {
			return f.In("environments", i).Errorf("%v", err)
		}
	}
	names := slices.Clone(builtIn)
	for i, in := range t.Inputs {
		if !inputName.MatchString(in.Name) || slices.Contains(names, in.Name) {
			return f.In("inputs", i).Errorf("an input needs a name of its own in letters, digits and underscores, other than %s", strings.Join(names, ", "))
		}
		names = append(names, in.Name)
		if _, err = regexp.Compile(in.Pattern); err == nil && in.Default != nil {
			err = in.Check(*in.Default)
		}
		if err != nil {
			return f.In("inputs", i).Errorf("%v", err)
		}
	}
	return nil
}

// Service is a template, filled in.
type Service struct {
	// Stacks has a directory for each environment.
	Stacks   []string
	Files    []File
	Warnings []string
}

// Render fills the template in. With no environments it takes the template's.
func (t *Template) Render(service string, environments []string, given map[string]string) (Service, error) {
	values, err := t.values(service, given)
	if err != nil {
		return Service{}, err
	}
	environments = lo.CoalesceSliceOrEmpty(environments, t.Environments)
	var s Service
	for _, environment := range environments {
		if err := CheckName("an environment", environment); err != nil {
			return s, err
		}
		values["environment"] = environment
		dir := path.Clean(plain(strings.ReplaceAll(t.Path, `\`, "/"), values))
		if !fs.ValidPath(dir) || dir == "." || strings.Contains(dir, "{") || strings.HasPrefix(dir+"/", t.dir+"/") {
			return s, fmt.Errorf("the template's path gives %q, which cannot be a stack: write one such as %s", dir, defaultPath)
		}
		if slices.Contains(s.Stacks, dir) {
			return s, fmt.Errorf("two environments would both be in %s: name each once, and put {{environment}} in the template's path", dir)
		}
		s.Stacks = append(s.Stacks, dir)
		filled := maps.Clone(values)
		filled["stack"], filled["root"] = dir, strings.TrimSuffix(strings.Repeat("../", strings.Count(dir, "/")+1), "/")
		chosen := t.filesFor(environment, environments)
		for _, name := range slices.Sorted(maps.Keys(chosen)) {
			file, origin := chosen[name], path.Join(t.dir, chosen[name].Path)
			for _, warning := range misspelled(file.Content, filled) {
				s.Warnings = append(s.Warnings, origin+": "+warning)
			}
			if file.Content, err = expand(name, file.Content, filled); err != nil {
				return s, fmt.Errorf("filling in %s: %w", origin, err)
			}
			file.Path = path.Join(dir, plain(name, map[string]string{"service": service, "environment": environment}))
			s.Files = append(s.Files, file)
		}
	}
	s.Warnings = lo.Uniq(s.Warnings)
	return s, nil
}

func (t *Template) values(service string, given map[string]string) (map[string]string, error) {
	if err := CheckName("a service", service); err != nil {
		return nil, err
	}
	if err := t.CheckGiven(given); err != nil {
		return nil, err
	}
	values := map[string]string{"service": service}
	var missing []string
	for _, in := range t.Inputs {
		if value, ok := given[in.Name]; ok {
			values[in.Name] = value
		} else if in.Default != nil {
			values[in.Name] = *in.Default
		} else {
			missing = append(missing, "--set "+in.Name+"=VALUE")
		}
	}
	if len(missing) > 0 {
		return nil, fmt.Errorf("the template needs %s", strings.Join(missing, " and "))
	}
	return values, nil
}

// CheckGiven refuses a value that does not fit its input, or that has none.
func (t *Template) CheckGiven(given map[string]string) error {
	names := lo.Map(t.Inputs, func(in Input, _ int) string { return in.Name })
	for _, name := range slices.Sorted(maps.Keys(given)) {
		i := slices.Index(names, name)
		if i < 0 {
			return fmt.Errorf("the template has no input %q: %s lists %s", name, path.Join(t.dir, SettingsFile), cmp.Or(strings.Join(names, ", "), "none"))
		}
		if err := t.Inputs[i].Check(given[name]); err != nil {
			return err
		}
	}
	return nil
}

// filesFor lays an environment's own files over the common ones, by their paths in the stack.
func (t *Template) filesFor(environment string, asked []string) map[string]File {
	common, own := map[string]File{}, map[string]File{}
	for _, file := range t.files {
		switch first, rest, nested := strings.Cut(file.Path, "/"); {
		case nested && first == environment:
			own[rest] = file
		case !nested || !slices.Contains(t.Environments, first) && !slices.Contains(asked, first):
			common[file.Path] = file
		}
	}
	return lo.Assign(common, own)
}

var placeholder = regexp.MustCompile(`\{\{ *(\w+) *\}\}`)

// substitute replaces the placeholders that have a value. Others stay, since
// Helm charts and SSM documents have braces of their own.
func substitute(text string, values map[string]string, write func(name string) string) string {
	return placeholder.ReplaceAllStringFunc(text, func(match string) string {
		name := strings.Trim(match, "{} ")
		if _, known := values[name]; known {
			return write(name)
		}
		return match
	})
}

func plain(text string, values map[string]string) string {
	return substitute(text, values, func(name string) string { return values[name] })
}

func misspelled(content []byte, values map[string]string) (warnings []string) {
	for _, match := range placeholder.FindAllSubmatch(content, -1) {
		name := string(match[1])
		if near := text.Suggest(name, slices.Sorted(maps.Keys(values))); near != "" && near != name {
			warnings = append(warnings, fmt.Sprintf("%s is left as it is: did you mean {{%s}}?", match[0], near))
		}
	}
	return warnings
}

var literally = strings.NewReplacer("${", "$${", "%{", "%%{")

// expand fills in one file, in the way that its name calls for.
func expand(name string, content []byte, values map[string]string) ([]byte, error) {
	if slices.Contains([]string{".tf", ".tofu", ".tfvars", ".tfbackend", ".hcl"}, path.Ext(name)) {
		return expandHCL(name, strings.ReplaceAll(string(text.Decode(content)), "\r\n", "\n"), values)
	}
	if !utf8.Valid(content) || bytes.IndexByte(content, 0) >= 0 {
		return content, nil
	}
	return []byte(substitute(string(content), values, func(key string) string {
		value := values[key]
		if tfconfig.IsConfig(name) || path.Ext(name) == ".tftpl" {
			value = literally.Replace(value)
		}
		if path.Ext(name) == ".json" {
			encoded, _ := json.Marshal(value)
			value = string(encoded[1 : len(encoded)-1])
		}
		return value
	})), nil
}

var (
	// A stand-in is a name to HCL, so the lexer can tell what surrounds it.
	standIn     = regexp.MustCompile(`StepformBegin(\w+?)StepformEnd`)
	numberOrNot = regexp.MustCompile(`^(\d+(\.\d+)?|true|false)$`)
)

// expandHCL escapes each value for where it stands. Outside a string, an input
// is a number, a bool or a string of its own, and never an expression.
func expandHCL(name, text string, values map[string]string) ([]byte, error) {
	text = substitute(text, values, func(key string) string { return "StepformBegin" + key + "StepformEnd" })
	tokens, _ := hclsyntax.LexConfig([]byte(text), name, hcl.InitialPos)
	// tame is the file with a letter for each text, and shows the structure that the author meant.
	var out, tame strings.Builder
	at := 0
	for _, token := range tokens {
		piece := text[at:token.Range.End.Byte]
		at = token.Range.End.Byte
		for builder, harmless := range map[*strings.Builder]bool{&out: false, &tame: true} {
			builder.WriteString(standIn.ReplaceAllStringFunc(piece, func(match string) string {
				key := standIn.FindStringSubmatch(match)[1]
				value := values[key]
				if token.Type == hclsyntax.TokenIdent && (key == "service" || key == "environment" || numberOrNot.MatchString(value)) {
					return value
				}
				if harmless {
					value = "x"
				}
				quoted := string(hclwrite.TokensForValue(cty.StringVal(value)).Bytes())
				switch token.Type {
				case hclsyntax.TokenComment:
					return strings.ReplaceAll(value, "*/", "* /")
				case hclsyntax.TokenQuotedLit:
					return quoted[1 : len(quoted)-1]
				case hclsyntax.TokenStringLit:
					return literally.Replace(value)
				}
				return quoted
			}))
		}
	}
	if !slices.Equal(structure(out.String()), structure(tame.String())) {
		return nil, errors.New("a value would join the text beside it and be read as code: change the value")
	}
	if _, diags := hclsyntax.ParseConfig([]byte(out.String()), name, hcl.InitialPos); diags.HasErrors() {
		return nil, diags.Errs()[0]
	}
	return []byte(out.String()), nil
}

// structure is a file's tokens, without the text of its strings.
func structure(text string) []hclsyntax.TokenType {
	tokens, _ := hclsyntax.LexConfig([]byte(text), "", hcl.InitialPos)
	types := lo.Map(tokens, func(token hclsyntax.Token, _ int) hclsyntax.TokenType { return token.Type })
	return lo.Without(types, hclsyntax.TokenQuotedLit, hclsyntax.TokenStringLit)
}
