package migrate

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/config/yamlfile"
	"github.com/stepform/stepform/internal/stack"
)

type AtlantisInput struct {
	File Source
	// Server is nil when its file is not at hand.
	Server *AtlantisServer
	// Tree is the repository's working copy.
	Tree fs.FS
	// RepoID is as in github.com/acme/infra, or empty. Branch is the one that Stepform will deploy.
	RepoID, Branch string
	// Found has the directories in which Stepform finds stacks before the import.
	Found []string
	// ReadWorkspace has the directories whose configuration reads terraform.workspace.
	ReadWorkspace []string
	// Configured is true when a stepform.yaml has already chosen among them.
	Configured bool
}

type atlantisImport struct {
	AtlantisInput
	Import
	file repoFile
	top  yamlfile.Place
	// used has the repository's workflows that a project names.
	used map[string]bool
}

// target is one project in one directory, on its way to being a stack.
type target struct {
	project
	at yamlfile.Place
	// The label is the workspace, unless the directory has several projects in that one.
	home
	// listed is false for a directory that autodiscovery found.
	listed   bool
	excluded bool
	entry    repoconfig.Entry
}

// ConvertAtlantis reads atlantis.yaml, and the server's own file if there is one. A project that
// might get another state or other variables than Atlantis gave it is excluded, by name.
// It fails on a file that Atlantis would not read either.
func ConvertAtlantis(in AtlantisInput) (Import, error) {
	c := &atlantisImport{AtlantisInput: in, used: map[string]bool{}}
	var err error
	if c.top, err = yamlfile.Decode(in.File.Name, in.File.Data, &c.file); err != nil {
		return Import{}, err
	}
	if c.file.Version != 2 && c.file.Version != 3 {
		return Import{}, c.top.In("version").Errorf("an Atlantis repository's file needs version: 3, or 2")
	}
	targets, err := c.targets()
	if err != nil {
		return Import{}, err
	}
	if targets, err = c.addDiscovered(targets); err != nil {
		return Import{}, err
	}
	for _, t := range targets {
		c.settings(t)
	}
	dirs := lo.PartitionBy(targets, func(t *target) string { return t.Dir })
	for _, group := range dirs {
		c.label(group)
	}
	c.order(targets)
	for _, group := range dirs {
		c.emit(group)
	}
	c.suggestRules(targets)
	c.noteFile()
	for _, name := range slices.Sorted(maps.Keys(c.file.Workflows)) {
		c.noteIf(!c.used[name], c.top.In("workflows", name), "no imported project runs the workflow "+name+", so it is left out")
	}
	if c.Server != nil {
		c.Notes.Include(c.Server.notes)
		branch, _ := slashed(c.Server.repo.Controls.Branch)
		c.noteIf(!branch.MatchString(c.Branch), c.Server.top.In("repos"), "branch does not match "+c.Branch+": set the repository's branch in deployment.yaml, and import with --branch")
	}
	return c.Import, nil
}

func (c *atlantisImport) note(at yamlfile.Place, format string, args ...any) {
	c.Notes.Addf(at.String(), format, args...)
}

func (c *atlantisImport) noteIf(condition bool, at yamlfile.Place, text string) {
	if condition {
		c.note(at, "%s", text)
	}
}

// exclude keeps a stack from running until someone has seen to the cause.
func (c *atlantisImport) exclude(t *target, at yamlfile.Place, format string, args ...any) {
	t.excluded = true
	c.Notes.Addf(fmt.Sprintf("%s (%s)", at, cmp.Or(t.Name, stack.NameOf(t.Dir, t.Workspace))), "excluded: "+format, args...)
}

func (c *atlantisImport) targets() (all []*target, err error) {
	names := map[string]bool{}
	for i, p := range c.file.Projects {
		at := c.top.In("projects", i)
		if err := p.check(at); err != nil {
			return nil, err
		}
		if branch, _ := slashed(p.Controls.Branch); !branch.MatchString(c.Branch) {
			c.note(at.In("branch"), "this project is not for the branch %s, the only one that Stepform deploys (see --branch), so it is left out", c.Branch)
			continue
		}
		if names[p.Name] && p.Name != "" {
			return nil, at.In("name").Errorf("two projects have the name %q", p.Name)
		}
		names[p.Name] = true
		c.noteControls(at, p.Controls)
		dirs, err := c.dirs(at.In("dir"), path.Clean("/" + stack.CleanName(p.Dir))[1:])
		if err != nil {
			return nil, err
		}
		for _, dir := range dirs {
			p.Dir, p.Workspace = dir, cmp.Or(p.Workspace, stack.DefaultWorkspace)
			all = append(all, &target{project: p, at: at, listed: true})
		}
	}
	return all, nil
}

