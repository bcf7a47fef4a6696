package importer

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/stack"
)

// byDir groups targets, in the order in which the file first names each directory.
func byDir(targets []*target) (groups [][]*target) {
	index := map[string]int{}
	for _, t := range targets {
		i, ok := index[t.Dir]
		if !ok {
			i, index[t.Dir], groups = len(groups), len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], t)
	}
	return groups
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
		if t.label = t.Workspace; inWorkspace[t.Workspace] > 1 {
			base := cmp.Or(slug(path.Base(t.Name)), t.Workspace)
			t.label = base
			for n := 2; taken[t.label]; n++ {
				t.label = fmt.Sprint(base, "-", n)
			}
			taken[t.label], t.entry.EngineWorkspace = true, t.Workspace
			if !t.excluded && slices.ContainsFunc(group[:i], t.sameState) {
				c.exclude(t, t.at, "an earlier project has the same directory, workspace and backend settings, and a state can have only one stack")
			}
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
	order, named, groups := Order{}, map[string]*target{}, map[int][]*target{}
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
			c.Config.Exclude = append(c.Config.Exclude, literalPattern(t.Dir)+"@"+t.label)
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
	base := flowName(workflow)
	name := base
	for n := 2; c.Config.Flows[name] != nil && !reflect.DeepEqual(c.Config.Flows[name], steps); n++ {
		name = fmt.Sprint(base, "-", n)
	}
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
