package plan

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	tfjson "github.com/hashicorp/terraform-json"
	"github.com/samber/lo"
)

// effect is what a plan does to one address, sensitive values included.
type effect struct {
	tfjson.Change
	movedFrom string
}

func (e effect) action() string { return strings.ReplaceAll(words(e.Actions), ", ", " and ") }

// Differences says how the changes of one JSON plan differ from those of an
// earlier one. It compares values, and names only addresses and attributes.
// Instance keys may be secret, so it gives only those that one of the plans' summaries shows.
func Differences(earlierJSON, laterJSON []byte, summaries ...Summary) ([]string, error) {
	earlier, err := effects(earlierJSON)
	if err != nil {
		return nil, err
	}
	later, err := effects(laterJSON)
	if err != nil {
		return nil, err
	}
	shown := map[string]bool{}
	for _, summary := range summaries {
		for _, r := range summary.Resources {
			shown[r.Address] = true
		}
	}
	var lines []string
	for _, address := range keysOfBoth(earlier, later) {
		was, before := earlier[address]
		is, now := later[address]
		if !shown[address] {
			address = instanceKey.ReplaceAllLiteralString(address, "["+Sensitive+"]")
		}
		switch wasAction, isAction := was.action(), is.action(); {
		case !before:
			lines = append(lines, fmt.Sprintf("%s: %s is new", address, isAction))
		case !now:
			lines = append(lines, fmt.Sprintf("%s: %s is no longer planned", address, wasAction))
		case wasAction != isAction:
			lines = append(lines, fmt.Sprintf("%s: %s, not %s", address, isAction, wasAction))
		case was.movedFrom != is.movedFrom || !reflect.DeepEqual(was.Importing, is.Importing):
			lines = append(lines, address+": it is moved or imported from elsewhere")
		case strings.HasPrefix(address, "output."):
			if len(unequal(was, is)) > 0 {
				lines = append(lines, address+": another value")
			}
		default:
			if names := unequal(was, is); len(names) > 0 {
				lines = append(lines, fmt.Sprintf("%s: other values for %s", address, strings.Join(names, ", ")))
			}
		}
	}
	return lines, nil
}

func effects(planJSON []byte) (map[string]effect, error) {
	var doc struct {
		Resources []tfjson.ResourceChange  `json:"resource_changes"`
		Outputs   map[string]tfjson.Change `json:"output_changes"`
	}
	if err := decode(planJSON, &doc); err != nil {
		return nil, fmt.Errorf("reading a plan: %w", err)
	}
	all := map[string]effect{}
	add := func(address string, e effect) {
		if !e.Actions.NoOp() || e.movedFrom != "" || e.Importing != nil {
			all[address] = e
		}
	}
	for _, r := range doc.Resources {
		add(strings.TrimSpace(r.Address+" "+r.DeposedKey), effect{changeOf(r), r.PreviousAddress})
	}
	for name, change := range doc.Outputs {
		add("output."+name, effect{Change: change})
	}
	return all, nil
}

// unequal names the top-level attributes in which two effects differ.
func unequal(a, b effect) []string {
	var names []string
	for _, pair := range [][2]any{{a.Before, b.Before}, {a.After, b.After}, {a.AfterUnknown, b.AfterUnknown}} {
		if reflect.DeepEqual(pair[0], pair[1]) {
			continue
		}
		left, _ := pair[0].(map[string]any)
		right, _ := pair[1].(map[string]any)
		if left == nil || right == nil {
			names = append(names, "the whole")
		}
		for _, name := range keysOfBoth(left, right) {
			if !reflect.DeepEqual(left[name], right[name]) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func sameJSON(a, b json.RawMessage) bool {
	if bytes.Equal(a, b) {
		return true
	}
	var left, right any
	_, _ = decode(a, &left), decode(b, &right) // What is absent equals null.
	return reflect.DeepEqual(left, right)
}

func keysOfBoth[V any](a, b map[string]V) []string {
	return slices.Sorted(maps.Keys(lo.Assign(a, b)))
}

// Overlaps reports whether a later plan may make any of this one's changes.
func (s Summary) Overlaps(later Summary) bool {
	own := s.changes()
	for address, next := range later.changes() {
		if change, ok := own[address]; ok && change.overlaps(next) {
			return true
		}
	}
	return len(own) == 0
}

// changes has the outputs as one more resource.
func (s Summary) changes() map[string]Resource {
	all := map[string]Resource{}
	for _, r := range s.Resources {
		if r.Action != "read" {
			all[r.Address] = r
		}
	}
	if len(s.Outputs) > 0 {
		all["output"] = Resource{Action: "update", Attributes: s.Outputs}
	}
	return all
}

// anyIndex matches the place of a member in its list, which another member's coming or going shifts.
var anyIndex = regexp.MustCompile(`\[\d+\]`)

// overlaps tells an update from a later one only by the values that it sets.
func (r Resource) overlaps(later Resource) bool {
	if r.Action != "update" {
		return later.Action != "update"
	}
	sets := map[string]map[string]bool{}
	for _, a := range r.Attributes {
		if a.Cut() {
			return true
		}
		if path := anyIndex.ReplaceAllString(a.Path, "[]"); !a.Unchanged && a.After != Unknown {
			if sets[path] == nil {
				sets[path] = map[string]bool{}
			}
			sets[path][a.After] = true
		}
	}
	return len(sets) == 0 || slices.ContainsFunc(later.Attributes, func(next Attribute) bool {
		values := sets[anyIndex.ReplaceAllString(next.Path, "[]")]
		return !next.Unchanged && (values[next.After] || values != nil && next.After == Unknown)
	})
}
