package engine

import (
	"bytes"
	"context"
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-version"

	"github.com/stepform/stepform/internal/process"
)

// probeTimeout leaves a shim time to fetch the version that it stands for.
const probeTimeout = 2 * time.Minute

// minBuildSize is below any engine's size, and above that of any script.
const minBuildSize = 40 << 20

// onPath yields the engines on Path: every terraform, then every tofu.
func (f Finder) onPath(ctx context.Context) iter.Seq[Binary] {
	return func(yield func(Binary) bool) {
		seen := map[string]bool{}
		for _, name := range []string{Terraform, OpenTofu} {
			for _, dir := range filepath.SplitList(f.Path) {
				path := filepath.Join(dir, makers[name].program)
				// A relative entry would find programs in whatever repository is being run.
				if !filepath.IsAbs(path) || !executable(path) {
					continue
				}
				b, err := f.identify(ctx, path)
				if err != nil {
					f.logf("Ignoring %s: %v", path, err)
					continue
				}
				if !seen[b.Path] && !yield(b) {
					return
				}
				seen[b.Path] = true
			}
		}
	}
}

func executable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// cached lists the downloads, newest first. Their directories name their versions.
func (f Finder) cached() []Binary {
	if f.cacheDir() == "" {
		return nil
	}
	var found []Binary
	for _, name := range []string{Terraform, OpenTofu} {
		entries, _ := os.ReadDir(f.engineDir(makers[name]))
		var versions version.Collection
		for _, entry := range entries {
			if v, err := version.NewVersion(entry.Name()); err == nil {
				versions = append(versions, v)
			}
		}
		slices.SortFunc(versions, func(a, b *version.Version) int { return b.Compare(a) })
		for _, v := range versions {
			if b := f.inCache(makers[name], v.Original()); executable(b.Path) {
				found = append(found, b)
			}
		}
	}
	return found
}

func (f Finder) engineDir(m maker) string {
	return filepath.Join(f.cacheDir(), platform, m.name)
}

func (f Finder) inCache(m maker, v string) Binary {
	return Binary{Name: m.name, Version: v, Path: filepath.Join(f.engineDir(m), v, m.program)}
}

// identify says which engine a program is. A real build's answer is kept on
// disk. A shim or wrapper is asked each time, because its answer can depend on
// the directory, the environment or a setting, while its own file never changes.
func (f Finder) identify(ctx context.Context, path string) (Binary, error) {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return Binary{}, err
	}
	info, err := os.Stat(target)
	if err != nil {
		return Binary{}, err
	}
	memo := ""
	if dir := f.cacheDir(); dir != "" {
		key := fmt.Appendf(nil, "%s\x00%d\x00%d", target, info.Size(), info.ModTime().UnixNano())
		memo = filepath.Join(dir, "versions", fmt.Sprintf("%x", sha256.Sum256(key)))
		if text, err := os.ReadFile(memo); err == nil {
			if b, ok := parseBanner(text, target); ok {
				return b, nil
			}
		}
	}
	if !realBuild(target, info.Size()) {
		return f.probe(ctx, path)
	}
	b, err := f.probe(ctx, target)
	// Failing to remember costs only time, and a half-written banner lacks its newline.
	if err == nil && memo != "" && os.MkdirAll(filepath.Dir(memo), 0o755) == nil {
		_ = os.WriteFile(memo, fmt.Appendf(nil, "%s v%s\n", makers[b.Name].title, b.Version), 0o644)
	}
	return b, err
}

// realBuild tells an engine from a shim, which can be a script, a link to the
// version manager, or a Go program of the engine's own name.
func realBuild(path string, size int64) bool {
	info, err := buildinfo.ReadFile(path)
	for _, m := range makers {
		// Some packagers' builds have lost their build information.
		if err == nil && info.Main.Path == m.module || err != nil && filepath.Base(path) == m.program && size > minBuildSize {
			return true
		}
	}
	return false
}

func (f Finder) probe(ctx context.Context, path string) (Binary, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	// Only the plain form says which engine this is: terraform can be a link to tofu.
	var said bytes.Buffer
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "TF_CLI_ARGS") || strings.HasPrefix(entry, "TF_LOG") || strings.HasPrefix(entry, "PWD=")
	})
	err := process.Command{
		Path: path, Args: []string{"version"}, Dir: f.Dir, Env: append(env, "CHECKPOINT_DISABLE=1"), Stdout: &said, Grace: time.Second, Script: true,
	}.Run(ctx)
	out := said.Bytes()
	if b, ok := parseBanner(out, path); ok {
		return b, nil
	}
	if err != nil {
		return Binary{}, fmt.Errorf("ask for its version: %w: %.200q", err, out)
	}
	return Binary{}, fmt.Errorf("it printed no version: %.200q", out)
}

// Warnings about the CLI configuration can come first, and end in a colour code.
var banner = regexp.MustCompile(`(?m)^(?:\x1b\[[0-9;]*m)*(Terraform|OpenTofu) v(\d+\.\d+\.\d+[0-9A-Za-z.+-]*)\r?\n`)

func parseBanner(text []byte, path string) (Binary, bool) {
	match := banner.FindSubmatch(text)
	if match == nil {
		return Binary{}, false
	}
	return Binary{Name: strings.ToLower(string(match[1])), Version: string(match[2]), Path: path}, true
}
