package tfstate

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// Remove forgets every instance at the addresses, with its deposed objects, and
// returns them. One address that matches is enough. Dependencies on them stay.
func (f *File) Remove(addresses ...string) ([]string, error) {
	var parsed []address
	for _, word := range addresses {
		at, err := parseAddress(word)
		if err != nil {
			return nil, err
		}
		parsed = append(parsed, at)
	}
	var removed []address
	for _, at := range parsed {
		removed = append(removed, f.instances(at.selects)...)
		f.forget(at.selects)
	}
	if len(removed) == 0 {
		return nil, Absent(strings.Join(names(parsed), " or "))
	}
	return names(removed), nil
}

// forget takes a resource away with its last instance.
func (f *File) forget(fits func(address) bool) {
	f.resources = slices.DeleteFunc(f.resources, func(r *resource) bool {
		had := len(r.objects)
		r.objects = slices.DeleteFunc(r.objects, func(o object) bool { return fits(r.address.with(o.key)) })
		return had > 0 && len(r.objects) == 0
	})
}

// Moved is a module, a resource or an instance that has a new address.
type Moved struct{ From, To string }

// Move gives a new address to a module with those below it, a resource, or one instance.
func (f *File) Move(fromWord, toWord string) ([]Moved, error) {
	from, err := parseAddress(fromWord)
	if err != nil {
		return nil, err
	}
	to, err := parseAddress(toWord)
	if err != nil {
		return nil, err
	}
	if from.mode == "" {
		return f.moveModule(from, to)
	}
	source := f.resource(from)
	// Without a key, an address means the one instance that has none, if there is one.
	whole := from.key.kind == noKey && !source.has(from.key)
	switch {
	case source == nil || !whole && !source.has(from.key):
		return nil, Absent(from.String())
	case to.mode == "":
		return nil, cannotMove(from, to, "that is a module: give the whole new address, as in %s", address{to.module, from.mode, from.kind, from.name, from.key})
	case from.mode != to.mode:
		return nil, cannotMove(from, to, "a resource cannot become a data source, nor a data source a resource")
	case from.kind != to.kind:
		return nil, cannotMove(from, to, "their types differ")
	case whole && to.key.kind != noKey:
		return nil, cannotMove(from, to, "it is a whole resource, and that is one instance")
	case whole && f.resource(to) != nil, !whole && f.resource(to).has(to.key):
		return nil, cannotMove(from, to, taken)
	case whole:
		source.address = to
	default:
		if err := f.moveInstance(source, from, to); err != nil {
			return nil, err
		}
	}
	block := from.block()
	f.dropDependencies(func(on address) bool { return on.compare(block) == 0 })
	return []Moved{{from.String(), to.String()}}, nil
}

const taken = "the state already has something there"

func cannotMove(from, to address, why string, args ...any) error {
	return fmt.Errorf("%s cannot move to %s: %s", from, to, fmt.Sprintf(why, args...))
}

func (f *File) moveInstance(source *resource, from, to address) error {
	target := f.resource(to)
	var moving []object
	for _, o := range source.objects {
		if o.key != from.key {
			continue
		}
		if target != nil && !target.takes(o) {
			return cannotMove(from, to, "they have different providers, and one of those has for_each")
		}
		moving = append(moving, object{to.key, o.fields})
	}
	if target == nil {
		target = &resource{address: to.with(key{}), fields: source.fields}
		f.resources = append(f.resources, target)
	}
	target.objects = append(target.objects, moving...)
	f.forget(func(at address) bool { return at.compare(from) == 0 })
	return nil
}

// takes reports whether OpenTofu could read r with that object. An object takes on its
// resource's provider, unless it names an instance of one, which all must then do.
func (r *resource) takes(o object) bool {
	configuration := func(o object) string {
		head, alias, _ := strings.Cut(o.fields.text("provider"), `"].`)
		alias, _, _ = strings.Cut(alias, "[")
		return head + alias
	}
	var sibling object
	if len(r.objects) > 0 {
		sibling = r.objects[0]
	}
	return configuration(o) == configuration(sibling)
}

func (f *File) moveModule(from, to address) ([]Moved, error) {
	var sources []module
	occupied := map[string]bool{}
	for _, r := range f.resources {
		in := r.address.module
		if name := in.String(); !occupied[name] {
			if occupied[name] = true; from.module.leads(in) {
				sources = append(sources, in)
			}
		}
	}
	if len(sources) == 0 {
		if keyed := f.instances(from.selects); len(keyed) > 0 {
			return nil, cannotMove(from, to, "move each instance of the module, such as %s", keyed[0].module[:len(from.module)])
		}
		return nil, Absent(from.String())
	} else if to.mode != "" {
		return nil, cannotMove(from, to, "a module can only become a module")
	}
	renamed := func(in module) module { return slices.Concat(to.module, in[len(from.module):]) }
	slices.SortFunc(sources, module.compare)
	var moved []Moved
	for _, in := range sources {
		if occupied[renamed(in).String()] {
			return nil, cannotMove(address{module: in}, address{module: renamed(in)}, taken)
		}
		moved = append(moved, Moved{in.String(), renamed(in).String()})
	}
	for _, r := range f.resources {
		if from.module.leads(r.address.module) {
			r.address.module = renamed(r.address.module)
		}
	}
	// A dependency has no keys, so it is never within one instance of a module.
	f.dropDependencies(func(on address) bool {
		return slices.ContainsFunc(sources, func(in module) bool { return in.leads(on.module) })
	})
	return moved, nil
}

// dropDependencies clears the whole list of a current object that depends on
// what has moved, as the engines do. The next apply writes it anew.
func (f *File) dropDependencies(moved func(address) bool) {
	known := map[string]bool{}
	stale := func(dependency string) bool {
		if _, seen := known[dependency]; !seen {
			on, err := parseAddress(dependency)
			known[dependency] = err == nil && moved(on)
		}
		return known[dependency]
	}
	for _, r := range f.resources {
		for i, o := range r.objects {
			var dependencies []string
			if json.Unmarshal(o.fields.get("dependencies"), &dependencies) == nil && !o.deposed() && slices.ContainsFunc(dependencies, stale) {
				r.objects[i].fields = o.fields.with("dependencies", nil)
			}
		}
	}
}
