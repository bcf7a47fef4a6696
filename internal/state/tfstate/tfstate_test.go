package tfstate_test

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/state/tfstate"
)

func read(t *testing.T, raw []byte) *tfstate.File {
	t.Helper()
	file, err := tfstate.Read(raw)
	if err != nil {
		t.Fatal(err)
	}
	return file
}

const encrypted = `{"serial": 1, "lineage": "L", "meta": {"resources": "AA=="}, "encrypted_data": "AA==", "encryption_version": "v0"}`

func TestWhatCannotBeRead(t *testing.T) {
	if _, err := tfstate.Read([]byte(encrypted)); !errors.Is(err, plan.ErrEncrypted) {
		t.Errorf("an encrypted state: %v", err)
	}
	for want, raw := range map[string][]byte{
		"format 3":     []byte(`{"version": 3, "serial": 1, "lineage": "L", "modules": []}`),
		"is no module": state(resource("app", "x", "")),
		"index_key":    state(resource("", "x", `"index_key": 1.5`)),
		"no mode":      state(`{"instances": []}`),
	} {
		if _, err := tfstate.Read(raw); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	for raw, want := range map[string]bool{encrypted: true, encrypted[:85]: true, string(varied): false, "": false, "[1]": false, "purged": false} {
		if tfstate.Encrypted(strings.NewReader(raw)) != want {
			t.Errorf("Encrypted(%.40q) is %t", raw, !want)
		}
	}
}

func TestAnEditKeepsWhatItDoesNotKnow(t *testing.T) {
	file := read(t, bytes.Replace(state(resource("", "a", `"later": {"z": 1.0, "a": 2}`)), []byte(`"outputs"`), []byte(`"newer": true, "outputs"`), 1))
	if _, err := file.Move("terraform_data.a", "terraform_data.b[0]"); err != nil {
		t.Fatal(err)
	}
	got := strings.Join(strings.Fields(string(file.Next())), "")
	for _, want := range []string{`"lineage":"L","newer":true,"outputs"`, `"later":{"z":1.0,"a":2}`} {
		if !strings.Contains(got, want) {
			t.Errorf("%s lacks %s", got, want)
		}
	}
}

func TestAnInstanceOfAProviderStaysWithItsLike(t *testing.T) {
	keyed := func(name, provider string) string {
		return strings.Replace(resource("", name, fmt.Sprintf(`"index_key": "a", "provider": %q`, provider)), builtin+", ", "", 1)
	}
	raw := state(keyed("a", `provider["p"].by["a"]`), keyed("b", `provider["p"].by["b"]`), keyed("c", `provider["p"].other["a"]`), resource("", "plain", `"index_key": "a"`))
	for to, allowed := range map[string]bool{"b": true, "new": true, "c": false, "plain": false} {
		if _, err := read(t, raw).Move(`terraform_data.a["a"]`, "terraform_data."+to+`["z"]`); (err == nil) != allowed {
			t.Errorf("to %s: %v", to, err)
		}
	}
}

func stored(mode, kind, attributes, marks string) string {
	return fmt.Sprintf(`{"mode": %q, "type": %q, "name": "x", "instances": [{"attributes": %s, "sensitive_attributes": [%s]}]}`, mode, kind, attributes, marks)
}

func TestShowHidesWhatIsMarkedOrMayBeSecret(t *testing.T) {
	path := func(name string, keys ...string) string {
		steps := fmt.Sprintf(`[{"type": "get_attr", "value": %q}`, name)
		for _, key := range keys {
			kind := "number"
			if key[0] == '"' {
				kind = "string"
			}
			steps += fmt.Sprintf(`, {"type": "index", "value": {"value": %s, "type": %q}}`, key, kind)
		}
		return steps + "]"
	}
	const typed = `{"value": {"type": true, "open": "yes"}, "type": ["object", {"type": "bool", "open": "string"}]}`
	raw := bytes.Replace(state(
		stored("managed", "db", `{"password": "hunter22", "port": 5432, "unset": null, "users": [{"key": "k1", "name": "ana"}], "set": ["s1", "s2"], "block": [{"any": `+strings.Replace(typed, "yes", "no", 1)+`}]}`,
			strings.Join([]string{path("password"), path("unset"), path("users", "0", `"key"`), path("set", `"s1"`), path("block", "0", `"any"`, `"type"`)}, ",")),
		stored("managed", "copy", `{"url": "pg://hunter22@db", "output": "from-output", "upstream": "from-upstream", "tags": {"hunter22": "x"}}`, ""),
		stored("managed", "terraform_data", `{"input": `+typed+`, "output": `+typed+`}`, path("input", `"type"`)),
		stored("data", "terraform_remote_state", `{"backend": "s3", "outputs": {"value": {"o": "from-upstream"}, "type": ["object", {"o": "string"}]}}`, ""),
		stored("data", "secret", `{"value": "unmarked", "unset": null}`, ""),
	), []byte(`"outputs": {`), []byte(`"outputs": {"s": {"value": "from-output", "sensitive": true}, `), 1)

	resources := tfstate.SchemaMarks{Resources: true}
	for _, c := range []struct {
		address string
		known   tfstate.SchemaMarks
		want    string
	}{
		{"db.x", resources, `block[0].any=* password=* port=5432 set=* users[0].key=* users[0].name="ana"`},
		{"copy.x", resources, `output=* tags[*]="x" upstream=* url=*`},
		{"terraform_data.x", tfstate.SchemaMarks{}, `input.open="yes" input.type=* output.open="yes" output.type=*`},
		{"data.terraform_remote_state.x", tfstate.SchemaMarks{}, `backend="s3" outputs.o=*`},
		{"copy.x", tfstate.SchemaMarks{}, `output=(value) tags=(value) upstream=(value) url=(value)`},
		{"data.secret.x", resources, `value=(value)`},
		{"data.secret.x", tfstate.SchemaMarks{DataSources: true}, `value="unmarked"`},
	} {
		shown, err := read(t, raw).Show(c.address, c.known, nil)
		var rows []string
		for _, row := range shown.Values {
			rows = append(rows, row.Path+"="+row.After)
		}
		if got := strings.ReplaceAll(strings.Join(rows, " "), plan.Sensitive, "*"); err != nil || got != c.want || shown.Hidden != strings.Contains(got, plan.Withheld) {
			t.Errorf("%s with %+v is %s, hidden %t, %v\nwant %s", c.address, c.known, got, shown.Hidden, err, c.want)
		}
	}
}

// objects reads words such as name:id:value. An empty id is none.
func objects(t *testing.T, words string) tfstate.Objects {
	var resources []string
	for word := range strings.FieldsSeq(words) {
		part := strings.Split(word+":", ":")
		attributes := strings.Replace(fmt.Sprintf(`{"id": %q, "value": %q}`, part[1], part[2]), `"id": "", `, "", 1)
		resources = append(resources, strings.Replace(stored("managed", "t", attributes, ""), `"x"`, `"`+part[0]+`"`, 1))
	}
	return read(t, state(resources...)).Objects()
}

func TestWhatAFileUndoes(t *testing.T) {
	for _, c := range []struct{ name, base, current, file, dropped, restored string }{
		{"a fresh copy, edited at will", "a:1 b:2 c:3", "a:1 b:2 c:3", "z:1 b:2:edited d:4", "", ""},
		{"an addition", "a:1", "a:1 b:2", "z:1", "t.b", ""},
		{"an addition that was merged, under another name", "a:1", "a:1 b:2", "c:2", "", ""},
		{"another object at its address", "a:1", "a:1 b:2", "a:1 b:3", "t.b", ""},
		{"an addition with a shared id", "a:none:x", "a:none:x b:none:y", "a:none:x", "t.b", ""},
		{"an addition with the same values", "a:1", "b:1 a:1", "a:1", "t.b", ""},
		{"an addition without an id", "a::x", "a::x b::y", "a::x", "t.b", ""},
		{"a replacement", "a:1", "a:2", "a:1", "", "t.a"},
		{"a replacement, with the old one edited", "a:1", "a:2", "a:1:edited", "", "t.a"},
		{"a replacement under one id", "a:none:x", "a:none:y", "a:none:x", "", "t.a"},
		{"a destroy", "a:1 b:2", "a:1", "a:1 c:2", "", "t.b"},
		{"a destroy that the file agrees with", "a:1 b:2", "a:1", "a:1", "", ""},
		{"an update that was updated again", "a:1:x", "a:1:y", "a:1:z", "", ""},
	} {
		dropped, restored := tfstate.Undoes(objects(t, c.file), objects(t, c.base), objects(t, c.current))
		if !slices.Equal(dropped, strings.Fields(c.dropped)) || !slices.Equal(restored, strings.Fields(c.restored)) {
			t.Errorf("%s: it drops %q and restores %q", c.name, dropped, restored)
		}
	}
}

func FuzzAnEditedStateCanBeRead(f *testing.F) {
	f.Add(varied, "module.app", `module.b["k"]`)
	f.Add(varied, "terraform_data.replaced", "terraform_data.counted[1]")
	f.Fuzz(func(t *testing.T, raw []byte, from, to string) {
		file, err := tfstate.Read(raw)
		if err != nil {
			return
		}
		had := file.Objects()
		_, _ = file.Show(from, tfstate.SchemaMarks{Resources: true}, nil)
		_, _ = file.Move(from, to)
		if has := read(t, file.Next()).Objects(); len(has) != len(had) || len(had.Without(has)) > 0 {
			t.Errorf("%d objects became %d, or others", len(had), len(has))
		}
	})
}
