package plan_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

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
		"nested":                     {before: `[{"a": 1, "b": 2}]`, after: `[{"a": 1, "b": 3}]`, want: `v[0].a: 1 stays; v[0].b: 2 > 3`},
		"insertion":                  {before: `["a", "c", "d"]`, after: `["a", "b", "c", "d"]`, want: `v[1]:  > "b"`},
		"removal":                    {before: `["a", "b", "c"]`, after: `["b", "c"]`, want: `v[0]: "a" > `},
		"empty string":               {before: `null`, after: `""`, want: `v:  > ""`},
		"empty list":                 {before: `null`, after: `[]`, want: `v:  > []`},
		"null in a list":             {before: `[]`, after: `[null]`, want: `v[0]:  > null`},
		"another type":               {before: `"1"`, after: `{"a": "<"}`, want: `v: "1" > ; v.a:  > "<"`},
		"another type, partly known": {before: `1`, after: `{"a": 2}`, marks: `"after_unknown": {"v": {"b": true}}`, want: `v: 1 > ; v.a:  > 2; v.b:  > (known after apply)`},
		"a set":                      {before: `["b", "c", "d"]`, after: `["a", "b", "d", "e"]`, want: `v[0]:  > "a"; v[1]: "c" > ; v[3]:  > "e"`},
		"a set's member for another": {before: `[22, 80]`, after: `[22, 443]`, want: `v[1]: 80 > ; v[1]:  > 443`},
		"a list's item for another":  {before: `["z", "a"]`, after: `["z", "b"]`, want: `v[1]: "a" > "b"`},
		"a list's order":             {before: `["a", "b", "c"]`, after: `["c", "a", "b"]`, want: `v[0]:  > "c"; v[2]: "c" > `},
		"a rule for another": {before: `[{"port": 443, "from": ["0.0.0.0/0"], "note": ""}]`, after: `[{"port": 22, "from": ["0.0.0.0/0"], "note": ""}]`,
			want: `v[0].from: ["0.0.0.0/0"] stays; v[0].port: 443 > 22`},
		"an edit beside an insertion": {before: `[{"id": "b", "n": 1}]`, after: `[{"id": "a", "n": 3}, {"id": "b", "n": 2}]`,
			want: `v[0].id:  > "a"; v[0].n:  > 3; v[1].id: "b" stays; v[1].n: 1 > 2`},
		"a new null key":            {before: `{"a": 1}`, after: `{"a": 2, "b": null}`, want: `v.a: 1 > 2; v.b:  > null`},
		"a null key that goes":      {before: `{"a": 1, "b": null}`, after: `{"a": null}`, want: `v.a: 1 > null; v.b: null > `},
		"what a block does not set": {before: `[]`, after: `[{"a": 1, "b": null}]`, want: `v[0].a:  > 1`},
		"a null in JSON":            {before: quote(`[]`), after: quote(`[{"a": 1, "b": null}]`), want: `v[0].a:  > 1; v[0].b:  > null`},
		"a repeated key in JSON":    {before: quote(`{"a":1}`), after: quote(`{"a":3,"a":2}`), want: `v: "{\"a\":1}" > "{\"a\":3,\"a\":2}"`},
		"forced by a shifted index": {before: `["b"]`, after: `["a", "b"]`, marks: `"replace_paths": [["v", 1]]`, want: `v[0]:  > "a"!`},
		"unknown":                   {before: `1`, after: `null`, marks: `"after_unknown": {"v": true}`, want: `v: 1 > (known after apply)`},
		"unknown element":           {before: `[1]`, after: `[1, null]`, marks: `"after_unknown": {"v": [false, true]}`, want: `v[1]:  > (known after apply)`},
		"looks unknown":             {before: `null`, after: `"(known after apply)"`, want: `v:  > "(known after apply)"`},
		"JSON string":               {before: quote(`{"S": [{"E": "Deny"}]}`), after: quote(`{"S": [{"E": "Allow"}]}`), want: `v.S[0].E: "Deny" > "Allow"`},
		"JSON spacing":              {before: quote(`[1, 2]`), after: quote(`[1,2]`), want: `v: "[1, 2]" > "[1,2]"`},
		"several lines":             {before: `"a"`, after: `"a\nb"`, want: "v: \"a\" > <<EOT\na\nb\nEOT"},
		"forced by a parent":        {before: `{"a": 1}`, after: `{"a": 2}`, marks: `"replace_paths": [["v"]]`, want: `v.a: 1 > 2!`},
		"forced by an index":        {before: `[1, 1]`, after: `[2, 3]`, marks: `"replace_paths": [["v", 1]]`, want: `v[0]: 1 > 2; v[1]: 1 > 3!`},

		"marked before": {before: `"a"`, after: `"b"`, marks: `"before_sensitive": {"v": true}`, want: "v: " + hidden + " > " + hidden},
		"marked after":  {before: `{"a": 1}`, after: `{"b": 2}`, marks: `"after_sensitive": {"v": true}`, want: "v: " + hidden + " > " + hidden},
		"marked whole":  {before: `true`, after: `false`, marks: `"after_sensitive": true`, want: "v: " + hidden + " > " + hidden},
		"marked inside another type": {before: `true`, after: `{"a": false}`, marks: `"after_sensitive": {"v": {"a": true}}`,
			want: "v: " + hidden + " > ; v.a:  > " + hidden},
		"what a secret member replaces": {before: `["a", "old"]`, after: `["a", "pw"]`, marks: `"after_sensitive": {"v": [false, true]}`, want: "v[1]: " + hidden + " > " + hidden},
		"a secret that stays": {before: `[{"a": 1, "m": "x", "s": "abc"}]`, after: `[{"a": 2, "m": "x", "s": "abc"}]`, secret: "abc",
			marks: `"before_sensitive": {"v": [{"m": true}]}`, want: "v[0].a: 1 > 2"},
		"a secret key of a null": {before: `[{}]`, after: `[{"abc": null}]`, secret: "abc", want: "v[0]: " + hidden + " > " + hidden},
		"only the mark changes":  {before: `"a"`, after: `"a"`, marks: `"after_sensitive": {"v": true}`, want: "v: " + hidden + " > " + hidden},
		"forced inside a secret": {before: `{"a": 1}`, after: `{"a": 2}`, marks: `"after_sensitive": {"v": true}, "replace_paths": [["v", "a"]]`,
			want: "v: " + hidden + " > " + hidden + "!"},
		"what a secret replaces": {before: `"x:old@y"`, after: `"x:abc@y"`, secret: "abc\n", want: "v: " + hidden + " > " + hidden},
		"secret key":             {before: `{}`, after: `{"abc": 1}`, secret: "abc", want: "v[" + hidden + "]:  > 1"},
		"secret key, new type":   {before: `1`, after: `{"abc": 1}`, secret: "abc", want: "v: 1 > ; v[" + hidden + "]:  > 1"},
		"secret in JSON":         {before: `null`, after: quote(`{"a": "abc", "b": 1}`), secret: "abc", want: "v.a:  > " + hidden + "; v.b:  > 1"},
		"secret that is JSON":    {before: `null`, after: quote(`[{"a": "b"}]`), secret: `{"a": "b"}`, want: "v:  > " + hidden},
		"escaped secret":         {before: `null`, after: quote(`x="a\u003cb\nc"`), secret: "a<b\nc", want: "v:  > " + hidden},
		"blank secret":           {before: `null`, after: `"a b"`, secret: " ", want: `v:  > "a b"`},
	} {
		t.Run(name, func(t *testing.T) {
			var got []string
			for _, a := range rows(t, c.before, c.after, c.marks, c.secret) {
				row := a.Path + ": " + a.Before + " > " + a.After
				if a.Unchanged {
					row = a.Path + ": " + a.After + " stays"
				}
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

func TestNothingIsCut(t *testing.T) {
	filler := strings.Repeat("é", 10_000)
	key, before, after := quote(filler), quote(filler+"old"+filler), quote(filler+"new"+filler)
	if got := rows(t, "{"+key+":"+before+"}", "{"+key+":"+after+"}", ""); len(got) != 1 || got[0] != (plan.Attribute{Path: "v[" + key + "]", Before: before, After: after}) {
		t.Errorf("%.200v", got)
	}
	got := rows(t, "[]", "["+strings.Repeat("1,", 1999)+"1]", `"replace_paths": [["v", 1999]]`)
	equal(t, got[1998:], []plan.Attribute{{Path: "v[1998]", After: "1"}, {Path: "v[1999]", After: "1", ForcesReplace: true}})
}

func TestAReplacementSaysWhenTheNewObjectComesFirst(t *testing.T) {
	equal(t, read(t, change(`"actions": ["create", "delete"]`)).Resources[0].Reason, "the new object is created first")
	equal(t, read(t, change(`"actions": ["delete", "create"]`)).Resources[0].Reason, "")
}
