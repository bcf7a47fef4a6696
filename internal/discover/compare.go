package discover

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// Comparison is the difference between two commits, in stacks.
type Comparison struct {
	// Base is at the merge base, when the comparison is from Affected.
	Base stack.Catalog `json:"base"`
	Head stack.Catalog `json:"head"`
	// Changes is sorted by name, and never nil.
	Changes []stack.Change `json:"changes"`
}

// Affected compares head with its merge base with base, so that what happened
// on base in the meantime selects nothing.
func (o Outside) Affected(ctx context.Context, repo *git.Repo, base, head string) (*Comparison, error) {
	from, err := repo.MergeBase(ctx, base, head)
	if err != nil {
		return nil, err
	}
	return o.compare(ctx, newBlobs(repo), from, head)
}

// Additions is the comparison of a commit with nothing: every stack is added, because of all that it reads.
func (o Outside) Additions(ctx context.Context, repo *git.Repo, commit string) (*Comparison, error) {
	head, err := o.discover(ctx, newBlobs(repo), commit, nil)
	if err != nil {
		return nil, err
	}
	d := differ{base: &snapshot{}, head: head, changed: map[*group][]string{}}
	changes := lo.Map(head.found, func(f *found, _ int) stack.Change { return d.change(stack.Added, nil, f) })
	return &Comparison{Head: head.catalog, Changes: changes}, nil
}

func (o Outside) compare(ctx context.Context, b *blobs, from, to string) (*Comparison, error) {
	head, err := o.discover(ctx, b, to, nil)
	if err != nil {
		return nil, err
	}
	base, err := o.discover(ctx, b, from, head)
	if err != nil {
		return nil, err
	}
	d := differ{base: base, head: head, changed: map[*group][]string{}}
	changes := d.changes()
	return &Comparison{Base: base.catalog, Head: head.catalog, Changes: changes}, nil
}

type differ struct {
	base, head *snapshot
	// changed has, for a group of either side, its files that differ on the other.
	changed map[*group][]string
}

func (d *differ) changes() []stack.Change {
	name := func(f *found) string { return f.Name }
	former, current := lo.KeyBy(d.base.found, name), lo.KeyBy(d.head.found, name)
	changes := []stack.Change{}
	var vanished, added []stack.Stack
	for _, f := range d.head.found {
		if old := former[f.Name]; old == nil {
			added = append(added, f.Stack)
		} else if old.Fingerprint != f.Fingerprint {
			changes = append(changes, d.change(stack.Modified, old, f))
			if old.State.Located() && f.State.Located() && old.State.Key != f.State.Key {
				d.head.warn("%s now uses the state %s: it is blocked until %s is migrated there", f.Name, f.State.Key, old.State.Key)
			}
		}
	}
	for _, f := range d.base.found {
		if current[f.Name] == nil {
			vanished = append(vanished, f.Stack)
		}
	}
	moved := map[string]bool{}
	for from, to := range d.head.catalog.Moves(vanished, added) {
		change := d.change(stack.Modified, former[from], current[to])
		change.MovedFrom, moved[from], moved[to] = from, true, true
		changes = append(changes, change)
	}
	added = slices.DeleteFunc(added, func(s stack.Stack) bool { return moved[s.Name] })
	for _, s := range added {
		changes = append(changes, d.change(stack.Added, nil, current[s.Name]))
	}
	var removed []*found
	for _, s := range vanished {
		if !moved[s.Name] && d.isRemoved(former[s.Name]) {
			removed = append(removed, former[s.Name])
		}
	}
	changes = append(changes, d.removals(removed, added)...)
	slices.SortFunc(changes, func(a, b stack.Change) int { return cmp.Compare(a.Name, b.Name) })
	return changes
}

