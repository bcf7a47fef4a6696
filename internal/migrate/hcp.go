package migrate

import (
	"cmp"
	"context"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/stack"
)

// HCPOptions says which workspaces to import, and into what.
type HCPOptions struct {
	// Tree is the repository's working copy, and Ignored reports whether Git ignores a path of it.
	Tree    fs.FS
	Ignored func(path string) bool
	// Origin is the repository's remote, or empty. VCSRepo, as in acme/infra, stands in for it.
	Origin, VCSRepo string
	// Branch is the one that Stepform will deploy.
	Branch string
	// Only has patterns of the workspaces' names. Map gives workspaces their directories.
	Only []string
	Map  map[string]string
	// RemoveBlocks takes the cloud blocks and remote backends out of the imported directories.
	RemoveBlocks bool
}

// HCPResult is an organization's part in one repository.
type HCPResult struct {
	Import
	// Edits are configuration files, less their blocks.
	Edits      []File
	Workspaces []Workspace
	Secrets    []Secret
	Readers    []Reader
}

// Workspace is one that becomes a stack.
type Workspace struct {
	Name  string `json:"workspace"`
	Stack string `json:"stack"`
	// State says what became of it. It is empty until CopyStates has said.
	State string `json:"state,omitempty"`

	id string
	// hasState is true when the workspace is known to have one.
	hasState bool
}

type hcpImport struct {
	HCPOptions
	HCPResult
	client *HCPClient
	dirs   map[string]*directory
	all    []*workspace
	sets   map[string]*variableSet
	order  Order[string]
}

// Convert turns the workspaces of one repository into stacks. It reads all but their states.
func (client *HCPClient) Convert(ctx context.Context, o HCPOptions) (HCPResult, error) {
	c := &hcpImport{HCPOptions: o, client: client, order: Order[string]{}}
	var err error
	if c.dirs, err = scan(o.Tree); err != nil {
		return HCPResult{}, err
	}
	if c.all, err = client.workspaces(ctx); err != nil {
		return HCPResult{}, err
	}
	if err := c.place(ctx); err != nil {
		return HCPResult{}, err
	}
	chosen, err := c.choose()
	if err != nil {
		return HCPResult{}, err
	}
	if c.sets, err = client.details(ctx, chosen); err != nil {
		return HCPResult{}, err
	}
	policies, err := client.policySets(ctx)
	if err != nil {
		return HCPResult{}, err
	}
	slices.SortStableFunc(chosen, func(a, b *workspace) int { return cmp.Compare(a.dir, b.dir) })
	for _, w := range chosen {
		c.add(w, chosen)
	}
	for _, dir := range slices.Sorted(maps.Keys(c.dirs)) {
		if slices.ContainsFunc(chosen, func(w *workspace) bool { return w.dir == dir }) {
			c.noteBackends(dir)
			continue
		}
		// These readers are in modules, and in stacks that stay behind.
		for _, r := range c.dirs[dir].readers {
			c.report(c.dirs[dir], r, "", nil)
		}
		if len(c.dirs[dir].imported) == 0 && slices.ContainsFunc(c.all, func(w *workspace) bool { return w.dir == dir }) {
			// Without its state, a plan would create everything again.
			c.Config.Exclude = append(c.Config.Exclude, literalPattern(dir)+"@"+stack.DefaultWorkspace)
			c.Notes.Addf(dir, "excluded until its workspace is imported")
		}
	}
	for _, note := range policies {
		c.Notes.Addf(client.organization, "%s", note)
	}
	return c.HCPResult, nil
}

func (c *hcpImport) add(w *workspace, chosen []*workspace) {
	entry := repoconfig.Entry{Path: w.dir, Tooling: repoconfig.Tooling{Engine: repoconfig.Terraform}}
	rule := Rule{Match: w.pattern(), Approval: lo.Ternary(w.AutoApply, Nobody, SecondPerson)}
	if w.shared {
		head := slices.IndexFunc(c.Config.Stacks, func(e repoconfig.Entry) bool { return e.Path == w.dir })
		if head < 0 {
			head, c.Config.Stacks = len(c.Config.Stacks), append(c.Config.Stacks, repoconfig.Entry{Path: w.dir})
		}
		c.Config.Stacks[head].Workspaces = append(c.Config.Stacks[head].Workspaces, w.Name)
		entry.Path, entry.Match = "", w.pattern()
	}
	// A local run uses whatever is installed.
	if version := w.TerraformVersion; version != "latest" && w.ExecutionMode != "local" {
		if why := entryRefusal(repoconfig.Entry{Tooling: repoconfig.Tooling{EngineVersion: version}}); why != "" {
			c.Notes.Addf(w.Name, "the Terraform version %s", why)
		} else {
			entry.EngineVersion = version
		}
	}
	if err := stack.CheckConstraint(entry.EngineVersion); err != nil {
		c.exclude(w, err.Error())
	}
	c.watch(w, &entry)
	values := c.variables(w, &entry, &rule)
	for _, name := range w.upstream {
		c.after(w, c.named(name), name, &entry, chosen)
	}
	for _, r := range c.dirs[w.dir].readers {
		if upstream := c.report(c.dirs[w.dir], r, w.stack(), values); upstream != nil {
			c.after(w, upstream, upstream.Name, &entry, chosen)
		}
	}
	c.noteSettings(w)
	c.Config.Stacks, c.Rules = append(c.Config.Stacks, entry), append(c.Rules, rule)
	c.Workspaces = append(c.Workspaces, Workspace{Name: w.Name, Stack: w.stack(), id: w.ID, hasState: w.CurrentStateVersion != nil || w.ResourceCount > 0})
}

