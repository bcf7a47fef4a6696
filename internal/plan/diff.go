package plan

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	tfjson "github.com/hashicorp/terraform-json"
)

// side is a value before or after a change, with the plan's marks for it.
type side struct {
	value, sensitive, unknown any
	// null is true for a key or a member that is there, and is null.
	null bool
	// block is true for an object that has a schema, whose null attributes are merely not set.
	block bool
	// member is true for one of a list's or a set's.
	member bool
}

func (s side) atKey(key string) side {
	value, has := asMap(s.value)[key]
	return side{value: value, sensitive: markAtKey(s.sensitive, key), unknown: markAtKey(s.unknown, key), null: has && value == nil && !s.block}
}

func (s side) atIndex(i int) side {
	list, _ := s.value.([]any)
	return side{value: list[i], sensitive: markAtIndex(s.sensitive, i), unknown: markAtIndex(s.unknown, i), null: list[i] == nil}
}

func (s side) absent() bool { return s.value == nil && !s.null && !marked(s.unknown) }

func same(before, after side) bool {
	return !marked(after.unknown) && before.null == after.null && reflect.DeepEqual(before.value, after.value)
}

// differ flattens a change into one row for each value that changes.
type differ struct {
	*reader
	rows []Attribute
	// changes counts the rows that are not context.
	changes int
	// blocks is true where the objects in a list have a provider's schema.
	blocks bool
}

// diff compares a value that no schema shapes or, with no path, the attributes of such an object.
func (r *reader) diff(path string, c tfjson.Change) []Attribute {
	return (&differ{reader: r}).diff(path, c)
}

// diffResource compares the attributes of a resource of that type.
func (r *reader) diffResource(kind string, c tfjson.Change) []Attribute {
	return (&differ{reader: r, blocks: kind != "terraform_data"}).diff("", c)
}

func (d *differ) diff(path string, c tfjson.Change) []Attribute {
	before := side{value: c.Before, sensitive: c.BeforeSensitive, block: path == ""}
	after := side{value: c.After, sensitive: c.AfterSensitive, unknown: c.AfterUnknown, block: path == ""}
	d.walk(path, before, after)
	if len(d.rows) == 0 && c.Actions.Update() {
		d.remarked(path, before, after)
	}
	for _, path := range c.ReplacePaths {
		steps, _ := path.([]any)
		// An insertion shifts a list, so the index that the engine blames may have no row.
		for len(steps) > 0 && !d.blame(d.pathOf(steps)) {
			steps = steps[:len(steps)-1]
		}
	}
	return d.rows
}

// blame marks the changes at a path as forcing replacement, and reports whether it has any.
func (d *differ) blame(path string) (found bool) {
	for i, row := range d.rows {
		if !row.Unchanged && (within(row.Path, path) || within(path, row.Path)) {
			d.rows[i].ForcesReplace, found = true, true
		}
	}
	return found
}

// remarked explains an update in which only sensitivity changes.
func (d *differ) remarked(path string, before, after side) {
	if path == "" {
		for _, key := range keysOf(before, after) {
			d.remarked(d.join("", key), before.atKey(key), after.atKey(key))
		}
	} else if marked(before.sensitive) != marked(after.sensitive) {
		d.hide(path, before, after)
	}
}

func (d *differ) walk(path string, before, after side) {
	if same(before, after) {
		return
	}
	if path != "" && (before.sensitive == true || after.sensitive == true) {
		d.hide(path, before, after)
		return
	}
	rows, changes := len(d.rows), d.changes
	switch {
	case both[map[string]any](before, after):
		for _, key := range keysOf(before, after) {
			if from, to := before.atKey(key), after.atKey(key); !same(from, to) {
				d.walk(d.join(path, key), from, to)
			} else if before.member {
				d.context(d.join(path, key), from, to)
			}
		}
	case both[[]any](before, after):
		d.list(path, before, after)
	case both[string](before, after):
		d.embeddedJSON(path, before, after)
	case path != "" && (!scalar(before.value) || !scalar(after.value)):
		d.retyped(path, before, after)
	}
	if path != "" && d.changes == changes {
		d.rows = d.rows[:rows]
		d.leaf(path, before, after)
	}
}

// both reports whether the sides that have a value have one of type T.
func both[T any](before, after side) bool {
	_, b := before.value.(T)
	_, a := after.value.(T)
	return (b || a) && (b || before.value == nil) && (a || after.value == nil)
}

