// Package engine finds and runs Terraform and OpenTofu. A Finder chooses the
// build that a stack needs: it prefers what is installed, and downloads only
// what a trusted key has signed. A CLI has one typed call for each command.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/hashicorp/go-version"

	"github.com/stepform/stepform/internal/stack"
)

// The engines' names.
const (
	Terraform = "terraform"
	OpenTofu  = "opentofu"
)

// The environment variables that stand in for a Finder's empty fields.
const (
	EnvMirror = "STEPFORM_ENGINE_MIRROR"
	EnvKeys   = "STEPFORM_ENGINE_KEYS"
	EnvCache  = "STEPFORM_ENGINE_CACHE"
)

// Binary is one build of an engine on this machine.
type Binary struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	Path    string `json:"path"`
}

// Program is the name by which people run the engine: terraform or tofu.
func (b Binary) Program() string { return makers[b.Name].program }

// Finder chooses engines. Any number of them may share a cache, across processes too.
type Finder struct {
	// Path lists the directories to search, as PATH does. Empty searches none.
	Path string
	// Dir is where the engine will run. A version manager's shim is asked for
	// its version there. Empty means the current directory.
	Dir string
	// CacheDir holds downloads. Empty means EnvCache, or else the user's cache directory.
	CacheDir string
	// Mirror is a base URL that replaces the makers' hosts. Empty means EnvMirror.
	Mirror string
	// KeyFile has armored OpenPGP keys to trust beside the makers'. Empty means EnvKeys.
	KeyFile string
	// Install allows downloads.
	Install bool
	// Planned allows a release that is no longer supported, for a plan that it has already made.
	Planned bool
	// Log gets a line for each download and each program that does not run. It may be nil.
	Log io.Writer
}

// Find returns an engine that satisfies constraint, which has the syntax of
// required_version. An empty name means either engine, and an empty constraint any version.
func (f Finder) Find(ctx context.Context, name, constraint string) (Binary, error) {
	if _, ok := makers[name]; !ok && name != "" {
		return Binary{}, fmt.Errorf("unknown engine %q: use %s or %s", name, Terraform, OpenTofu)
	}
	want, err := parseWant(constraint)
	if err != nil {
		return Binary{}, err
	}
	if want.anyAge = f.Planned; !f.Planned {
		if err := stack.CheckConstraint(constraint); err != nil {
			return Binary{}, err
		}
	}
	// The common case ends at the first program, without starting the others.
	var onPath []Binary
	for b := range f.onPath(ctx) {
		if b.Name == cmp.Or(name, Terraform) && want.accepts(b.Version) {
			return b, nil
		}
		onPath = append(onPath, b)
	}
	if err := ctx.Err(); err != nil {
		return Binary{}, fmt.Errorf("find an engine: %w", err)
	}
	if err := passedOver(onPath, name, want); err != nil {
		return Binary{}, err
	}
	// A prerelease that one stack named must not become the newest match of the others.
	cached := slices.DeleteFunc(f.cached(), func(b Binary) bool { return want.exact == nil && strings.ContainsAny(b.Version, "-+") })
	installed := slices.Concat(onPath, cached)
	names := []string{name}
	if name == "" {
		names = preference(onPath, cached)
	}
	for _, name := range names {
		for _, b := range installed {
			if b.Name == name && want.accepts(b.Version) {
				return b, nil
			}
		}
	}
	if !f.Install {
		return Binary{}, missing(name, want, installed)
	}
	b, err := f.install(ctx, makers[names[0]], want)
	if name == "" && errors.Is(err, errNoRelease) {
		err = fmt.Errorf("%w; to use %s, set `engine: %s` in stepform.yaml", err, makers[names[1]].title, names[1])
	}
	return b, err
}

// ErrTooOld is a Terraform on Path that no download may replace.
var ErrTooOld = errors.New("the oldest that Stepform runs is " + stack.OldestRelease)

