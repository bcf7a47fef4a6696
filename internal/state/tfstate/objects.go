package tfstate

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
)

// Objects are the managed objects of a state, known by what they are and not by
// their address, so that a renamed one is the same.
type Objects []Object

// Object is one of Objects.
type Object struct {
	Address string
	// id is the type with the id or, where there is none, the address. Ids need not be unique.
	id string
	// content hashes the type and the values, however the JSON is laid out.
	content [sha256.Size]byte
}

// Objects returns those of the file, deposed ones included.
func (f *File) Objects() Objects {
	var all Objects
	for _, r := range f.resources {
		for _, o := range r.objects {
			if r.address.mode != managed {
				continue
			}
			raw := o.fields.get("attributes")
			if raw == nil {
				raw = o.fields.get("attributes_flat")
			}
			var values map[string]any
			_ = json.Unmarshal(raw, &values) // Without values, only the type tells it from others.
			next := Object{Address: r.address.with(o.key).String(), content: sha256.Sum256(append(encode(values), r.address.kind...))}
			if next.id = next.Address; values["id"] != nil {
				next.id = fmt.Sprint(r.address.kind, " ", values["id"])
			}
			all = append(all, next)
		}
	}
	return all
}

// Without returns the objects that others has not, value for value.
func (all Objects) Without(others Objects) Objects {
	return without(all, others, func(o Object) [sha256.Size]byte { return o.content })
}

// withoutIDs returns the objects of which others has no version at all.
func (all Objects) withoutIDs(others Objects) Objects {
	return without(all, others, func(o Object) string { return o.id })
}

// without lets each of others cancel one object, at its own address if it can.
func without[K comparable](all, others Objects, by func(Object) K) Objects {
	type placed struct {
		is K
		at string
	}
	left := slices.Clone(all)
	here, anywhere := map[placed]int{}, map[K]int{}
	for _, o := range others {
		here[placed{by(o), o.Address}]++
		anywhere[by(o)]++
	}
	left = slices.DeleteFunc(left, func(o Object) bool {
		at := placed{by(o), o.Address}
		if here[at]--; here[at] >= 0 {
			anywhere[at.is]--
		}
		return here[at] >= 0
	})
	return slices.DeleteFunc(left, func(o Object) bool {
		anywhere[by(o)]--
		return anywhere[by(o)] >= 0
	})
}

// Knows reports whether file has something that only a copy of after, and none of before, would have.
func Knows(file, before, after Objects) bool {
	written, created := after.Without(before), after.withoutIDs(before)
	return len(written.Without(file.Without(before))) < len(written) || len(created.withoutIDs(file.withoutIDs(before))) < len(created)
}

// Undoes returns what was written between base and current that file, an edit of base,
// would undo: the addresses that it lacks, and those that it has as they were before.
func Undoes(file, base, current Objects) (dropped, restored []string) {
	written, gone := current.Without(base), base.Without(current)
	// An edit of what was written, such as an apply by hand makes, does not undo it.
	edits := file.Without(base).Without(current)
	lacking := written.Without(file.Without(base)).withoutIDs(edits)
	// An object that is gone may be in the file with its values edited.
	unedited := gone.Without(file.Without(current))
	absent := unedited.withoutIDs(edits.withoutIDs(written))
	restored = gone.Without(absent).addresses()
	return slices.DeleteFunc(lacking.addresses(), func(at string) bool { return slices.Contains(restored, at) }), restored
}

func (all Objects) addresses() []string {
	var list []string
	for _, o := range all {
		list = append(list, o.Address)
	}
	slices.Sort(list)
	return slices.Compact(list)
}
