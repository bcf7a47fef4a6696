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

	tfjson "github.com/hashicorp/terraform-json"
	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/text"
)

// maxAttributes bounds the rows of one resource or output.
const maxAttributes = 500

// side is a value before or after a change, with the plan's marks for it.
type side struct{ value, sensitive, unknown any }

func (s side) atKey(key string) side {
	m, _ := s.value.(map[string]any)
	return side{m[key], markAtKey(s.sensitive, key), markAtKey(s.unknown, key)}
}

func (s side) atIndex(i int) side {
	child := side{sensitive: markAtIndex(s.sensitive, i), unknown: markAtIndex(s.unknown, i)}
	if list, _ := s.value.([]any); i < len(list) {
		child.value = list[i]
	}
	return child
}

func (s side) absent() bool { return s.value == nil && !marked(s.unknown) }

func same(before, after side) bool {
	return !marked(after.unknown) && reflect.DeepEqual(before.value, after.value)
}

// differ flattens a change into one row for each value that changes.
type differ struct {
	*reader
	rows []Attribute
	// forcing holds the paths that force replacement.
	forcing []string
	cut     int
}

func (r *reader) diff(path string, c tfjson.Change) []Attribute {
	d := differ{reader: r}
	for _, steps := range c.ReplacePaths {
		d.forcing = append(d.forcing, d.pathOf(steps))
	}
	before, after := side{c.Before, c.BeforeSensitive, nil}, side{c.After, c.AfterSensitive, c.AfterUnknown}
	d.walk(path, before, after)
	if len(d.rows) == 0 && c.Actions.Update() {
		d.remarked(path, before, after)
	}
	if d.cut > 0 {
		d.rows = append(d.rows, Attribute{Path: "(cut)", After: fmt.Sprintf("(%d more values)", d.cut)})
	}
	return d.rows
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
	seen := len(d.rows) + d.cut
	switch {
	case both[map[string]any](before, after):
		for _, key := range keysOf(before, after) {
			d.walk(d.join(path, key), before.atKey(key), after.atKey(key))
		}
	case both[[]any](before, after):
		d.list(path, before, after)
	case both[string](before, after):
		d.embeddedJSON(path, before, after)
	}
	if path != "" && len(d.rows)+d.cut == seen {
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

// list sets a common tail aside, so that one insertion does not shift the rest.
func (d *differ) list(path string, before, after side) {
	b, _ := before.value.([]any)
	a, _ := after.value.([]any)
	nb, na := len(b), len(a)
	for nb > 0 && na > 0 && same(before.atIndex(nb-1), after.atIndex(na-1)) {
		nb--
		na--
	}
	for i := range max(nb, na) {
		from, to := before.atIndex(i), after.atIndex(i)
		if i >= nb {
			from.value = nil
		}
		if i >= na {
			to.value, to.unknown = nil, after.unknown == true
		}
		d.walk(path+"["+strconv.Itoa(i)+"]", from, to)
	}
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
		if d.secrets.acrossJSON(text) || decode([]byte(text), &parsed[i].value) != nil {
			return
		}
	}
	d.walk(path, parsed[0], parsed[1])
}

// leaf hides both sides when either is secret: what a secret replaces is likely the old secret.
func (d *differ) leaf(path string, before, after side) {
	if d.hideValues || marked(before.sensitive) || marked(after.sensitive) ||
		d.secrets.inValue(before.value) || d.secrets.inValue(after.value) {
		d.hide(path, before, after)
		return
	}
	from, to := render(d.maskKeys(before.value), d.maskKeys(after.value))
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
	row.ForcesReplace = slices.ContainsFunc(d.forcing, func(path string) bool {
		return within(row.Path, path) || within(path, row.Path)
	})
	// The reason for a replacement is worth a longer list.
	if len(d.rows) >= maxAttributes && (!row.ForcesReplace || len(d.rows) >= 2*maxAttributes) {
		d.cut++
		return
	}
	d.rows = append(d.rows, row)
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
	case len(key) <= maxKey && identifier.MatchString(key):
		return path + "." + key
	}
	return path + "[" + strconv.Quote(cut(key, maxKey)) + "]"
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

// maskKeys prepares a collection that is shown whole.
func (d *differ) maskKeys(value any) any {
	switch v := value.(type) {
	case map[string]any:
		masked := make(map[string]any, len(v))
		for _, key := range slices.Sorted(maps.Keys(v)) {
			item := d.maskKeys(v[key])
			if d.secrets.inText(key) {
				key = Sensitive
			}
			masked[key] = item
		}
		return masked
	case []any:
		return lo.Map(v, func(item any, _ int) any { return d.maskKeys(item) })
	}
	return value
}

// Limits in bytes, past which text is visibly cut.
const (
	maxValue = 8 << 10
	maxKey   = 256
	// lead is how much is kept ahead of the first difference between two huge values.
	lead = 256
)

// render writes both sides of a value. Huge ones are cut around their first
// difference, so that they do not come out looking equal.
func render(before, after any) (from, to string) {
	from, to = plain(before), plain(after)
	skip := 0
	if max(len(from), len(to)) > maxValue {
		for skip < min(len(from), len(to)) && from[skip] == to[skip] {
			skip++
		}
		skip = text.RuneStart(from, max(0, skip-lead))
	}
	return enclose(before, from, skip), enclose(after, to, skip)
}

func plain(value any) string {
	switch v := value.(type) {
	case nil:
		return ""
	case string:
		return v
	}
	var text strings.Builder
	enc := json.NewEncoder(&text)
	enc.SetEscapeHTML(false)
	_ = enc.Encode(value) // It was decoded from JSON.
	return strings.TrimSpace(text.String())
}

func enclose(value any, text string, skip int) string {
	text = cut(text[skip:], maxValue)
	if skip > 0 {
		text = fmt.Sprintf("(%d bytes cut) ...%s", skip, text)
	}
	if _, ok := value.(string); !ok {
		return text
	}
	if strings.Contains(strings.TrimSuffix(text, "\n"), "\n") {
		return TextOpen + text + TextClose
	}
	return strconv.Quote(text)
}

func cut(value string, limit int) string {
	if len(value) <= limit {
		return value
	}
	limit = text.RuneStart(value, limit)
	return fmt.Sprintf("%s... (%d bytes cut)", value[:limit], len(value)-limit)
}
