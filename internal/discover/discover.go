// Package discover finds a repository's stacks in Git objects, with what each
// reads and the order between them. It parses configuration and runs none of
// it, so it is safe on code that nobody has reviewed.
package discover

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/discover/tfconfig"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// Stacks finds the stacks at a commit, which may be given as any revision.
// A fault in one stack's files sets that stack's Error. A fault in
// stepform.yaml, a declared cycle and too many stacks are errors of the whole.
func (o Outside) Stacks(ctx context.Context, repo *git.Repo, commit string) (stack.Catalog, error) {
	s, err := o.discover(ctx, newBlobs(repo), commit, nil)
	if err != nil {
		return stack.Catalog{}, err
	}
	return s.catalog, nil
}

// snapshot is the discovery of one commit.
type snapshot struct {
	blobs  *blobs
	tree   git.Tree
	config *repoconfig.Config
	// templates has the Terrakube templates of each flow.
	templates map[string][]string
	// dirs has every directory with configuration files.
	dirs map[string]*directory
	// stackDirs has those of them that hold stacks.
	stackDirs map[string]bool
	groups    map[selector]*group
	// attributes has the files that a checkout does not give as Git stores them.
	attributes map[string]git.Attributes
	// tools has the files of asdf and mise, by the directory that they speak for.
	tools map[string]*tools
	// sets remembers the names that a fileset gives.
	sets map[selector][]string
	// thorough is true to examine every stack, and keep what it reads for findUncommitted.
	thorough bool
	outside  Outside
	// constraints remembers which version constraints are valid.
	constraints map[string]bool
	// found is sorted by name.
	found   []*found
	catalog stack.Catalog
}

// found is a stack with what comparing and ordering need to know of it.
type found struct {
	stack.Stack
	settings settings
	inputs   []*group
	address  address
	remotes  []remote
	pin      pin
	warnings []string
	// unknown has the places of the paths that could lead anywhere.
	unknown []string
	// local is set by a thorough discovery.
	local *localReads
	// standIn is true for a directory that is listed in place of its unconfigured workspaces.
	standIn bool
}

// hold and fail keep the first reason, which is the one to put right first.
func (f *found) hold(format string, args ...any) {
	if f.Held == "" {
		f.Held = text.Safe(fmt.Sprintf(format, args...))
	}
}

func (f *found) fail(format string, args ...any) {
	if f.Error == "" {
		f.Error = text.Safe(fmt.Sprintf(format, args...))
	}
}

func (s *snapshot) warn(format string, args ...any) {
	s.catalog.Warnings = append(s.catalog.Warnings, text.Safe(fmt.Sprintf(format, args...)))
}

// discover reads a commit. When later is set the commit is only the base of a
// comparison with later, and its faults must not stop the change that mends them.
func (o Outside) discover(ctx context.Context, b *blobs, rev string, later *snapshot) (*snapshot, error) {
	s := &snapshot{
		blobs: b, outside: o, thorough: o.WorkingCopy.Dir != "" && later == nil,
		dirs: map[string]*directory{}, groups: map[selector]*group{}, constraints: map[string]bool{}, sets: map[selector][]string{},
	}
	var err error
	if s.catalog.Commit, err = b.repo.Resolve(ctx, rev); err != nil {
		return nil, err
	}
	if err := s.readTree(ctx); err != nil {
		return nil, err
	}
	var invalid error
	if err := b.until(ctx, func() { invalid = s.readConfig() }); err != nil {
		return nil, err
	}
	if invalid != nil {
		if later == nil {
			return nil, invalid
		}
		s.config, s.catalog.Flows = later.config, later.catalog.Flows
		later.warn("%s is not valid at the base commit (%v), so changes to it select nothing", repoconfig.FileName, invalid)
	}
	if err := s.readDirectories(ctx); err != nil {
		return nil, err
	}
	var callers map[string]string
	if err := b.until(ctx, func() { callers = s.callers() }); err != nil {
		return nil, err
	}
	plans := s.choose(callers)
	if len(plans) > stack.MaxStacks && later == nil {
		return nil, fmt.Errorf("the repository has %d stacks, and the limit is %d: exclude some in %s", len(plans), stack.MaxStacks, repoconfig.FileName)
	}
	s.found = make([]*found, len(plans))
	err = b.until(ctx, func() {
		for i, plan := range plans {
			if misses := b.misses; s.found[i] == nil && ctx.Err() == nil {
				if f := s.trace(plan); b.misses == misses {
					s.found[i] = f
				}
			}
		}
	})
	if err != nil {
		return nil, err
	}
	s.holdSharedStates()
	s.noteUnlisted()
	if err := s.order(); err != nil && later == nil {
		return nil, err
	}
	s.catalog.Policies = s.config.Policies
	s.catalog.Exclude, s.catalog.Stacks = s.config.Exclude, make([]stack.Stack, len(s.found))
	for i, f := range s.found {
		s.catalog.Stacks[i] = f.Stack
		s.catalog.Warnings = append(s.catalog.Warnings, f.warnings...)
		for _, place := range f.unknown {
			place = text.Safe(place)
			put(&s.catalog.UnknownPaths, place, append(s.catalog.UnknownPaths[place], f.Name))
		}
	}
	s.catalog.Warnings = sorted(s.catalog.Warnings)
	if s.thorough {
		return s, s.findUncommitted(ctx, o.WorkingCopy)
	}
	return s, nil
}

