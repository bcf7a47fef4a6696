package plan_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/plan"
)

// document makes the plans that no offline provider can, in the documented format.
func document(fields string) []byte {
	return []byte(`{"format_version": "1.2", ` + fields + `}`)
}

func change(fields string) []byte {
	return document(`"resource_changes": [{"address": "x.a", "mode": "managed", "change": {` + fields + `}}]`)
}

func TestUnusualPlansGoToAPerson(t *testing.T) {
	for _, c := range []struct {
		json    []byte
		unusual string
		actions []string
	}{
		{change(`"actions": ["teleport"]`), `unknown action "teleport"`, []string{"teleport x.a"}},
		{change(`"actions": ["update", "delete"]`), `unknown action "update, delete"`, []string{"update, delete x.a"}},
		{change(`"actions": ["replace"]`), `unknown action "replace"`, []string{"replace x.a"}},
		{document(`"resource_changes": [{"address": "x.a"}]`), `unknown action "unstated"`, []string{"unstated x.a"}},
		{document(`"output_changes": {"o": {"actions": ["teleport"]}}`), `unknown action "teleport" on an output`, nil},
		{document(`"action_invocations": [{"address": "action.x.a"}, {"address": "action.x.b"}]`),
			"the plan invokes actions", []string{"invoke action.x.a", "invoke action.x.b"}},
		{document(`"deferred_changes": [{"reason": "provider_config_unknown", "resource_change": {"address": "x.a", "change": {"actions": ["create"]}}}]`),
			"some changes are deferred to a later plan", []string{"deferred create x.a"}},
		{document(`"complete": false`), "the plan is incomplete", nil},
		{document(`"applyable": true`), "the engine has something to apply that its JSON plan does not list", nil},
		{[]byte(`{"resource_changes": {"new": "shape"}, "format_version": "2.0"}`), `unknown plan format "2.0": read the engine's log`, nil},
	} {
		s := read(t, c.json)
		equal(t, s.Unusual, []string{c.unusual})
		equal(t, s.Changes, true)
		equal(t, actions(s.Resources), c.actions)
	}
}

func TestNewFormatShowsNoValues(t *testing.T) {
	s := read(t, []byte(strings.Replace(string(change(`"actions": ["create"], "after": {"a": "hunter2"}`)), "1.2", "2.0", 1)))
	equal(t, s.Counts, plan.Counts{Add: 1})
	lacks(t, s, "hunter2")
}

func TestCombinedActions(t *testing.T) {
	equal(t, read(t, change(`"actions": ["forget", "create"]`)).Counts, plan.Counts{Add: 1, Forget: 1})
	s := read(t, document(`"resource_changes": [
		{"address": "x.a", "previous_address": "x.b", "change": {"actions": ["delete", "create"]}},
		{"address": "x.c", "change": {"actions": ["update"], "importing": {"id": "i-1"}}}]`))
	equal(t, s.Counts, plan.Counts{Add: 1, Destroy: 1, Move: 1, Change: 1, Import: 1})
	equal(t, s.Resources[0].MovedFrom, "x.b")
	equal(t, s.Resources[1].Imported, true)
}

func TestReadsAndDriftAreNoChange(t *testing.T) {
	s := read(t, document(`"applyable": true,
	"resource_changes": [
		{"address": "data.x.a", "mode": "data", "change": {"actions": ["read"]}},
		{"address": "ephemeral.x.a", "mode": "ephemeral", "change": {"actions": ["open"]}}],
	"resource_drift": [
		{"address": "x.edited", "change": {"actions": ["update"], "before": {"n": 1}, "after": {"n": 2}}},
		{"address": "x.noise", "change": {"actions": ["update"], "before": {"tags": null}, "after": {"tags": {}}}},
		{"address": "x.gone", "change": {"actions": ["delete"], "before": {"n": 1}}}]`))
	equal(t, s.Facts, plan.Facts{})
	equal(t, actions(s.Resources), []string{"read data.x.a"})
	equal(t, actions(s.Drift), []string{"update x.edited", "delete x.gone"})
}

func TestWhatIsNotAPlan(t *testing.T) {
	for _, text := range []string{"", "null", "{}", "[]", "Error: no", `{"format_version": "1.2"`, `{"format_version": "1.2"} x`} {
		if _, err := plan.Read([]byte(text), nil); err == nil {
			t.Errorf("Read accepts %q", text)
		}
		if _, err := plan.PlannedOutputsHash([]byte(text)); err == nil {
			t.Errorf("PlannedOutputsHash accepts %q", text)
		}
	}
}

func TestCounts(t *testing.T) {
	all := plan.Counts{Add: 1, Change: 2, Destroy: 3, Import: 4, Move: 5, Forget: 6, Outputs: 7}
	equal(t, all.Plus(all).String(), "2 to add, 4 to change, 6 to destroy, 8 to import, 10 to move, 12 to forget, 14 outputs to change")
	equal(t, plan.Counts{Outputs: 1}.String(), "1 output to change")
	equal(t, plan.Counts{}.String(), "no changes")
}

func TestOutputsHash(t *testing.T) {
	hash := func(value string) string {
		return plan.OutputsHash(map[string]json.RawMessage{"o": json.RawMessage(value)})
	}
	equal(t, hash(`{"a": 1.50, "b": "\u003c", "c": 1e3}`), hash(`{"c":1000,"b":"<","a":1.5}`))
	equal(t, hash("null"), plan.OutputsHash(nil))
	seen := map[string]string{}
	for _, value := range []string{
		`1`, `"1"`, `true`, `"true"`, `null`, `[]`, `{}`, `[null]`, `[1,2]`, `[2,1]`, `[12]`, `[[1],2]`, `["1,2"]`,
		`{"a":null}`, `12345678901234567890123`, `12345678901234567890124`, `not JSON`, `"not JSON"`,
	} {
		if other, ok := seen[hash(value)]; ok {
			t.Errorf("%s and %s have one hash", value, other)
		}
		seen[hash(value)] = value
	}
}

// BenchmarkRead reads 5,000 updated resources, each with two secrets and a policy.
func BenchmarkRead(b *testing.B) {
	const marks = `{"password": true, "tags": {}}`
	var changes, resources []string
	for i := range 5000 {
		values := func(age string) string {
			return fmt.Sprintf(`{"id": "i-%[1]d", "arn": "arn:aws:ec2:eu-west-1:111111111111:instance/i-%[1]d", "password": "secret-%[2]s-%[1]d",
			"tags": {"Name": "host-%[1]d", "Age": "%[2]s"}, "ports": [80, 443],
			"policy": "{\"Statement\": [{\"Effect\": \"Allow\", \"Action\": [\"s3:%[2]s\"]}]}"}`, i, age)
		}
		changes = append(changes, fmt.Sprintf(`{"address": "x.a[%d]", "mode": "managed", "change": {"actions": ["update"],
			"before": %s, "after": %s, "before_sensitive": %[4]s, "after_sensitive": %[4]s}}`, i, values("old"), values("new"), marks))
		resources = append(resources, `{"mode": "managed", "values": `+values("old")+`, "sensitive_values": `+marks+`}`)
	}
	state := `{"root_module": {"resources": [` + strings.Join(resources, ",") + `]}}`
	data := document(`"planned_values": ` + state + `, "prior_state": {"values": ` + state + `}, "resource_changes": [` + strings.Join(changes, ",") + `]`)
	b.SetBytes(int64(len(data)))
	for b.Loop() {
		if s := read(b, data, "a given secret"); s.Counts.Change != 5000 {
			b.Fatal(s.Counts)
		}
	}
}
