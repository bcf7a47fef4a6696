package tfstate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"
)

// key is an instance's. Its kinds are in the order in which the engines list them.
type key struct {
	kind   int
	number int64
	text   string
}

const (
	noKey = iota
	numberKey
	textKey
)

func (k key) String() string {
	switch k.kind {
	case numberKey:
		return fmt.Sprintf("[%d]", k.number)
	case textKey:
		return "[" + string(hclwrite.TokensForValue(cty.StringVal(k.text)).Bytes()) + "]"
	}
	return ""
}

func (k key) compare(o key) int {
	return cmp.Or(cmp.Compare(k.kind, o.kind), cmp.Compare(k.number, o.number), cmp.Compare(k.text, o.text))
}

func readKey(raw json.RawMessage) (k key, err error) {
	switch {
	case raw == nil || string(raw) == "null":
	case raw[0] == '"':
		k.kind, err = textKey, json.Unmarshal(raw, &k.text)
	default:
		k.kind, err = numberKey, json.Unmarshal(raw, &k.number)
	}
	return k, err
}

// stored is nil for no key.
func (k key) stored() json.RawMessage {
	switch k.kind {
	case numberKey:
		return strconv.AppendInt(nil, k.number, 10)
	case textKey:
		return encode(k.text)
	}
	return nil
}

// step is a name with its key, as both a module and a resource have.
type step struct {
	name string
	key  key
}

// module is an instance of a module. The root's is empty.
type module []step

func (m module) String() string {
	parts := make([]string, len(m))
	for i, s := range m {
		parts[i] = "module." + s.name + s.key.String()
	}
	return strings.Join(parts, ".")
}

func (m module) compare(o module) int {
	return cmp.Or(cmp.Compare(len(m), len(o)), slices.CompareFunc(m, o, func(a, b step) int {
		return cmp.Or(cmp.Compare(a.name, b.name), a.key.compare(b.key))
	}))
}

// leads reports whether o is m or lies below it, key for key.
func (m module) leads(o module) bool { return len(m) <= len(o) && slices.Equal(m, o[:len(m)]) }

// selects is leads, where a missing key stands for every key. To the engines it
// does so in the last step, and in the others only for modules further down.
func (m module) selects(o module) bool {
	if len(m) > len(o) {
		return false
	}
	for i, s := range m {
		anyKey := s.key.kind == noKey && (i == len(m)-1 || len(o) > len(m))
		if s.name != o[i].name || s.key != o[i].key && !anyKey {
			return false
		}
	}
	return true
}

// The modes of a resource. Data sources sort first.
const (
	data    = "data"
	managed = "managed"
)

// address names a module, a resource or, with a key, one of its instances.
type address struct {
	module module
	// mode is empty for a module.
	mode, kind, name string
	key              key
}

func (a address) String() string {
	if a.mode == "" {
		return a.module.String()
	}
	own := a.kind + "." + a.name + a.key.String()
	if a.mode != managed {
		own = a.mode + "." + own
	}
	if len(a.module) == 0 {
		return own
	}
	return a.module.String() + "." + own
}

func (a address) compare(o address) int {
	return cmp.Or(a.module.compare(o.module), cmp.Compare(a.mode, o.mode), cmp.Compare(a.kind, o.kind), cmp.Compare(a.name, o.name), a.key.compare(o.key))
}

func (a address) with(k key) address {
	a.key = k
	return a
}

// block is how a dependency names a: without any key.
func (a address) block() address {
	a.module, a.key = slices.Clone(a.module), key{}
	for i := range a.module {
		a.module[i].key = key{}
	}
	return a
}

// selects reports whether a, as an argument of list or rm, takes in an instance.
func (a address) selects(instance address) bool {
	switch {
	case a.mode == "":
		return a.module.selects(instance.module)
	case a.key.kind == noKey:
		instance.key = key{}
	}
	return a.compare(instance) == 0
}

func parseAddress(text string) (address, error) {
	var a address
	steps, ok := parseSteps(text)
	for ; ok && len(steps) >= 2 && steps[0] == (step{name: "module"}); steps = steps[2:] {
		a.module = append(a.module, steps[1])
	}
	if ok && len(steps) == 0 {
		return a, nil
	}
	a.mode = managed
	if len(steps) > 0 && steps[0].name == data {
		ok, a.mode, steps = ok && steps[0].key.kind == noKey, data, steps[1:]
	}
	if !ok || len(steps) != 2 || steps[0].key.kind != noKey {
		return a, fmt.Errorf(`%q is not an address such as aws_instance.web, module.app[0] or 'aws_subnet.zone["a"]': a shell drops the quotes of a key unless the whole is quoted`, text)
	}
	a.kind, a.name, a.key = steps[0].name, steps[1].name, steps[1].key
	return a, nil
}

func parseSteps(text string) (steps []step, ok bool) {
	traversal, problems := hclsyntax.ParseTraversalAbs([]byte(text), "", hcl.InitialPos)
	if problems.HasErrors() {
		return nil, false
	}
	for _, part := range traversal {
		switch part := part.(type) {
		case hcl.TraverseRoot:
			steps = append(steps, step{name: part.Name})
		case hcl.TraverseAttr:
			steps = append(steps, step{name: part.Name})
		case hcl.TraverseIndex:
			last := &steps[len(steps)-1].key
			if last.kind != noKey {
				return nil, false
			} else if part.Key.Type() == cty.String {
				*last = key{kind: textKey, text: part.Key.AsString()}
			} else if number, accuracy := part.Key.AsBigFloat().Int64(); accuracy == big.Exact {
				*last = key{kind: numberKey, number: number}
			} else {
				return nil, false
			}
		}
	}
	return steps, true
}
