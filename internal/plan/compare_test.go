package plan_test

import (
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/testkit"
)

func differences(t *testing.T, earlier, later []byte) string {
	t.Helper()
	lines, err := plan.Differences(earlier, later)
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(lines, "\n")
}

func TestDifferences(t *testing.T) {
	update := func(rest string) []byte { return change(`"actions": ["update"], ` + rest) }
	moved := func(from string) []byte {
		return document(`"resource_changes": [{"address": "x.a", "previous_address": "` + from + `", "change": {"actions": ["no-op"]}}]`)
	}
	imported := func(id string) []byte { return change(`"actions": ["no-op"], "importing": {"id": "` + id + `"}`) }
	output := func(value string) []byte {
		return document(`"output_changes": {"o": {"actions": ["create"], "after": ` + value + `}}`)
	}
	nothing := document(`"timestamp": "now"`)
	for name, c := range map[string]struct {
		earlier, later []byte
		want           string
	}{
		"spacing and order":  {update(`"after": {"a": 1, "b": [2]}`), update(`"after": {"b":[2],"a":1}`), ""},
		"a no-op":            {nothing, change(`"actions": ["no-op"], "after": {"a": 1}`), ""},
		"a new change":       {nothing, change(`"actions": ["delete"]`), "x.a: delete is new"},
		"a dropped change":   {change(`"actions": ["create"]`), nothing, "x.a: create is no longer planned"},
		"another action":     {update(`"after": {}`), change(`"actions": ["delete", "create"]`), "x.a: delete and create, not update"},
		"nested values":      {update(`"after": {"a": 1, "tags": {"key": "one"}}`), update(`"after": {"a": 1, "tags": {"other": "two"}}`), "x.a: other values for tags"},
		"the prior state":    {update(`"before": {"a": 1}`), update(`"before": {"a": 2}`), "x.a: other values for a"},
		"a value now hidden": {update(`"after_unknown": {}`), update(`"after_unknown": {"a": true}`), "x.a: other values for a"},
		"large numbers":      {update(`"after": {"a": 9007199254740992}`), update(`"after": {"a": 9007199254740993}`), "x.a: other values for a"},
		"no object":          {update(`"after": null`), update(`"after": {}`), "x.a: other values for the whole"},
		"a move":             {moved("x.b"), moved("x.c"), "x.a: it is moved or imported from elsewhere"},
		"an import":          {imported("i-1"), imported("i-2"), "x.a: it is moved or imported from elsewhere"},
		"an output's keys":   {output(`{"key": 1}`), output(`{"other": 1}`), "output.o: another value"},
		"a deposed object": {
			change(`"actions": ["delete"]`), document(`"resource_changes": [{"address": "x.a", "deposed": "d1", "change": {"actions": ["delete"]}}]`),
			"x.a: delete is no longer planned\nx.a d1: delete is new",
		},
	} {
		t.Run(name, func(t *testing.T) { equal(t, differences(t, c.earlier, c.later), c.want) })
	}
	for _, pair := range [][2][]byte{{nothing, []byte("{")}, {nil, nothing}} {
		if _, err := plan.Differences(pair[0], pair[1]); err == nil {
			t.Errorf("%q and %q were compared", pair[0], pair[1])
		}
	}
}

func TestDifferencesSeeASensitiveValueAndDoNotShowIt(t *testing.T) {
	onEngines(t, func(t *testing.T, m *testkit.Module) {
		m.Write(`
variable "password" { sensitive = true }
resource "terraform_data" "db" { input = var.password }
`)
		m.Run("init")
		first := planJSON(m, "-var=password=hunter2")
		equal(t, differences(t, first, planJSON(m, "-var=password=hunter2")), "")
		equal(t, differences(t, first, planJSON(m, "-var=password=hunter3")), "terraform_data.db: other values for input")
	})
}

func TestOverlaps(t *testing.T) {
	update := func(rows ...plan.Attribute) plan.Summary {
		return plan.Summary{Resources: []plan.Resource{{Address: "x.a", Action: "update", Attributes: rows}}}
	}
	name := plan.Attribute{Path: "rule[0].name", Before: `"ssh"`, After: `"ssh"`, Unchanged: true}
	stopped := update(name, plan.Attribute{Path: "rule[0].port", Before: "2", After: "22"})
	equal(t, stopped.Overlaps(update(plan.Attribute{Path: "rule[3].port", After: "22"})), true)
	equal(t, stopped.Overlaps(update(name, plan.Attribute{Path: "rule[0].port", Before: "2", After: "80"})), false)
	// These are as format 1 stored them.
	for _, cut := range []plan.Attribute{{Path: "(cut)", After: "(9 more values)"}, {Path: "text", After: `"abc... (9 bytes cut)"`}} {
		equal(t, update(cut).Overlaps(update(plan.Attribute{Path: "text", After: `"abcdefghijkl"`})), true)
	}
}

func TestDifferencesNameNoKeyThatTheSummariesHide(t *testing.T) {
	later := document(`"resource_changes": [
		{"address": "x.a[\"hunter2\"]", "change": {"actions": ["create"]}}, {"address": "x.b[\"web\"]", "change": {"actions": ["create"]}}]`)
	summary, err := plan.Read(later, []string{"hunter2"})
	if err != nil {
		t.Fatal(err)
	}
	lines, err := plan.Differences(document(`"resource_changes": []`), later, summary)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, strings.Join(lines, "\n"), "x.a[(sensitive value)]: create is new\nx.b[\"web\"]: create is new")
}