func (p project) check(at yamlfile.Place) error {
	switch {
	case strings.TrimSpace(p.Dir) == "":
		return at.Errorf("a project needs a dir")
	case slices.Contains(strings.Split(stack.CleanName(p.Dir), "/"), ".."):
		return at.In("dir").Errorf("the dir %q leaves the repository", p.Dir)
	case p.Workspace != url.QueryEscape(p.Workspace) || strings.HasPrefix(p.Workspace, "-") || p.Workspace == "." || strings.Contains(p.Workspace, ".."):
		return at.In("workspace").Errorf("%q is not a workspace's name", p.Workspace)
	case p.Distribution != "" && p.Distribution != repoconfig.Terraform && p.Distribution != repoconfig.OpenTofu:
		return at.In("terraform_distribution").Errorf("terraform_distribution is terraform or opentofu")
	case p.Version != "" && entryRefusal(repoconfig.Entry{Tooling: repoconfig.Tooling{EngineVersion: p.Version}}) != "":
		return at.In("terraform_version").Errorf("%q is not a version such as v1.9.8", p.Version)
	}
	return p.Controls.check(at)
}

// dirs expands a project's dir.
func (c *atlantisImport) dirs(at yamlfile.Place, dir string) ([]string, error) {
	if dir = cmp.Or(dir, "."); !strings.ContainsAny(dir, "*?[") {
		c.noteIf(!c.hasConfig(dir), at, "this directory has no configuration here, so its entry names no stack yet")
		return []string{dir}, nil
	}
	dirs, err := doublestar.Glob(c.Tree, dir, doublestar.WithNoFollow())
	if err != nil {
		return nil, at.Errorf("the dir %q is not a valid pattern", dir)
	}
	dirs = slices.DeleteFunc(dirs, func(dir string) bool { return strings.Contains("/"+dir, "/.terra") || !c.hasConfig(dir) })
	slices.Sort(dirs)
	if c.noteIf(len(dirs) == 0, at, "this pattern matches no directory with configuration"); len(dirs) > 0 {
		c.note(at, "this pattern became an entry for each directory that it matches today: a new one is found as a stack, without the project's settings")
	}
	return dirs, nil
}

func (c *atlantisImport) hasConfig(dir string) bool {
	entries, _ := fs.ReadDir(c.Tree, dir)
	return slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		ext := path.Ext(strings.TrimSuffix(e.Name(), ".json"))
		return ext == ".tf" || ext == ".tofu" || e.Name() == "terragrunt.hcl"
	})
}

// addDiscovered settles the directories that no project names. Stepform would
// run them, so they are excluded unless Atlantis ran them too.
func (c *atlantisImport) addDiscovered(targets []*target) ([]*target, error) {
	auto := cmp.Or(c.file.Autodiscover, lo.FromPtr(c.Server).repo.Autodiscover, &autodiscover{})
	at := c.top.In("autodiscover")
	if !slices.Contains([]string{"", "auto", "enabled", "disabled"}, auto.Mode) {
		return nil, at.In("mode").Errorf("autodiscover's mode is auto, enabled or disabled")
	}
	on := auto.Mode == "enabled" || auto.Mode != "disabled" && len(c.file.Projects) == 0
	for _, pattern := range auto.IgnorePaths {
		if why := refusal(repoconfig.Config{Exclude: []string{pattern}}); why != "" {
			return nil, at.In("ignore_paths").Errorf("ignore_paths: %s", strings.TrimPrefix(why, "exclude: "))
		}
		c.Config.Exclude = append(c.Config.Exclude, pattern)
	}
	for _, dir := range c.Found {
		switch {
		case slices.ContainsFunc(targets, func(t *target) bool { return t.Dir == dir }):
		case slices.ContainsFunc(auto.IgnorePaths, func(pattern string) bool { return doublestar.MatchUnvalidated(pattern, dir) }):
		case on:
			targets = append(targets, &target{project: project{Dir: dir, Workspace: stack.DefaultWorkspace}, at: at})
		case c.Configured:
			c.Notes.Addf(dir, "this is no Atlantis project, and it is a stack under the existing stepform.yaml")
		default:
			c.Config.Exclude = append(c.Config.Exclude, literalPattern(dir))
			c.Notes.Addf(dir, "excluded: this is no Atlantis project, and Stepform would find it as a stack")
		}
	}
	return targets, nil
}