// passedOver refuses a Terraform that only its age keeps from being chosen.
// Another in its place would upgrade the state, which nobody has asked for.
func passedOver(onPath []Binary, name string, w want) error {
	w.anyAge = true
	for _, b := range onPath {
		if name != OpenTofu && !stack.ReleaseRuns(b.Version) && w.accepts(b.Version) {
			return fmt.Errorf("%s is Terraform %s, and %w: upgrade it, or set engine_version in stepform.yaml", b.Path, b.Version, ErrTooOld)
		}
	}
	return nil
}

// Installed lists the engines on Path in order, then those in the cache, newest first.
func (f Finder) Installed(ctx context.Context) []Binary {
	return append(slices.Collect(f.onPath(ctx)), f.cached()...)
}

// preference orders the engines for a stack that names none. Downloading
// Terraform for one stack must not move the others off OpenTofu.
func preference(onPath, cached []Binary) []string {
	has := func(list []Binary, name string) bool {
		return slices.ContainsFunc(list, func(b Binary) bool { return b.Name == name })
	}
	if has(onPath, Terraform) || len(onPath) == 0 && has(cached, Terraform) && !has(cached, OpenTofu) {
		return []string{Terraform, OpenTofu}
	}
	return []string{OpenTofu, Terraform}
}

func missing(name string, want want, installed []Binary) error {
	what := "Terraform or OpenTofu"
	where := makers[OpenTofu].guide + " or " + makers[Terraform].guide
	if m, ok := makers[name]; ok {
		what, where = m.title, m.guide
	}
	found := ""
	if len(installed) > 0 {
		var each []string
		for _, b := range installed {
			each = append(each, fmt.Sprintf("%s %s at %s", makers[b.Name].title, b.Version, b.Path))
		}
		found = " (found " + strings.Join(each, ", ") + ")"
	}
	return fmt.Errorf("no %s%s is installed%s: install it from %s and put it on PATH", what, want, found, where)
}

// cacheDir is empty when the user has no home. Nothing is cached then.
func (f Finder) cacheDir() string {
	dir := cmp.Or(f.CacheDir, os.Getenv(EnvCache))
	if dir == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return ""
		}
		dir = filepath.Join(base, "stepform", "engines")
	}
	if abs, err := filepath.Abs(dir); err == nil {
		return abs
	}
	return dir
}

func (f Finder) logf(format string, args ...any) {
	if f.Log != nil {
		fmt.Fprintf(f.Log, format+"\n", args...)
	}
}

// want is a parsed version constraint. The zero value accepts any supported version.
type want struct {
	text string
	all  version.Constraints
	// exact is set when the constraint names its one version.
	exact  *version.Version
	anyAge bool
}

func parseWant(constraint string) (want, error) {
	w := want{text: strings.TrimSpace(constraint)}
	if w.text == "" {
		return w, nil
	}
	var err error
	if w.all, err = version.NewConstraint(w.text); err != nil {
		return want{}, fmt.Errorf(`%q is not a version constraint such as "1.9.8" or "~> 1.9"`, w.text)
	}
	for part := range strings.SplitSeq(w.text, ",") {
		if v, err := version.NewVersion(strings.TrimLeft(strings.TrimSpace(part), "= \t")); err == nil {
			w.exact = v
		}
	}
	return w, nil
}

// accepts judges a build as the engines judge themselves: 1.9.0-dev satisfies ">= 1.9".
func (w want) accepts(text string) bool {
	v, err := version.NewVersion(text)
	if err != nil || !w.anyAge && !stack.ReleaseRuns(text) || w.exact != nil && !w.exact.Equal(v) {
		return false
	}
	for _, c := range w.all {
		if !c.Check(v) && (c.Prerelease() || !c.Check(v.Core())) {
			return false
		}
	}
	return true
}

// String is a phrase to follow an engine's name.
func (w want) String() string {
	if w.text == "" {
		return ""
	}
	return fmt.Sprintf(" matching %q", w.text)
}
