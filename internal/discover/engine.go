package discover

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/hashicorp/go-version"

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
			_, ok := t.tree.Index(path.Join(dir, versionFile(engine)))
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
	place := t.tree.Resolve(file)
	if place.Kind != git.AtFile || t.filtered(place) != "" {
		return
	}
	content := text.Decode(t.blobs.get(t.tree.Entry(place).ID, verbatim).text)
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
		usable, known := t.constraints[part]
		if !known {
			_, err := version.NewConstraint(part)
			usable = err == nil && stack.CheckConstraint(part) == nil
			t.constraints[part] = usable
		}
		if !usable {
			t.fail("%s:%d: %v", file, line, cmp.Or(stack.CheckConstraint(part), fmt.Errorf("%q is not a version or a version constraint", constraint)))
			return
		}
		t.versions = append(t.versions, part)
	}
}