// after orders a stack behind the one whose runs triggered it, or whose outputs it reads.
func (c *hcpImport) after(w, upstream *workspace, name string, entry *repoconfig.Entry, chosen []*workspace) {
	switch {
	case upstream == nil || upstream.dir == "" || !slices.Contains(chosen, upstream) && !slices.Contains(c.dirs[upstream.dir].imported, upstream.Name):
		c.Notes.Addf(w.Name, "it runs after %s, which is not imported here: once that is, import again, or have its pipeline call `stepform signal` for a wait_for", name)
	case !c.order.Add(w.stack(), upstream.stack()):
		c.Notes.Addf(w.Name, "running after %s would make a cycle, so it does not", name)
	case !slices.Contains(entry.DependsOn, upstream.pattern()):
		entry.DependsOn = append(entry.DependsOn, upstream.pattern())
	}
}

func (c *hcpImport) watch(w *workspace, entry *repoconfig.Entry) {
	if w.VCSRepo == nil {
		return
	}
	if !w.FileTriggersEnabled {
		if w.VCSRepo.TagsRegex == "" {
			c.Notes.Addf(w.Name, "every push started a run: the stack is planned when a file that it reads changes, so add watch for any others")
		}
		return
	}
	patterns := slices.Clone(w.TriggerPatterns)
	for _, prefix := range w.TriggerPrefixes {
		patterns = append(patterns, literalPattern(prefix))
	}
	for _, pattern := range patterns {
		clean := stack.CleanName(pattern)
		if why := refusal(repoconfig.Config{Exclude: []string{clean}}); why != "" {
			c.Notes.Addf(w.Name, "the trigger pattern %q: %s", pattern, strings.TrimPrefix(why, "exclude: "))
		} else if !slices.Contains(entry.Watch, clean) {
			entry.Watch = append(entry.Watch, clean)
		}
	}
}

// exclude imports a workspace with its state, and keeps it from running.
func (c *hcpImport) exclude(w *workspace, why string) {
	c.Config.Exclude = lo.Uniq(append(c.Config.Exclude, w.labeled()))
	c.Notes.Addf(w.Name, "excluded: %s", why)
}

func (c *hcpImport) noteSettings(w *workspace) {
	note := func(condition bool, text string) {
		if condition {
			c.Notes.Addf(w.Name, "%s", text)
		}
	}
	if vcs := w.VCSRepo; vcs != nil {
		// Deploying this branch would release to it what it was being kept from.
		if follows := cmp.Or(vcs.TagsRegex, vcs.Branch, c.Branch); follows != c.Branch {
			c.exclude(w, "it follows the branch or tags "+follows+", and Stepform deploys only "+c.Branch+" (see --branch): take it off exclude once that is right for it")
		}
		note(vcs.IngressSubmodules, "Git submodules are not fetched: call their modules by Git URL")
		note(!w.SpeculativeEnabled, "speculative plans were off, and Stepform previews every pull request, with the plan role")
	}
	note(w.Locked, "it is locked: leave it so if that is for the move, but if a run holds the lock, import again when that has ended")
	note(w.ExecutionMode == "agent", "it ran on agents: give the deployment's runner the same network, under aws in deployment.yaml")
	note(w.AssessmentsEnabled, "health assessments: give its rule a drift schedule")
	note(len(w.upstream) > 0 && w.AutoApply != w.AutoApplyRunTrigger, "auto-apply differed for triggered runs, and a rule has one approval for all: check the suggested one")
	note(w.AutoDestroyAt.IsSpecified() && !w.AutoDestroyAt.IsNull() || w.AutoDestroyActivityDuration.IsSpecified() && !w.AutoDestroyActivityDuration.IsNull(),
		"auto-destroy has no equivalent: turn it off there, or it will destroy what Stepform manages")
	note(w.SSHKey != nil, "its SSH key for modules cannot be read: fetch them over HTTPS, or from Stepform's registry")
	for _, extra := range w.extras {
		note(true, extra)
	}
}

// noteBackends deals with what keeps a directory's stacks from using the imported state.
func (c *hcpImport) noteBackends(dir string) {
	d := c.dirs[dir]
	if d.backend != "" {
		c.Notes.Addf(dir, "it has its own %s backend, which does not get the state: load that with `stepform state pull STACK | terraform state push -`", d.backend)
	}
	for _, t := range d.cloudBlocks {
		name := t.block.TypeRange.Filename
		info, err := fs.Lstat(c.Tree, name)
		if text, ok := without(d.texts[name], t.block); c.RemoveBlocks && ok && err == nil && info.Mode().IsRegular() {
			c.Edits = append(c.Edits, File{Path: name, Content: text})
		} else if c.RemoveBlocks {
			c.Notes.Addf(place(t.block.TypeRange), "this %s is in JSON or behind a symlink: delete it by hand, and the stack uses the imported state", t.kind)
		} else {
			c.Notes.Addf(place(t.block.TypeRange), "this %s holds its stack: delete it, or pass --remove-cloud-blocks, and the stack uses the imported state", t.kind)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(d.texts)) {
		if strings.Contains(string(d.texts[name]), `"`+c.client.host+"/"+c.client.organization+"/") {
			c.Notes.Addf(name, "it uses the organization's private registry: publish those modules with `stepform module publish`, or give the rule's env a TF_TOKEN_ for that host")
		}
	}
}