// readTree lists the commit's files, and reads those that bear on all the others.
func (s *snapshot) readTree(ctx context.Context) (err error) {
	if s.tree.Entries, err = s.blobs.repo.Tree(ctx, s.catalog.Commit); err != nil {
		return err
	}
	var links []git.Entry
	for _, entry := range s.tree.Entries {
		s.noteToolFile(entry)
		switch {
		case entry.Mode == git.Submodule:
			s.catalog.Submodules = append(s.catalog.Submodules, entry.Path)
			continue
		case entry.Mode == git.Symlink:
			links = append(links, entry)
		case hasSuffix(entry.Path, ".tftpl", ".tpl", ".tmpl"):
			// Having the likely templates at hand saves tracing a stack twice.
			s.blobs.get(entry.ID, tfconfig.Template)
		}
		if name := path.Base(entry.Path); tfconfig.IsConfig(name) || name == terragruntFile {
			if dir := path.Dir(entry.Path); s.dirs[dir] == nil {
				s.dirs[dir] = &directory{path: dir}
			}
		}
	}
	if s.attributes, err = s.blobs.repo.Attributes(ctx, s.tree.Entries); err != nil {
		return err
	}
	s.tree.Targets = map[string]string{}
	return s.blobs.until(ctx, func() {
		for _, link := range links {
			s.tree.Targets[link.ID] = s.blobs.get(link.ID, verbatim).text
		}
	})
}

func (s *snapshot) readConfig() (err error) {
	s.config = new(repoconfig.Config)
	place := s.tree.Resolve(repoconfig.FileName)
	if place.Kind != git.AtFile {
		if len(place.Entries) > 0 {
			return fmt.Errorf("%s is a symlink that leads to no file in the repository", repoconfig.FileName)
		}
		for _, name := range []string{"stepform.yml", ".stepform.yaml", ".stepform.yml", "Stepform.yaml"} {
			if _, ok := s.tree.Index(name); ok {
				return fmt.Errorf("%s would be ignored: rename it to %s", name, repoconfig.FileName)
			}
		}
		return nil
	}
	if filtered := s.filtered(place); filtered != "" {
		return fmt.Errorf("cannot read %s", text.Safe(filtered))
	}
	content := s.blobs.get(s.tree.Entry(place).ID, verbatim)
	if content.tooLarge {
		return fmt.Errorf("%s: %s", repoconfig.FileName, sizeLimit())
	}
	if s.config, err = repoconfig.Parse(repoconfig.FileName, []byte(content.text)); err != nil {
		return err
	}
	return s.compileFlows()
}

// directory is one that has configuration files.
type directory struct {
	path    string
	sources []tfconfig.Source
	// badLinks has the configuration files that are symlinks to no file of the repository.
	badLinks         []badLink
	tofu, terragrunt bool
	// modules has the directory as each engine reads it.
	modules map[string]*tfconfig.Module
}

type badLink struct {
	path string
	to   git.Place
}

const terragruntFile = "terragrunt.hcl"

