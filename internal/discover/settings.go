package discover

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/samber/lo"
	"golang.org/x/text/unicode/norm"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/stack"
)

// settings is what stepform.yaml says of one stack. Its paths are relative to the repository's root.
type settings struct {
	name, dir string
	// workspace is empty when the directory has none configured.
	workspace string
	// engineWorkspace is empty when the engine selects the stack's own workspace.
	engineWorkspace string
	repoconfig.Tooling
	dependsOn              []dependency
	watch                  []string
	varFiles, backendFiles []string
	backendConfig          map[string]string
	// perWorkspace has the backend files and the keys of backendConfig that are not for every workspace alike.
	perWorkspace []string
	// shared has the var files and backend files of all the directory's workspaces.
	shared []string
	staging
}

// dependency is an item of depends_on, and where it stands in the file.
type dependency struct {
	pattern     string
	entry, item int
}

// hash covers everything in the settings that bears on a run, but for the flow's steps.
func (s settings) hash() digest {
	parts := []string{s.dir, strings.TrimPrefix(s.name, s.dir), s.Engine, s.EngineVersion}
	after := lo.Map(s.dependsOn, func(d dependency, _ int) string { return d.pattern })
	backend := lo.MapToSlice(s.backendConfig, func(key, value string) string { return key + "=" + value })
	for _, list := range [][]string{sorted(after), sorted(slices.Clone(s.watch)), s.varFiles, s.backendFiles, sorted(backend)} {
		parts = append(append(parts, list...), "")
	}
	if s.engineWorkspace != "" {
		parts = append(parts, s.engineWorkspace)
	}
	return hashOf(append(parts, s.stagingParts()...)...)
}

// rules finds the entries of stepform.yaml that fit a stack.
type rules struct {
	config *repoconfig.Config
	// named has the entries by the directory or stack that they name outright,
	// so that a file with an entry for each stack is not read again for each.
	named    map[string][]int
	patterns []int
	used     map[int]bool
}

func newRules(config *repoconfig.Config) *rules {
	r := &rules{config: config, named: map[string][]int{}, used: map[int]bool{}}
	for i, entry := range config.Stacks {
		if isPattern(entry.Match) {
			r.patterns = append(r.patterns, i)
		} else {
			name := norm.NFC.String(cmp.Or(entry.Path, entry.Match))
			r.named[name] = append(r.named[name], i)
		}
	}
	return r
}

func (r *rules) adds(dir string) bool {
	return slices.ContainsFunc(r.named[norm.NFC.String(dir)], func(i int) bool { return r.config.Stacks[i].Path != "" })
}

// fitting returns, in order, the entries that apply to a workspace of a directory.
func (r *rules) fitting(dir, workspace string) []int {
	key := norm.NFC.String(dir)
	entries := slices.Concat(r.named[key], r.named[key+"@"+cmp.Or(workspace, stack.DefaultWorkspace)])
	for _, i := range r.patterns {
		if stack.Match(r.config.Stacks[i].Match, stack.NameOf(dir, workspace)) {
			entries = append(entries, i)
		}
	}
	slices.Sort(entries)
	return entries
}

// stacks returns the settings of each of a directory's stacks.
func (r *rules) stacks(dir string) []settings {
	workspaces := []string{""}
	for _, i := range r.fitting(dir, "") {
		if list := r.config.Stacks[i].Workspaces; list != nil {
			workspaces, r.used[i] = list, true
		}
	}
	var all []settings
	var shared []string
	for _, workspace := range workspaces {
		s := settings{name: stack.NameOf(dir, workspace), dir: dir, workspace: workspace, Tooling: r.config.Tooling}
		for _, i := range r.fitting(dir, workspace) {
			r.used[i] = true
			s.apply(i, r.config.Stacks[i])
		}
		all, shared = append(all, s), append(append(shared, s.varFiles...), s.backendFiles...)
	}
	for i := range all {
		// One of the first two is another workspace, which will do for a sample.
		for _, other := range all[:min(2, len(all))] {
			all[i].perWorkspace = append(all[i].perWorkspace, all[i].backendBeyond(other)...)
		}
		all[i].shared = shared
	}
	return all
}

// backendBeyond returns the backend files and keys that other lacks, or has otherwise.
func (s settings) backendBeyond(other settings) []string {
	beyond := lo.Without(s.backendFiles, other.backendFiles...)
	for key, value := range s.backendConfig {
		if other.backendConfig[key] != value {
			beyond = append(beyond, key)
		}
	}
	return beyond
}

func (s *settings) apply(index int, entry repoconfig.Entry) {
	expand := func(text string) string {
		return strings.ReplaceAll(text, repoconfig.Placeholder, cmp.Or(s.workspace, stack.DefaultWorkspace))
	}
	pattern := func(text string) string {
		if text = expand(text); strings.HasPrefix(text+"/", "../") {
			return path.Join(s.dir, text)
		}
		return text
	}
	addFiles := func(list []string, files []string) []string {
		for _, file := range files {
			file, rooted := strings.CutPrefix(expand(file), "/")
			if !rooted {
				file = path.Join(s.dir, file)
			}
			list = append(list, file)
		}
		return list
	}
	// A version chosen for one engine means nothing to the other.
	if entry.Engine != "" && s.Engine != "" && entry.Engine != s.Engine {
		s.EngineVersion = ""
	}
	s.Engine, s.EngineVersion = cmp.Or(entry.Engine, s.Engine), cmp.Or(entry.EngineVersion, s.EngineVersion)
	for item, text := range entry.DependsOn {
		s.dependsOn = append(s.dependsOn, dependency{pattern(text), index, item})
	}
	for _, text := range entry.Watch {
		s.watch = append(s.watch, pattern(text))
	}
	s.engineWorkspace = cmp.Or(expand(entry.EngineWorkspace), s.engineWorkspace)
	s.stage(index, entry, expand, pattern)
	s.varFiles, s.backendFiles = addFiles(s.varFiles, entry.VarFiles), addFiles(s.backendFiles, entry.BackendFiles)
	for key, value := range entry.BackendConfig {
		if put(&s.backendConfig, key, expand(value)); expand(value) != value {
			s.perWorkspace = append(s.perWorkspace, key)
		}
	}
	s.perWorkspace = addFiles(s.perWorkspace, lo.Filter(entry.BackendFiles, func(file string, _ int) bool { return expand(file) != file }))
}