// keysOf includes unknown attributes, which the value itself omits.
func keysOf(before, after side) []string {
	var keys []string
	for _, value := range []any{before.value, after.value, after.unknown} {
		if m, ok := value.(map[string]any); ok {
			keys = slices.AppendSeq(keys, maps.Keys(m))
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// embeddedJSON compares strings that hold JSON, such as policies, by their parts.
func (d *differ) embeddedJSON(path string, before, after side) {
	if marked(after.unknown) || marked(before.sensitive) || marked(after.sensitive) {
		return
	}
	var parsed [2]side
	for i, value := range []any{before.value, after.value} {
		text, ok := value.(string)
		if !ok {
			continue
		}
		trimmed := strings.TrimSpace(text)
		if !strings.HasPrefix(trimmed, "{") && !strings.HasPrefix(trimmed, "[") {
			return
		}
		// Decoding would drop a repeated key, and with it a change.
		if d.secrets.acrossJSON(text) || !jsontext.Value(text).IsValid() || decode([]byte(text), &parsed[i].value) != nil {
			return
		}
	}
	blocks := d.blocks
	d.blocks = false
	d.walk(path, parsed[0], parsed[1])
	d.blocks = blocks
}

// retyped shows a value that takes another shape as one that goes and one that comes.
func (d *differ) retyped(path string, before, after side) {
	wasSecret, isSecret := d.secret(before), d.secret(after)
	if isSecret && !wasSecret {
		before.sensitive = true
	} else if wasSecret && !isSecret {
		after.sensitive = true
	}
	d.walk(path, before, side{})
	d.walk(path, side{}, after)
}

func (d *differ) secret(s side) bool { return marked(s.sensitive) || d.secrets.inValue(s.value) }

// leaf hides both sides when either is secret: what a secret replaces is likely the old secret.
func (d *differ) leaf(path string, before, after side) {
	// An object is shown whole only where its attributes differ in their nulls alone.
	keyed := slices.ContainsFunc(keysOf(before, after), d.secrets.inText)
	if d.hideValues || keyed || d.secret(before) || d.secret(after) {
		d.hide(path, before, after)
		return
	}
	show := func(s side) string {
		if s.value == nil && !s.null {
			return ""
		}
		return render(s.value)
	}
	from, to := show(before), show(after)
	if marked(after.unknown) {
		to = Unknown
	}
	d.add(Attribute{Path: path, Before: from, After: to})
}

func (d *differ) hide(path string, before, after side) {
	row := Attribute{Path: path}
	if !before.absent() {
		row.Before = Sensitive
	}
	if d.Hidden != "" && after.unknown == true {
		row.After = Unknown
	} else if !after.absent() {
		row.After = Sensitive
	}
	d.add(row)
}

func (d *differ) add(row Attribute) {
	d.rows = append(d.rows, row)
	d.changes++
}

func within(path, parent string) bool {
	rest, ok := strings.CutPrefix(path, parent)
	return ok && (rest == "" || rest[0] == '.' || rest[0] == '[')
}

var identifier = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_-]*$`)

func (d *differ) join(path, key string) string {
	switch {
	case path == "":
		return key
	case d.hideValues || d.secrets.inText(key):
		return path + "[" + Sensitive + "]"
	case identifier.MatchString(key):
		return path + "." + key
	}
	return path + "[" + strconv.Quote(key) + "]"
}

func (d *differ) pathOf(steps any) string {
	list, _ := steps.([]any)
	path := ""
	for _, step := range list {
		if key, ok := step.(string); ok {
			path = d.join(path, key)
		} else {
			path += fmt.Sprintf("[%v]", step)
		}
	}
	return path
}

// render writes a value whole. A string is quoted or enclosed, and the rest is JSON.
func render(value any) string {
	text, ok := value.(string)
	switch {
	case !ok:
		return compact(value)
	case strings.Contains(strings.TrimSuffix(text, "\n"), "\n"):
		return TextOpen + text + TextClose
	}
	return strconv.Quote(text)
}

func compact(value any) string {
	var text strings.Builder
	enc := json.NewEncoder(&text)
	enc.SetEscapeHTML(false)
	_ = enc.Encode(value) // It was decoded from JSON.
	return strings.TrimSpace(text.String())
}