// isRemoved tells a stack that is really gone from one that is only no longer listed.
func (d *differ) isRemoved(old *found) bool {
	head := d.head
	if old.standIn && head.stackDirs[old.Dir] && stack.ExcludedBy(head.config.Exclude, old.Name) == "" {
		return false
	}
	why := cmp.Or(head.whyNot(old.Name), head.whyNot(old.Dir))
	if head.catalog.Gone(old.Name, old.Dir) {
		dir := head.catalog.Parked(old.Stack)
		if dir == "" {
			return true
		}
		why = fmt.Sprintf(": %s has its state, and is left out%s", dir, head.whyNot(dir))
	}
	head.warn("%s is no longer a stack, and its resources are left as they are%s", old.Name, why)
	return false
}

// removals holds the removed stacks whose state may still be in use.
func (d *differ) removals(removed []*found, added []stack.Stack) (changes []stack.Change) {
	owners, readers := map[string]string{}, map[address]string{}
	for _, f := range d.head.found {
		owners[f.State.Key] = f.Name
		for _, r := range f.remotes {
			readers[r.address] = f.Name
		}
	}
	for _, old := range removed {
		change := d.change(stack.Removed, old, nil)
		if owner := owners[old.State.Key]; owner != "" && old.State.Key != "" {
			change.Held = text.Safe(fmt.Sprintf("its state is still used by %s, so there is nothing to destroy", owner))
		}
		change.Held = cmp.Or(change.Held, d.head.catalog.Doubt(old.Stack, added))
		if reader := readers[old.address]; reader != "" && old.State.Key != "" && change.Held == "" {
			d.head.warn("%s is removed, and %s still reads its state", old.Name, reader)
		}
		changes = append(changes, change)
	}
	return changes
}

// change describes a stack that was old and is now. Either may be nil.
func (d *differ) change(kind stack.ChangeKind, old, now *found) stack.Change {
	f := cmp.Or(now, old)
	because := slices.Concat(d.differing(old, d.base, d.head), d.differing(now, d.head, d.base))
	if old != nil && now != nil && old.Name == now.Name && old.settings.hash() != now.settings.hash() {
		because = append(because, repoconfig.FileName)
	}
	if old != nil && now != nil && old.pin.says != now.pin.says {
		because = append(because, cmp.Or(now.pin.file, old.pin.file))
	}
	if len(because) == 0 {
		because = d.indirect(old, now)
	}
	return stack.Change{Name: f.Name, Kind: kind, Because: append([]string{}, sorted(because)...), After: append([]string{}, f.After...), Held: f.Held, Error: f.Error}
}

// differing lists a stack's inputs that are not the same in the other commit.
func (d *differ) differing(f *found, in, other *snapshot) []string {
	if f == nil {
		return nil
	}
	var files []string
	for _, g := range f.inputs {
		changed, done := d.changed[g]
		if !done {
			for _, i := range g.entries {
				if entry := in.tree.Entries[i]; !other.has(entry) || in.attributes[entry.Path].Conversion != other.attributes[entry.Path].Conversion {
					changed = append(changed, entry.Path)
				}
			}
			d.changed[g] = changed
		}
		files = append(files, changed...)
	}
	return files
}

func (s *snapshot) has(entry git.Entry) bool {
	i, ok := s.tree.Index(entry.Path)
	return ok && s.tree.Entries[i] == entry
}

// indirect explains a change that touched none of a stack's inputs. Either
// stepform.yaml made it, or files became inputs or stopped being so.
func (d *differ) indirect(old, now *found) []string {
	for _, pair := range [][2]*snapshot{{d.base, d.head}, {d.head, d.base}} {
		if i, ok := pair[0].tree.Index(repoconfig.FileName); ok && !pair[1].has(pair[0].tree.Entries[i]) {
			return []string{repoconfig.FileName}
		}
	}
	sides := map[string]int{}
	for side, f := range []*found{old, now} {
		for i := 0; f != nil && i < len(f.inputs); i++ {
			for _, entry := range f.inputs[i].entries {
				sides[[]*snapshot{d.base, d.head}[side].tree.Entries[entry].Path] |= 1 << side
			}
		}
	}
	maps.DeleteFunc(sides, func(_ string, on int) bool { return on == 0b11 })
	return slices.Collect(maps.Keys(sides))
}
