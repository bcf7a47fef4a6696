package discover

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/go-version"
	"github.com/pelletier/go-toml/v2"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

func versionFile(engine string) string { return "." + engine + "-version" }

// chooseEngine takes the engine and its version from the settings, or else
// from the nearest version file, as tfenv, tofuenv, asdf and mise do.
func (t *tracer) chooseEngine(d *directory) {
	if d.tofu {
		t.Engine = cmp.Or(t.Engine, repoconfig.OpenTofu)
	}
	engines := []string{repoconfig.Terraform, repoconfig.OpenTofu}
	if t.Engine != "" {
		engines = []string{t.Engine}
	}
	pinned := t.settings.EngineVersion != ""
	if pinned {
		t.constrain(t.settings.EngineVersion, repoconfig.FileName, 1)
	}
	for dir := t.Dir; !pinned || t.Engine == ""; dir = path.Dir(dir) {
		present := slices.DeleteFunc(slices.Clone(engines), func(engine string) bool {
			_, ok := t.commit.tree.Index(path.Join(dir, versionFile(engine)))
			return !ok
		})
		for _, engine := range present {
			t.need(selector{path: path.Join(dir, versionFile(engine))})
		}
		switch {
		case len(present) == 2:
			t.hold("both %s and %s apply to it: remove one, or set its engine in %s",
				path.Join(dir, versionFile(present[0])), path.Join(dir, versionFile(present[1])), repoconfig.FileName)
			return
		case len(present) == 1:
			if t.Engine = present[0]; !pinned {
				t.readVersionFile(path.Join(dir, versionFile(t.Engine)))
			}
			return
		case t.useTools(dir, engines, pinned), dir == ".":
			return
		}
	}
}

func (t *tracer) readVersionFile(file string) {
	place := t.commit.tree.Resolve(file)
	if place.Kind != git.AtFile || t.commit.filtered(place) != "" {
		return
	}
	content := text.Decode(t.commit.blobs.get(t.commit.tree.Entry(place).ID, verbatim).text)
	for i, line := range strings.Split(content, "\n") {
		line, _, _ = strings.Cut(line, "#")
		line = strings.TrimPrefix(strings.TrimSpace(line), "v")
		switch series, newest := strings.CutPrefix(line, "latest:"); {
		case line == "":
			continue
		case line == "latest" || line == "latest-stable" || line == "latest-allowed" || line == "min-required":
			// These leave the choice to required_version.
		case newest:
			t.constrain(seriesOf(series), file, i+1)
		default:
			t.constrain(line, file, i+1)
		}
		return
	}
}