// settings fills in everything of a target's entry but its name and order.
func (c *atlantisImport) settings(t *target) {
	c.used[t.Controls.Workflow] = true
	t.entry.Engine, t.entry.EngineVersion = t.Distribution, strings.TrimPrefix(t.Version, "v")
	if t.Version != "" {
		// A version is one engine's, and Atlantis runs Terraform unless told.
		t.entry.Engine = cmp.Or(t.Distribution, repoconfig.Terraform)
	}
	if err := stack.CheckConstraint(t.entry.EngineVersion); err != nil {
		c.exclude(t, t.at.In("terraform_version"), "%v", err)
	}
	c.noteIf(t.Autoplan.Enabled != nil && !*t.Autoplan.Enabled, t.at.In("autoplan", "enabled"),
		"autoplan.enabled: Stepform previews and plans every stack that a change affects; its rule's approval still holds the apply")
	for i, pattern := range t.Autoplan.WhenModified {
		c.watch(t, t.at.In("autoplan", "when_modified", i), strings.TrimSpace(pattern))
	}
	if _, err := fs.Stat(c.Tree, path.Join(t.Dir, "terragrunt.hcl")); err == nil {
		c.exclude(t, t.at, "Stepform does not run Terragrunt: give the unit a root module with a backend")
	} else if w, ok := c.workflow(t); ok {
		c.readWorkflow(t, w)
	}
	if why := entryRefusal(t.entry); why != "" {
		t.entry = repoconfig.Entry{}
		c.exclude(t, t.at, "%s", why)
	}
}

// watch carries a pattern of when_modified, unless it is for files that Stepform always watches.
func (c *atlantisImport) watch(t *target, at yamlfile.Place, pattern string) {
	own := []string{"*.tf", "*.tf*", "*.tf.json", "*.tofu", "*.tofu.json", "*.tfvars", "*.tfvars.json", "terraform.tfvars", ".terraform.lock.hcl", "terragrunt.hcl"}
	// There, **.tf crosses directories.
	parts := strings.Split(path.Clean(pattern), "/")
	for i, part := range parts {
		if rest, ok := strings.CutPrefix(part, "**"); ok && rest != "" {
			parts[i] = "**/*" + strings.TrimLeft(rest, "*")
		}
	}
	clean := strings.Join(parts, "/")
	rooted := path.Join(literalPattern(t.Dir), clean)
	switch {
	case pattern == "" || rooted == AtlantisFile || slices.Contains(own, strings.TrimPrefix(clean, "**/")):
	case pattern[0] == '!':
		c.note(at, "when_modified cannot leave files out: Stepform plans a stack whenever a file that it reads changes")
	case strings.HasPrefix(rooted+"/", "../") || !doublestar.ValidatePattern(rooted):
		c.note(at, "this pattern of when_modified is malformed or leaves the repository, so it matches nothing")
	case !slices.Contains(t.entry.Watch, rooted):
		t.entry.Watch = append(t.entry.Watch, rooted)
	}
}

// label names a directory's stacks. Projects in one workspace, which backend
// settings tell apart, take their own names and keep selecting that workspace.
func (c *atlantisImport) label(group []*target) {
	inWorkspace, taken := map[string]int{}, map[string]bool{}
	for _, t := range group {
		inWorkspace[t.Workspace]++
		taken[t.Workspace] = inWorkspace[t.Workspace] == 1
	}
	for i, t := range group {
		if t.dir, t.label = t.Dir, t.Workspace; inWorkspace[t.Workspace] > 1 {
			base := cmp.Or(slug(path.Base(t.Name)), t.Workspace)
			t.label = Unused(base, "-", func(label string) bool { return taken[label] })
			taken[t.label], t.entry.EngineWorkspace = true, t.Workspace
			if !t.excluded && slices.ContainsFunc(group[:i], t.sameState) {
				c.exclude(t, t.at, "an earlier project has the same directory, workspace and backend settings, and a state can have only one stack")
			}
		}
		if len(group) > 1 && t.label != stack.DefaultWorkspace && len(t.entry.BackendFiles)+len(t.entry.BackendConfig) > 0 {
			// Atlantis selects the workspace whatever the backend's settings say.
			t.entry.EngineWorkspace = t.Workspace
		}
		t.shared = len(group) > 1 || t.label != stack.DefaultWorkspace
	}
}