func (s *snapshot) readDirectories(ctx context.Context) error {
	pending := slices.SortedFunc(maps.Values(s.dirs), func(a, b *directory) int { return strings.Compare(a.path, b.path) })
	return s.blobs.until(ctx, func() {
		pending = slices.DeleteFunc(pending, func(d *directory) bool {
			misses := s.blobs.misses
			s.readDirectory(d)
			return s.blobs.misses == misses
		})
	})
}

func (s *snapshot) readDirectory(d *directory) {
	*d = directory{path: d.path, modules: map[string]*tfconfig.Module{}}
	for name, place := range s.tree.List(d.path) {
		switch stem, tofu := tfconfig.Stem(name); {
		case tfconfig.IsAutoVars(name) && place.Kind == git.AtFile:
			s.values(name, place) // Tracing will want it.
		case stem == "" && name != terragruntFile || place.Kind == git.AtDir:
		case place.Kind != git.AtFile:
			d.badLinks = append(d.badLinks, badLink{path.Join(d.path, name), place})
		default:
			file := s.blobs.get(s.tree.Entry(place).ID, formatOf(name, tfconfig.Config, tfconfig.ConfigJSON)).file
			d.sources = append(d.sources, tfconfig.Source{Path: path.Join(d.path, name), File: file})
			d.tofu, d.terragrunt = d.tofu || tofu, d.terragrunt || stem == ""
		}
	}
}

func (s *snapshot) values(name string, place git.Place) *tfconfig.File {
	return s.blobs.get(s.tree.Entry(place).ID, formatOf(name, tfconfig.Values, tfconfig.ValuesJSON)).file
}

// module returns the directory as an engine reads it. Terraform ignores x.tofu,
// and OpenTofu lets it hide x.tf. An engine not yet known may read either.
func (d *directory) module(engine string) *tfconfig.Module {
	if !d.tofu {
		engine = ""
	}
	if d.modules[engine] == nil {
		d.modules[engine] = tfconfig.NewModule(d.path, slices.DeleteFunc(slices.Clone(d.sources), func(source tfconfig.Source) bool {
			if isTofu(source.Path) {
				return engine == repoconfig.Terraform
			}
			return engine == repoconfig.OpenTofu && d.hasTwin(source.Path)
		}))
	}
	return d.modules[engine]
}

func isTofu(file string) bool {
	_, tofu := tfconfig.Stem(path.Base(file))
	return tofu
}

// hasTwin reports whether the other engine has a file of its own in this one's place.
func (d *directory) hasTwin(file string) bool {
	stem, _ := tfconfig.Stem(path.Base(file))
	return slices.ContainsFunc(d.sources, func(other tfconfig.Source) bool {
		otherStem, _ := tfconfig.Stem(path.Base(other.Path))
		return other.Path != file && otherStem == stem && strings.HasSuffix(other.Path, ".json") == strings.HasSuffix(file, ".json")
	})
}

// locate returns where a local module's source leads.
func (s *snapshot) locate(from, source string) git.Place {
	return s.tree.Resolve(path.Join(from, strings.ReplaceAll(source, `\`, "/")))
}

// sorted sorts a list in place and drops its repeats.
func sorted(list []string) []string {
	slices.Sort(list)
	return slices.Compact(list)
}

// Outside has the variables that a run's jobs get from outside Git. They choose
// upstreams, states and files just as those of stepform.yaml do.
type Outside struct {
	// Rules are in order. The first that matches a stack wins over stepform.yaml and its inputs.
	Rules []stack.RuleVariables
	// Shell has the TF_VAR_ that a job inherits, which rank below stepform.yaml.
	// ShellWithRoles has those that it inherits under a rule with roles.
	Shell, ShellWithRoles map[string]string
	stack.Stateful
	// WorkingCopy, if it has a Dir, is searched for the catalog's Uncommitted.
	WorkingCopy WorkingCopy
}

// variables returns a stack's TF_VAR_ by variable, and the variables that inputs feed.
func (o Outside) variables(plan settings) (values map[string]string, fed []string) {
	rule, _ := lo.Find(o.Rules, func(r stack.RuleVariables) bool { return stack.Match(r.Match, plan.name) })
	shell := o.Shell
	if rule.HasRoles {
		shell = o.ShellWithRoles
	}
	return lo.Assign(shell, plan.variables, rule.Variables), lo.Without(lo.Keys(plan.feeds), lo.Keys(rule.Variables)...)
}
