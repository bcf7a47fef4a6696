package stack

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/stepform/stepform/internal/gitrepo"
	"github.com/stepform/stepform/internal/repoconfig"
)

// Comparison is the difference between two commits, in stacks.
type Comparison struct {
	// Base is at the merge base, when the comparison is from Affected.
	Base Catalog `json:"base"`
	Head Catalog `json:"head"`
	// Changes is sorted by name, and never nil.
	Changes []Change `json:"changes"`
}

// Affected compares head with its merge base with base, so that what happened
// on base in the meantime selects nothing.
func Affected(ctx context.Context, repo *gitrepo.Repo, base, head string) (*Comparison, error) {
	from, err := repo.MergeBase(ctx, base, head)
	if err != nil {
		return nil, err
	}
	return Compare(ctx, repo, from, head)
}

// Compare compares exactly two commits, whatever their history.
func Compare(ctx context.Context, repo *gitrepo.Repo, from, to string) (*Comparison, error) {
	return compare(ctx, newBlobs(repo), from, to)
}

func compare(ctx context.Context, b *blobs, from, to string) (*Comparison, error) {
	head, err := discover(ctx, b, to, nil)
	if err != nil {
		return nil, err
	}
	base, err := discover(ctx, b, from, head)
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

func (d *differ) changes() []Change {
	former := map[string]*found{}
	for _, f := range d.base.found {
		former[f.Name] = f
	}
	changes, owners := []Change{}, map[string]string{}
	var added []*found
	for _, f := range d.head.found {
		owners[f.State.Key] = f.Name
		if old := former[f.Name]; old == nil {
			added = append(added, f)
		} else if old.Fingerprint != f.Fingerprint {
			changes = append(changes, d.change(Modified, old, f))
		}
		delete(former, f.Name)
	}
	moves := d.moves(former, added)
	for _, f := range added {
		if old := moves[f]; old == nil {
			changes = append(changes, d.change(Added, nil, f))
		} else {
			change := d.change(Modified, old, f)
			change.MovedFrom = old.Name
			changes = append(changes, change)
			delete(former, old.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(former)) {
		old := former[name]
		if old.standIn && d.head.stackDirs[old.Dir] && excludedBy(d.head.config.Exclude, name) == "" {
			continue
		}
		if !d.head.catalog.Gone(name, old.Dir) {
			d.head.warn("%s is no longer a stack, and its resources are left as they are%s", name, cmp.Or(d.head.whyNot(name), d.head.whyNot(old.Dir)))
			continue
		}
		change := d.change(Removed, old, nil)
		if owner := owners[old.State.Key]; owner != "" && old.State.Key != "" {
			change.Held = shown(fmt.Sprintf("its state is still used by %s, so there is nothing to destroy", owner))
		}
		changes = append(changes, change)
	}
	slices.SortFunc(changes, func(a, b Change) int { return cmp.Compare(a.Name, b.Name) })
	return changes
}

// moves pairs added stacks with vanished ones that have the same state. Where a
// state has no address apart from its directory, the same files must do.
func (d *differ) moves(vanished map[string]*found, added []*found) map[*found]*found {
	byKey := func(f *found) string { return f.State.Key }
	byShape := func(f *found) string {
		if f.State.Key != "" && !f.State.Kept {
			return ""
		}
		return fmt.Sprint(f.Shape, f.State.Backend, f.BackendConfig, f.address.container)
	}
	moves, taken := map[*found]*found{}, map[*found]bool{}
	for pass, identity := range []func(*found) string{byKey, byShape} {
		olds, news := map[string][]*found{}, map[string][]*found{}
		for _, f := range vanished {
			if !taken[f] && (pass == 0 || d.head.catalog.Gone(f.Name, f.Dir)) {
				olds[identity(f)] = append(olds[identity(f)], f)
			}
		}
		for _, f := range added {
			if moves[f] == nil {
				news[identity(f)] = append(news[identity(f)], f)
			}
		}
		for id, old := range olds {
			if id != "" && len(old) == 1 && len(news[id]) == 1 {
				moves[news[id][0]], taken[old[0]] = old[0], true
			}
		}
	}
	return moves
}

// change describes a stack that was old and is now. Either may be nil.
func (d *differ) change(kind ChangeKind, old, now *found) Change {
	f := cmp.Or(now, old)
	because := slices.Concat(d.differing(old, d.base, d.head), d.differing(now, d.head, d.base))
	if old != nil && now != nil && old.Name == now.Name && old.settings.hash() != now.settings.hash() {
		because = append(because, repoconfig.FileName)
	}
	if len(because) == 0 {
		because = d.indirect(old, now)
	}
	return Change{Name: f.Name, Kind: kind, Because: append([]string{}, sorted(because)...), After: append([]string{}, f.After...), Held: f.Held, Error: f.Error}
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
				if entry := in.tree.Entries[i]; !other.has(entry) {
					changed = append(changed, entry.Path)
				}
			}
			d.changed[g] = changed
		}
		files = append(files, changed...)
	}
	return files
}

func (s *snapshot) has(entry gitrepo.Entry) bool {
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