func (t *target) sameState(other *target) bool {
	return !other.excluded && t.Workspace == other.Workspace &&
		slices.Equal(t.entry.BackendFiles, other.entry.BackendFiles) && maps.Equal(t.entry.BackendConfig, other.entry.BackendConfig)
}

// order turns depends_on, and then the order groups, into depends_on.
func (c *atlantisImport) order(targets []*target) {
	order, named, groups := Order[string]{}, map[string]*target{}, map[int][]*target{}
	// A dependency on what is not a stack would fail the dependant.
	runs := func(t *target) bool { return !t.excluded && (c.hasConfig(t.Dir) || len(c.Found) == 0) }
	for _, t := range targets {
		if named[t.Name] = t; runs(t) {
			groups[t.Group] = append(groups[t.Group], t)
		}
	}
	after := func(t, upstream *target, key string) {
		if !order.Add(t.stack(), upstream.stack()) {
			c.note(t.at.In(key), "%s would make a cycle, so %s does not wait for %s", key, t.stack(), upstream.stack())
		} else if !slices.Contains(t.entry.DependsOn, upstream.pattern()) {
			t.entry.DependsOn = append(t.entry.DependsOn, upstream.pattern())
		}
	}
	for _, t := range targets {
		for _, name := range t.DependsOn {
			if upstream := named[name]; name != "" && upstream != nil && (upstream.excluded || runs(upstream)) {
				after(t, upstream, "depends_on")
			} else {
				c.note(t.at.In("depends_on"), "depends_on names %q, which is not among the imported projects", name)
			}
		}
	}
	numbers := slices.Sorted(maps.Keys(groups))
	for i := 1; i < len(numbers); i++ {
		for _, t := range groups[numbers[i]] {
			for _, upstream := range groups[numbers[i-1]] {
				after(t, upstream, "execution_order_group")
			}
		}
	}
}

// emit writes a directory's entries.
func (c *atlantisImport) emit(group []*target) {
	first := group[0]
	head := repoconfig.Entry{Path: first.Dir}
	if !first.shared {
		head, first.entry = first.entry, repoconfig.Entry{}
		head.Path = first.Dir
		// Without a list, a stack that reads terraform.workspace is held.
		if slices.Contains(c.ReadWorkspace, first.Dir) {
			head.Workspaces = []string{first.label}
		}
	}
	var rest []repoconfig.Entry
	for _, t := range group {
		if t.excluded {
			// With a workspace, an exclusion outranks the entry, which is then ready for use.
			c.Config.Exclude = append(c.Config.Exclude, t.labeled())
		}
		if t.shared {
			head.Workspaces = append(head.Workspaces, t.label)
		}
		if !reflect.DeepEqual(t.entry, repoconfig.Entry{}) {
			t.entry.Match = t.pattern()
			rest = append(rest, t.entry)
		}
	}
	if first.listed || !reflect.DeepEqual(head, repoconfig.Entry{Path: first.Dir}) {
		c.Config.Stacks = append(append(c.Config.Stacks, head), rest...)
	}
}

// addFlow returns the name of a flow with these steps. A workflow gives
// several when its steps depend on the project.
func (c *atlantisImport) addFlow(workflow string, steps repoconfig.Flow) string {
	differs := func(name string) bool {
		return c.Config.Flows[name] != nil && !reflect.DeepEqual(c.Config.Flows[name], steps)
	}
	name := Unused(flowName(workflow), "-", differs)
	put(&c.Config.Flows, name, steps)
	return name
}

// suggestRules ends with the gate of a project that has no requirements of its own.
func (c *atlantisImport) suggestRules(targets []*target) {
	rest := c.gate(&target{})
	for _, t := range targets {
		if gate := c.gate(t); gate != rest {
			c.Rules = append(c.Rules, Rule{Match: t.pattern(), Approval: gate})
		}
	}
	c.Rules = append(c.Rules, Rule{Match: "**", Approval: rest})
}