// seriesOf turns the regular expression after "latest:" into a constraint, by
// the whole numbers with which it starts.
func seriesOf(expression string) string {
	parts := strings.Split(strings.Trim(strings.ReplaceAll(expression, `\`, ""), "^$"), ".")
	if end := slices.IndexFunc(parts, func(p string) bool { return p == "" || strings.Trim(p, "0123456789") != "" }); end > 0 {
		parts = parts[:end]
	}
	return "~> " + strings.Join(parts, ".") + ".0"
}

// constrain adds a constraint on the engine's version.
func (t *tracer) constrain(constraint, file string, line int) {
	for part := range strings.SplitSeq(constraint, ",") {
		if part = strings.TrimSpace(part); slices.Contains(t.versions, part) {
			continue
		}
		usable, known := t.commit.constraints[part]
		if !known {
			_, err := version.NewConstraint(part)
			usable = err == nil && stack.CheckConstraint(part) == nil
			t.commit.constraints[part] = usable
		}
		if !usable {
			t.fail("%s:%d: %v", file, line, cmp.Or(stack.CheckConstraint(part), fmt.Errorf("%q is not a version or a version constraint", constraint)))
			return
		}
		t.versions = append(t.versions, part)
	}
}

const toolVersions = ".tool-versions"

// toolFiles are those of mise and asdf, in falling order of precedence.
var toolFiles = []string{
	".mise.local.toml", "mise.local.toml", ".mise.toml", "mise.toml", "mise/config.toml", ".mise/config.toml",
	".config/mise.toml", ".config/mise/mise.toml", ".config/mise/config.toml",
	"mise/conf.d/*.toml", ".mise/conf.d/*.toml", ".config/mise/conf.d/*.toml", toolVersions,
}

// tools is what the files of asdf and mise say for one directory.
type tools struct {
	files []toolFile
	// requests is nil until the files are read. The first for an engine counts.
	requests []request
}

type toolFile struct {
	path string
	rank int
}

// request is a version that a file asks for, or, without an engine, why the file cannot be read.
type request struct {
	engine, version string
	file            string
	line            int
	problem         string
}

// pin is all that a tool file adds to a fingerprint, so that its other tools select nothing.
type pin struct{ file, says string }

// noteToolFile files an entry under the directory that it speaks for, if it is a tool file.
func (s *snapshot) noteToolFile(entry git.Entry) {
	if entry.Mode == git.Submodule || !hasSuffix(entry.Path, ".toml", toolVersions) {
		return
	}
	// From the end, .config/mise.toml is found before mise.toml.
	for rank, pattern := range slices.Backward(toolFiles) {
		if !stack.Glob("**/"+pattern, entry.Path) {
			continue
		}
		dir := entry.Path
		for range strings.Count(pattern, "/") + 1 {
			dir = path.Dir(dir)
		}
		if s.tools[dir] == nil {
			put(&s.tools, dir, new(tools))
		}
		s.tools[dir].files = append(s.tools[dir].files, toolFile{entry.Path, rank})
		s.blobs.get(entry.ID, verbatim) // Tracing will want it.
		return
	}
}

func (s *snapshot) requests(dir string) []request {
	t := s.tools[dir]
	if t == nil {
		return nil
	} else if t.requests != nil {
		return t.requests
	}
	// In conf.d, a later name wins.
	slices.SortFunc(t.files, func(a, b toolFile) int { return cmp.Or(a.rank-b.rank, cmp.Compare(b.path, a.path)) })
	requests, misses := []request{}, s.blobs.misses
	for _, file := range t.files {
		place := s.tree.Resolve(file.path)
		if place.Kind != git.AtFile {
			continue
		}
		switch content := s.blobs.get(s.tree.Entry(place).ID, verbatim); {
		case s.filtered(place) != "":
			requests = append(requests, request{file: file.path})
		case content.tooLarge:
			requests = append(requests, request{file: file.path, line: 1, problem: sizeLimit()})
		case path.Base(file.path) == toolVersions:
			requests = append(requests, readToolVersions(file.path, text.Decode(content.text))...)
		default:
			requests = append(requests, readMise(file.path, text.Decode(content.text))...)
		}
	}
	if s.blobs.misses == misses {
		t.requests = requests
	}
	return requests
}

// engineTool matches a tool's name, bare or with one of mise's backends, as in aqua:hashicorp/terraform.
var engineTool = regexp.MustCompile(`^(?:(?:aqua|asdf|github|ubi|vfox):(?:.*/)?(?:asdf-|vfox-|mise-)?)?(terraform|opentofu|tofu)(?:\[.*\])?$`)

func engineOf(tool string) string {
	switch match := engineTool.FindStringSubmatch(tool); {
	case match == nil:
		return ""
	case match[1] == repoconfig.Terraform:
		return repoconfig.Terraform
	}
	return repoconfig.OpenTofu
}

func readToolVersions(file, content string) (requests []request) {
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(content), "\n") {
		line, _, _ = strings.Cut(line, "#")
		// Further versions on a line are fallbacks.
		if words := append(strings.Fields(line), "", ""); engineOf(words[0]) != "" {
			requests = append(requests, request{engine: engineOf(words[0]), version: words[1], file: file, line: i + 1})
		}
	}
	return requests
}

func readMise(file, content string) (requests []request) {
	// A fault in a file that names no engine is none of a stack's business.
	if !strings.Contains(content, "terraform") && !strings.Contains(content, "tofu") {
		return nil
	}
	var config struct {
		Tools map[string]any `toml:"tools"`
	}
	if err := toml.Unmarshal([]byte(content), &config); err != nil {
		fault := request{file: file, line: 1, problem: strings.TrimPrefix(err.Error(), "toml: ")}
		if at, ok := errors.AsType[*toml.DecodeError](err); ok {
			fault.line, _ = at.Position()
		}
		return []request{fault}
	}
	for _, tool := range slices.Sorted(maps.Keys(config.Tools)) {
		if engine := engineOf(tool); engine != "" {
			line := 1
			if at := regexp.MustCompile(`(?m)^[ \t\[]*(tools\.)?["']?` + regexp.QuoteMeta(tool) + `["']?[ \t]*[=.\]]`).FindStringIndex(content); at != nil {
				line += strings.Count(content[:at[0]], "\n")
			}
			requests = append(requests, request{engine: engine, version: miseVersion(config.Tools[tool]), file: file, line: line})
		}
	}
	return requests
}

// miseVersion takes a string, a table with options, or a list of these, whose first is the one in use.
func miseVersion(value any) string {
	switch v := value.(type) {
	case string:
		return v
	case []any:
		if len(v) > 0 {
			return miseVersion(v[0])
		}
	case map[string]any:
		for _, kind := range []string{"prefix", "ref", "path"} {
			if text, ok := v[kind].(string); ok {
				return kind + ":" + text
			}
		}
		return miseVersion(v["version"])
	}
	return ""
}

// useTools takes the engine and its version from a directory's tool files. It is false if they name none of the engines.
func (t *tracer) useTools(dir string, engines []string, pinned bool) bool {
	var chosen request
	for _, w := range t.commit.requests(dir) {
		switch {
		case w.engine == "" && chosen.engine == "":
			if t.pin = (pin{w.file, "unreadable"}); !t.holdFiltered(t.commit.tree.Resolve(w.file)) {
				t.fail("%s:%d: %s", w.file, w.line, w.problem)
			}
			return true
		case !slices.Contains(engines, w.engine) || w.engine == chosen.engine:
		case chosen.engine == "":
			chosen = w
		default:
			t.pin = pin{w.file, "both"}
			t.hold("both %s (%s:%d) and %s (%s:%d) apply to it: remove one, or set its engine in %s",
				chosen.engine, chosen.file, chosen.line, w.engine, w.file, w.line, repoconfig.FileName)
			return true
		}
	}
	if chosen.engine == "" {
		return false
	}
	constraint := ""
	if !pinned {
		constraint = t.constrainTo(chosen)
	}
	if t.Engine == "" || constraint != "" {
		t.pin = pin{chosen.file, fmt.Sprint(chosen.engine, " ", constraint)}
	}
	t.Engine = chosen.engine
	return true
}

var (
	partialVersion = regexp.MustCompile(`^[0-9]+(\.[0-9]+)?\.?$`)
	// foreignVersion is a build from source, a program on one machine, or something that only mise can work out.
	foreignVersion = regexp.MustCompile(`^(ref:|path:|sub-)|\{[{%]`)
)

// constrainTo adds the constraint that a request stands for, and returns it.
func (t *tracer) constrainTo(w request) string {
	version := strings.TrimSpace(w.version)
	for _, prefix := range []string{"latest:", "prefix:", "v"} {
		version = strings.TrimPrefix(version, prefix)
	}
	switch {
	case version == "latest" || version == "system":
		// These leave the choice to required_version.
		return ""
	case version == "":
		t.fail("%s:%d: %s needs a version, as text such as \"1.9.8\"", w.file, w.line, w.engine)
		return "none"
	case foreignVersion.MatchString(version):
		t.hold("%s:%d: %q does not name a release of %s: write out the version, or set engine_version in %s", w.file, w.line, version, w.engine, repoconfig.FileName)
		return version
	case partialVersion.MatchString(version):
		version = seriesOf(version)
	}
	t.constrain(version, w.file, w.line)
	return version
}
