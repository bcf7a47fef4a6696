package plan_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stepform/stepform/internal/plan"
)

func quote(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted)
}

// rows diffs one attribute, named v.
func rows(t *testing.T, before, after, marks string, secrets ...string) []plan.Attribute {
	t.Helper()
	if marks != "" {
		marks = ", " + marks
	}
	fields := fmt.Sprintf(`"actions": ["update"], "before": {"v": %s}, "after": {"v": %s}%s`, before, after, marks)
	return read(t, change(fields), secrets...).Resources[0].Attributes
}

func TestAttributes(t *testing.T) {
	const hidden = plan.Sensitive
	for name, c := range map[string]struct{ before, after, marks, secret, want string }{
		"nested":             {before: `[{"a": 1, "b": 2}]`, after: `[{"a": 1, "b": 3}]`, want: `v[0].b: 2 > 3`},
		"insertion":          {before: `["a", "c", "d"]`, after: `["a", "b", "c", "d"]`, want: `v[1]:  > "b"`},
		"removal":            {before: `["a", "b", "c"]`, after: `["b", "c"]`, want: `v[0]: "a" > `},
		"empty string":       {before: `null`, after: `""`, want: `v:  > ""`},
		"empty list":         {before: `null`, after: `[]`, want: `v:  > []`},
		"null in a list":     {before: `[]`, after: `[null]`, want: `v: [] > [null]`},
		"another type":       {before: `"1"`, after: `{"a": "<"}`, want: `v: "1" > {"a":"<"}`},
		"unknown":            {before: `1`, after: `null`, marks: `"after_unknown": {"v": true}`, want: `v: 1 > (known after apply)`},
		"unknown element":    {before: `[1]`, after: `[1, null]`, marks: `"after_unknown": {"v": [false, true]}`, want: `v[1]:  > (known after apply)`},
		"looks unknown":      {before: `null`, after: `"(known after apply)"`, want: `v:  > "(known after apply)"`},
		"JSON string":        {before: quote(`{"S": [{"E": "Deny"}]}`), after: quote(`{"S": [{"E": "Allow"}]}`), want: `v.S[0].E: "Deny" > "Allow"`},
		"JSON spacing":       {before: quote(`[1, 2]`), after: quote(`[1,2]`), want: `v: "[1, 2]" > "[1,2]"`},
		"several lines":      {before: `"a"`, after: `"a\nb"`, want: "v: \"a\" > <<EOT\na\nb\nEOT"},
		"forced by a parent": {before: `{"a": 1}`, after: `{"a": 2}`, marks: `"replace_paths": [["v"]]`, want: `v.a: 1 > 2!`},
		"forced by an index": {before: `[1, 1]`, after: `[2, 3]`, marks: `"replace_paths": [["v", 1]]`, want: `v[0]: 1 > 2; v[1]: 1 > 3!`},

		"marked before": {before: `"a"`, after: `"b"`, marks: `"before_sensitive": {"v": true}`, want: "v: " + hidden + " > " + hidden},
		"marked after":  {before: `{"a": 1}`, after: `{"b": 2}`, marks: `"after_sensitive": {"v": true}`, want: "v: " + hidden + " > " + hidden},
		"marked whole":  {before: `true`, after: `false`, marks: `"after_sensitive": true`, want: "v: " + hidden + " > " + hidden},
		"marked inside another type": {before: `true`, after: `{"a": false}`, marks: `"after_sensitive": {"v": {"a": true}}`,
			want: "v: " + hidden + " > " + hidden},
		"only the mark changes": {before: `"a"`, after: `"a"`, marks: `"after_sensitive": {"v": true}`, want: "v: " + hidden + " > " + hidden},
		"forced inside a secret": {before: `{"a": 1}`, after: `{"a": 2}`, marks: `"after_sensitive": {"v": true}, "replace_paths": [["v", "a"]]`,
			want: "v: " + hidden + " > " + hidden + "!"},
		"what a secret replaces": {before: `"x:old@y"`, after: `"x:abc@y"`, secret: "abc\n", want: "v: " + hidden + " > " + hidden},
		"secret key":             {before: `{}`, after: `{"abc": 1}`, secret: "abc", want: "v[" + hidden + "]:  > 1"},
		"secret key, new type":   {before: `1`, after: `{"abc": 1}`, secret: "abc", want: `v: 1 > {"` + hidden + `":1}`},
		"secret in JSON":         {before: `null`, after: quote(`{"a": "abc", "b": 1}`), secret: "abc", want: "v.a:  > " + hidden + "; v.b:  > 1"},
		"secret that is JSON":    {before: `null`, after: quote(`[{"a": "b"}]`), secret: `{"a": "b"}`, want: "v:  > " + hidden},
		"escaped secret":         {before: `null`, after: quote(`x="a\u003cb\nc"`), secret: "a<b\nc", want: "v:  > " + hidden},
		"blank secret":           {before: `null`, after: `"a b"`, secret: " ", want: `v:  > "a b"`},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			for _, a := range rows(t, c.before, c.after, c.marks, c.secret) {
				row := a.Path + ": " + a.Before + " > " + a.After
				if a.ForcesReplace {
					row += "!"
				}
				got = append(got, row)
				equal(t, a.Name(), "v")
			}
			equal(t, strings.Join(got, "; "), c.want)
		})
	}
}

func TestShortSensitiveValueHidesOnlyExactCopies(t *testing.T) {
	got := rows(t, `{"s": "prod", "name": "production-1"}`, `{"s": "prod", "name": "production-2"}`, `"after_sensitive": {"v": {"s": true}}`)
	equal(t, got, []plan.Attribute{{Path: "v.name", Before: `"production-1"`, After: `"production-2"`}})
}

func TestHugeValuesAreCutAroundTheirDifference(t *testing.T) {
	filler := strings.Repeat("€", 100_000)
	a := rows(t, quote(filler+"old"+filler), quote(filler+"new"+filler), "")[0]
	for word, side := range map[string]string{"old": a.Before, "new": a.After} {
		if len(side) > 9000 || !strings.Contains(side, word) || strings.Count(side, "bytes cut") != 2 || !utf8.ValidString(side) || strings.Contains(side, `\x`) {
			t.Errorf("%d bytes: %.400s", len(side), side)
		}
	}
}

func TestLongListsAreCutButKeepWhatForcesReplacement(t *testing.T) {
	got := rows(t, "[]", "["+strings.Repeat("1,", 999)+"1]", `"replace_paths": [["v", 900]]`)
	equal(t, got[500:], []plan.Attribute{{Path: "v[900]", After: "1", ForcesReplace: true}, {Path: "(cut)", After: "(499 more values)"}})
}
