package plan

import (
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
)

// Source says how close a value is to a secret. What is made from several has the highest.
type Source uint8

const (
	// Public is made from the configuration's own text and from plain variables.
	Public Source = iota
	// Outside comes from a provider or a file, so only its text can tell.
	Outside
	// Near comes from a provider that was given a secret, or from nonsensitive().
	Near
	// Marked is, or is made from, a value that the engine marks as sensitive.
	Marked
	// Unmarked is, or is made from, a secret that the engine does not mark, or no longer does.
	Unmarked
)

// Origin says where a value and its parts come from. The zero value is Public throughout.
type Origin struct {
	// Source is that of the whole value, its keys included.
	Source Source
	// Opaque is true of a secret that a function has changed, so that a search for its sources would miss it.
	Opaque bool
	// Keys and Rest are for an object's attributes, and Items for all of a list's.
	Keys        map[string]Origin
	Rest, Items *Origin
}

// Secret reports whether any part is one.
func (o Origin) Secret() bool { return o.Flat().Source >= Marked }

// Whole leaves the parts out.
func (o Origin) Whole() Origin { return Origin{Source: o.Source, Opaque: o.Opaque} }

// Flat is the origin of one value that is made from all the parts.
func (o Origin) Flat() Origin {
	flat := o.Whole()
	for _, part := range o.parts() {
		flat = flat.Join(part.Flat())
	}
	return flat
}

func (o Origin) parts() []Origin {
	return append(slices.Collect(maps.Values(o.Keys)), lo.FromSlicePtr(lo.Compact([]*Origin{o.Rest, o.Items}))...)
}

func (o Origin) own(key string) Origin {
	if part, ok := o.Keys[key]; ok {
		return part
	}
	return lo.FromPtr(o.Rest)
}

// At is the origin of an attribute. Only a schema tells whether a nested block is a list, so either is taken for the other.
func (o Origin) At(key string) Origin {
	part := o.own(key).Join(o.Whole())
	if o.Items != nil {
		part = part.Join(o.Items.At(key))
	}
	return part
}

// Item is the origin of a list's element.
func (o Origin) Item() Origin {
	if o.Keys == nil && o.Rest == nil {
		return o.Any()
	}
	return o.Any().Join(o)
}

// Any is the origin of a part whose key is not known.
func (o Origin) Any() Origin {
	return lo.Reduce(o.parts(), func(all, part Origin, _ int) Origin { return all.Join(part) }, o.Whole())
}

// Join is the origin of a value that may be either.
func (o Origin) Join(other Origin) Origin {
	both := Origin{
		Source: max(o.Source, other.Source), Opaque: o.Opaque || other.Opaque,
		Rest: joinParts(o.Rest, other.Rest), Items: joinParts(o.Items, other.Items),
	}
	switch {
	case other.Keys == nil && other.Rest == nil:
		both.Keys = o.Keys
	case o.Keys == nil && o.Rest == nil:
		both.Keys = other.Keys
	default:
		both.Keys = map[string]Origin{}
		for _, key := range lo.UniqKeys(o.Keys, other.Keys) {
			both.Keys[key] = o.own(key).Join(other.own(key))
		}
	}
	return both
}

func joinParts(a, b *Origin) *Origin {
	if a == nil || b == nil {
		return lo.CoalesceOrEmpty(a, b)
	}
	return new(a.Join(*b))
}

// WithoutMarks is the origin of a copy that has lost the engine's marks.
func (o Origin) WithoutMarks() Origin {
	if o.Source == Marked {
		o.Source = Unmarked
	}
	if o.Keys != nil {
		o.Keys = lo.MapValues(o.Keys, func(part Origin, _ string) Origin { return part.WithoutMarks() })
	}
	for _, part := range []**Origin{&o.Rest, &o.Items} {
		if *part != nil {
			*part = new((*part).WithoutMarks())
		}
	}
	return o
}

// originOf reads a plan's marks.
func originOf(marks any) (o Origin) {
	switch m := marks.(type) {
	case map[string]any:
		for key, part := range m {
			if marked(part) {
				o.Keys = lo.CoalesceMapOrEmpty(o.Keys)
				o.Keys[key] = originOf(part)
			}
		}
	case []any:
		for _, part := range m {
			o.Items = joinParts(o.Items, new(originOf(part)))
		}
	}
	if marks == true {
		o.Source = Marked
	}
	return o
}

// BlockOf drops the keys from an address, which leaves that of its block in the configuration.
func BlockOf(address string) string { return anyKey.ReplaceAllString(address, "") }

// OutputBlock and a name stand for one of the root module's outputs, in place of a block's address.
const OutputBlock = "output."

// SecretPaths says where a state has secrets without marks, so that they stay hidden once the
// configuration no longer tells. Each is a block and the steps into its value, between tabs. None has a value.
type SecretPaths []string

// The steps of a path that are no keys.
const anyName, anyItem = "*", "#"

// maxSecretPaths bounds SecretPaths, in bytes.
const maxSecretPaths = 32 << 10

// PathsOf lists the Unmarked parts of a block's origin.
func PathsOf(block string, o Origin) (paths SecretPaths) {
	if o.Source == Unmarked {
		return SecretPaths{block}
	}
	for key, part := range o.Keys {
		if key == anyItem || strings.Contains(key, "\t") {
			key = anyName
		}
		paths = append(paths, PathsOf(block+"\t"+key, part)...)
	}
	for step, part := range map[string]*Origin{anyName: o.Rest, anyItem: o.Items} {
		if part != nil {
			paths = append(paths, PathsOf(block+"\t"+step, *part)...)
		}
	}
	return paths
}

// With returns the paths of both. Where those are too many for a record, shorter ones cover them.
func (p SecretPaths) With(other SecretPaths) SecretPaths {
	all := slices.Concat(p, other)
	for _, steps := range []int{100, 2, 1} {
		for i, path := range all {
			all[i] = strings.Join(lo.Slice(strings.Split(path, "\t"), 0, steps), "\t")
		}
		slices.Sort(all)
		if all = slices.Compact(all); len(strings.Join(all, " ")) <= maxSecretPaths {
			return all
		}
	}
	return SecretPaths{anyName}
}

// Moved adds the paths that a block, or a module's blocks, have at their new address.
func (p SecretPaths) Moved(from, to string) SecretPaths {
	return p.With(lo.FilterMap(p, func(path string, _ int) (string, bool) {
		rest, ok := strings.CutPrefix(path, BlockOf(from))
		return BlockOf(to) + rest, ok && (rest == "" || rest[0] == '\t' || rest[0] == '.')
	}))
}

// Origins returns a function that gives the origin of each block.
func (p SecretPaths) Origins() func(block string) Origin {
	blocks := map[string]Origin{}
	for _, path := range p {
		steps, o := strings.Split(path, "\t"), Origin{Source: Unmarked}
		for _, step := range slices.Backward(steps[1:]) {
			switch step {
			case anyName:
				o = Origin{Rest: new(o)}
			case anyItem:
				o = Origin{Items: new(o)}
			default:
				o = Origin{Keys: map[string]Origin{step: o}}
			}
		}
		blocks[steps[0]] = blocks[steps[0]].Join(o)
	}
	return func(block string) Origin { return blocks[block].Join(blocks[anyName]) }
}

// Outputs names the root module's outputs that hold such a secret.
func (p SecretPaths) Outputs() []string {
	return lo.Uniq(lo.FilterMap(p, func(path string, _ int) (string, bool) {
		block, _, _ := strings.Cut(path, "\t")
		return strings.CutPrefix(block, OutputBlock)
	}))
}
