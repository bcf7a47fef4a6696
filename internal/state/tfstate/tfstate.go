// Package tfstate lists and edits the resources of a state file as the engines'
// own state commands do, with no engine, provider or configuration at hand.
package tfstate

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

// File is a state of format 4, in clear.
type File struct {
	top       fields
	serial    uint64
	resources []*resource
}

// resource may have no instance, as with a count of 0.
type resource struct {
	address address
	fields  fields
	objects []object
}

// object is an instance's current object, or one that a replacement has deposed.
type object struct {
	key    key
	fields fields
}

func (o object) deposed() bool { return o.fields.text("deposed") != "" }

// Read returns plan.ErrEncrypted for a state that OpenTofu has encrypted. No error quotes a value.
func Read(raw []byte) (*File, error) {
	header, err := plan.ParseState(raw)
	if err != nil {
		return nil, err
	}
	f := &File{serial: header.Serial}
	if err := json.Unmarshal(text.Decode(raw), &f.top); err != nil {
		return nil, err
	}
	if f.top.get("encryption_version") != nil {
		return nil, plan.ErrEncrypted
	} else if format := f.top.get("version"); string(format) != "4" {
		return nil, fmt.Errorf("it has format %s, and not 4", format)
	}
	var resources []fields
	if list := f.top.get("resources"); list != nil && json.Unmarshal(list, &resources) != nil {
		return nil, errors.New("its resources are no list of objects")
	}
	for i, each := range resources {
		r, err := readResource(each)
		if err != nil {
			return nil, fmt.Errorf("its resource number %d is invalid: %w", i+1, err)
		}
		f.resources = append(f.resources, r)
	}
	return f, nil
}

func readResource(from fields) (*resource, error) {
	r := &resource{fields: from, address: address{mode: from.text("mode"), kind: from.text("type"), name: from.text("name")}}
	if r.address.mode == "" {
		return nil, errors.New("it has no mode")
	}
	if path := from.text("module"); path != "" {
		in, err := parseAddress(path)
		if err != nil || in.mode != "" {
			return nil, fmt.Errorf("%q is no module", path)
		}
		r.address.module = in.module
	}
	var objects []fields
	if list := from.get("instances"); list != nil && json.Unmarshal(list, &objects) != nil {
		return nil, errors.New("its instances are no list of objects")
	}
	for _, each := range objects {
		k, err := readKey(each.get("index_key"))
		if err != nil {
			return nil, errors.New("an index_key is neither a whole number nor a string")
		}
		r.objects = append(r.objects, object{k, each})
	}
	return r, nil
}

// Encrypted reports whether OpenTofu encrypted a state, of which it reads only the start.
func Encrypted(state io.Reader) bool {
	decoder := json.NewDecoder(state)
	for _, err := decoder.Token(); err == nil; err = decoder.Decode(new(json.RawMessage)) {
		switch name, _ := decoder.Token(); name {
		case "encrypted_data", "encryption_version":
			return true
		case "terraform_version", "resources", nil:
			return false
		}
	}
	return false
}

// Release is that of the engine which last wrote the file.
func (f *File) Release() string { return f.top.text("terraform_version") }

// Next returns the file with its edits, at the next serial.
func (f *File) Next() []byte {
	// In a file, unlike a list, the engines order modules by their text.
	slices.SortStableFunc(f.resources, func(a, b *resource) int {
		return cmp.Or(cmp.Compare(a.address.module.String(), b.address.module.String()), a.address.compare(b.address))
	})
	resources := []fields{}
	for _, r := range f.resources {
		slices.SortStableFunc(r.objects, func(a, b object) int { return a.key.compare(b.key) })
		objects := []fields{}
		for _, o := range r.objects {
			objects = append(objects, o.fields.with("index_key", o.key.stored()))
		}
		var in json.RawMessage
		if len(r.address.module) > 0 {
			in = encode(r.address.module.String())
		}
		resources = append(resources, r.fields.with("module", in).with("name", encode(r.address.name)).with("instances", encode(objects)))
	}
	var out bytes.Buffer
	_ = json.Indent(&out, encode(f.top.with("serial", encode(f.serial+1)).with("resources", encode(resources))), "", "  ") // It was just encoded.
	return append(out.Bytes(), '\n')
}

