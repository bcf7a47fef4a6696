package migrate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/stack"
)

func (w *workspace) matches(pattern string) bool {
	ok, _ := path.Match(pattern, w.Name)
	return ok
}

func (c *hcpImport) named(name string) *workspace {
	return lo.FindOrElse(c.all, nil, func(w *workspace) bool { return strings.EqualFold(w.Name, name) })
}

func (c *hcpImport) unknown(name string) error {
	names := lo.Map(c.all, func(w *workspace, _ int) string { return w.Name })
	return fmt.Errorf("%s has no workspace %q%s", c.client.organization, name, stack.Suggestion(name, names))
}

// place finds the directory of every workspace, chosen or not, so that a
// stack's name does not depend on which are imported together.
func (c *hcpImport) place(ctx context.Context) error {
	for _, name := range slices.Sorted(maps.Keys(c.Map)) {
		w, dir := c.named(name), stack.CleanName(c.Map[name])
		if w == nil {
			return c.unknown(name)
		}
		if !c.hasConfig(dir) {
			return fmt.Errorf("%q, the directory given for %s, has no configuration in this repository", c.Map[name], name)
		}
		w.dir = dir
	}
	repository, err := c.repository()
	if err != nil {
		return err
	}
	for _, w := range c.all {
		if w.dir == "" {
			if w.dir, w.elsewhere, err = c.locate(ctx, w, repository); err != nil {
				return err
			}
		}
	}
	inDir := lo.CountValuesBy(c.all, func(w *workspace) string { return w.dir })
	for _, w := range c.all {
		w.shared = inDir[w.dir] > 1
		w.label = lo.Ternary(w.shared, w.Name, stack.DefaultWorkspace)
	}
	return nil
}

func (c *hcpImport) hasConfig(dir string) bool {
	return c.dirs[dir] != nil && len(c.dirs[dir].texts) > 0
}

// repository returns the service's name for this one, or nothing if no workspace follows it.
func (c *hcpImport) repository() (string, error) {
	var names []string
	for _, w := range c.all {
		if w.VCSRepo == nil {
			continue
		}
		id, origin := strings.ToLower(w.VCSRepo.Identifier), git.RemoteKey(c.Origin)
		if names = append(names, id); strings.EqualFold(id, c.VCSRepo) ||
			c.VCSRepo == "" && origin != "" && (origin == git.RemoteKey(w.VCSRepo.RepositoryHTTPURL) || strings.HasSuffix(origin, "/"+id)) {
			return id, nil
		}
	}
	slices.Sort(names)
	switch names = slices.Compact(names); {
	case c.VCSRepo != "":
		return "", fmt.Errorf("no workspace follows the repository %q: they follow %s", c.VCSRepo, strings.Join(names, ", "))
	case c.Origin == "" && len(names) == 1:
		return names[0], nil
	}
	return "", nil
}

func (c *hcpImport) locate(ctx context.Context, w *workspace, repository string) (dir, elsewhere string, err error) {
	const tell = ": if it belongs here, pass --map WORKSPACE=DIR"
	own := path.Clean("./" + stack.CleanName(w.WorkingDirectory))
	if w.VCSRepo != nil && !strings.EqualFold(w.VCSRepo.Identifier, repository) {
		return "", "it follows the repository " + w.VCSRepo.Identifier + ": import it there, or pass --vcs-repo if this is that one", nil
	}
	var earlier, naming []string
	for _, dir := range slices.Sorted(maps.Keys(c.dirs)) {
		if slices.Contains(c.dirs[dir].imported, w.Name) && c.hasConfig(dir) {
			earlier = append(earlier, dir)
		}
		for _, t := range c.dirs[dir].cloudBlocks {
			if ok, err := c.names(ctx, t, w); err != nil {
				return "", "", err
			} else if ok {
				naming = append(naming, dir)
			}
		}
	}
	naming = slices.Compact(naming)
	switch {
	case w.VCSRepo != nil && c.hasConfig(own):
		return own, "", nil
	case len(earlier) == 1:
		return earlier[0], "", nil
	case w.VCSRepo != nil:
		return "", "its working directory has no configuration here" + tell, nil
	case slices.Contains(naming, own) || len(naming) == 0 && own != "." && c.hasConfig(own) && !c.namesWorkspace(own):
		return own, "", nil
	case len(naming) == 1:
		return naming[0], "", nil
	case len(naming) > 1:
		return "", "the blocks of " + strings.Join(naming, " and ") + " all name it" + tell, nil
	}
	return "", "it follows no repository, and no cloud block or remote backend here names it" + tell, nil
}

func (c *hcpImport) namesWorkspace(dir string) bool {
	return slices.ContainsFunc(c.dirs[dir].cloudBlocks, func(t cloudBlock) bool { return t.name != "" })
}

// names reports whether a block selects a workspace that is run from the command line.
func (c *hcpImport) names(ctx context.Context, t cloudBlock, w *workspace) (bool, error) {
	switch {
	case w.VCSRepo != nil, t.organization != "" && !strings.EqualFold(t.organization, c.client.organization):
		return false, nil
	case t.prefix != "":
		return strings.HasPrefix(w.Name, t.prefix), nil
	case len(t.tags) == 0:
		return strings.EqualFold(t.name, w.Name), nil
	}
	lacks := func(tag string) bool { return !slices.Contains(w.TagNames, tag) }
	if slices.ContainsFunc(t.tags, lacks) && !w.allTags {
		bindings, err := c.client.api.Workspaces.ListEffectiveTagBindings(ctx, w.ID)
		if w.allTags = true; optional(err) != nil {
			return false, c.client.explain("the tags of "+w.Name, err)
		}
		for _, binding := range bindings {
			w.TagNames = append(w.TagNames, binding.Key, binding.Key+":"+binding.Value)
		}
	}
	return !slices.ContainsFunc(t.tags, lacks), nil
}

// choose returns the workspaces to import, and notes the others.
func (c *hcpImport) choose() (chosen []*workspace, err error) {
	for _, pattern := range c.Only {
		if !slices.ContainsFunc(c.all, func(w *workspace) bool { return w.matches(pattern) }) {
			return nil, c.unknown(pattern)
		}
	}
	for _, w := range c.all {
		switch {
		case len(c.Only) > 0 && !slices.ContainsFunc(c.Only, w.matches):
		case w.dir == "":
			c.Notes.Addf(w.Name, "not imported: %s", w.elsewhere)
		default:
			chosen = append(chosen, w)
		}
	}
	if len(chosen) == 0 {
		return nil, errors.New(strings.TrimSpace(fmt.Sprintf("%s has no workspace to import here\n%s", c.client.organization, c.Notes)))
	}
	return chosen, c.checkRenames(chosen)
}

// checkRenames refuses to give a second name to a stack that has been imported.
// Under its first, it would look removed.
func (c *hcpImport) checkRenames(chosen []*workspace) error {
	text, _ := fs.ReadFile(c.Tree, repoconfig.FileName)
	existing, err := repoconfig.Parse(repoconfig.FileName, text)
	if err != nil {
		return nil
	}
	for _, w := range chosen {
		for i, e := range existing.Stacks {
			if w.shared && e.Path == w.dir && slices.ContainsFunc(e.VarFiles, func(file string) bool { return strings.HasPrefix(file, "hcp.") }) {
				return existing.Errorf([]any{"stacks", i}, "%s was imported as one workspace's stack, and now has several: give %s a directory of its own with --map", w.dir, w.Name)
			}
		}
	}
	return nil
}