func (f *File) resource(at address) *resource {
	at.key = key{}
	if i := slices.IndexFunc(f.resources, func(r *resource) bool { return r.address.compare(at) == 0 }); i >= 0 {
		return f.resources[i]
	}
	return nil
}

// has is false for a nil resource.
func (r *resource) has(k key) bool {
	return r != nil && slices.ContainsFunc(r.objects, func(o object) bool { return o.key == k })
}

// instances returns those that fit, in the engines' order.
func (f *File) instances(fits func(address) bool) []address {
	var found []address
	for _, r := range f.resources {
		for _, o := range r.objects {
			if at := r.address.with(o.key); fits(at) {
				found = append(found, at)
			}
		}
	}
	slices.SortFunc(found, address.compare)
	return slices.CompactFunc(found, func(a, b address) bool { return a.compare(b) == 0 })
}

func names(addresses []address) []string {
	all := make([]string, len(addresses))
	for i, a := range addresses {
		all[i] = a.String()
	}
	return all
}

// Absent is an address at which the state has nothing.
type Absent string

func (a Absent) Error() string { return "the state has nothing at " + string(a) }

// List returns the instances at each address in turn or, with none, all of them.
func (f *File) List(addresses ...string) ([]string, error) {
	if len(addresses) == 0 {
		return names(f.instances(func(address) bool { return true })), nil
	}
	listed := []string{}
	for _, word := range addresses {
		at, err := parseAddress(word)
		if err != nil {
			return nil, err
		}
		found := f.instances(at.selects)
		if len(found) == 0 && !slices.ContainsFunc(f.resources, func(r *resource) bool { return at.selects(r.address) }) {
			return nil, Absent(at.String())
		}
		listed = append(listed, names(found)...)
	}
	return listed, nil
}

// Instance is the current object of a resource's instance, fit to show.
type Instance struct {
	Address, Provider string
	Tainted           bool
	Values            []plan.Attribute
	// Hidden is true when every value is left out.
	Hidden bool
}

// SchemaMarks says in which objects a state is known to mark what their schemas call sensitive.
type SchemaMarks struct{ Resources, DataSources bool }

// Show is as plan.ShowStored, for the instance at an address.
func (f *File) Show(word string, known SchemaMarks, secrets plan.SecretPaths) (Instance, error) {
	at, err := parseAddress(word)
	if err != nil {
		return Instance{}, err
	}
	var all []plan.Stored
	var shown Instance
	index, origins := -1, secrets.Origins()
	for _, r := range f.resources {
		for _, o := range r.objects {
			if r.address.with(o.key).compare(at) == 0 && !o.deposed() {
				index, shown = len(all), Instance{Address: at.String(), Provider: r.provider(o), Tainted: o.fields.text("status") == "tainted"}
			}
			all = append(all, plan.Stored{
				Type: r.address.kind, Values: o.fields.get("attributes"), Marks: o.fields.get("sensitive_attributes"),
				Secrets:      origins(plan.BlockOf(r.address.String())),
				SchemaMarked: r.address.mode == managed && known.Resources || r.address.mode == data && known.DataSources,
			})
		}
	}
	if index >= 0 {
		shown.Values, shown.Hidden = plan.ShowStored(all, index, f.top.get("outputs"))
		return shown, nil
	}
	switch below := f.instances(at.selects); {
	case at.mode != "" && f.resource(at).has(at.key):
		return shown, fmt.Errorf("%s has only a deposed object, which the next apply destroys", at)
	case len(below) > 0:
		return shown, fmt.Errorf("%s is not one instance: name one, such as %s", at, below[0])
	}
	return shown, Absent(at.String())
}

// provider is the resource's or, with OpenTofu's for_each on a provider, the object's own.
func (r *resource) provider(o object) string {
	if own := o.fields.text("provider"); own != "" {
		return own
	}
	return r.fields.text("provider")
}
