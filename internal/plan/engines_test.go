package plan_test

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/testkit"
)

func onEngines(t *testing.T, test func(t *testing.T, m *testkit.Module)) {
	t.Parallel()
	for name, program := range testkit.Engines {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, testkit.NewModule(t, testkit.Program(t, program), testkit.ProviderMirror(t)))
		})
	}
}

func apply(m *testkit.Module, config string) {
	m.Write(config)
	m.Run("init")
	m.Run("apply", "-auto-approve")
}

func planJSON(m *testkit.Module, args ...string) []byte {
	m.Run(append([]string{"plan", "-out=plan"}, args...)...)
	return m.Run("show", "-json", "plan")
}

func read(t testing.TB, planJSON []byte, secrets ...string) plan.Summary {
	t.Helper()
	s, err := plan.Read(planJSON, secrets)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("\n got %+v\nwant %+v", got, want)
	}
}

func actions(resources []plan.Resource) (list []string) {
	for _, r := range resources {
		list = append(list, r.Action+" "+r.Address)
	}
	return list
}

func has(t *testing.T, rows []plan.Attribute, want plan.Attribute) {
	t.Helper()
	if !slices.Contains(rows, want) {
		t.Errorf("no %+v in %+v", want, rows)
	}
}

func lacks(t *testing.T, s plan.Summary, secrets ...string) {
	t.Helper()
	text, err := json.Marshal(s)
	if err != nil {
		t.Fatal(err)
	}
	for _, secret := range secrets {
		if strings.Contains(string(text), secret) {
			t.Errorf("%q is in the summary: %s", secret, text)
		}
	}
}

const importBlock = `
resource "terraform_data" "found" {}
import {
  to = terraform_data.found
  id = "i-123"
}`

func TestEveryAction(t *testing.T) {
	onEngines(t, func(t *testing.T, m *testkit.Module) {
		apply(m, `
resource "terraform_data" "same" {}
resource "terraform_data" "edited" { input = { n = 12345678901234567890123, tags = { "a b" = "x" } } }
resource "terraform_data" "replaced" { triggers_replace = "one" }
resource "terraform_data" "swapped" { triggers_replace = "one" }
resource "terraform_data" "z_deleted" {}`)
		m.Write(`
resource "terraform_data" "same" {}
resource "terraform_data" "added" {}
resource "terraform_data" "edited" { input = { n = 12345678901234567890124, tags = { "a b" = "y" } } }
resource "terraform_data" "replaced" { triggers_replace = "two" }
resource "terraform_data" "swapped" {
  triggers_replace = "two"
  lifecycle { create_before_destroy = true }
}`)
		s := read(t, planJSON(m))
		equal(t, s.Facts, plan.Facts{Changes: true, Counts: plan.Counts{Add: 3, Change: 1, Destroy: 3}})
		equal(t, actions(s.Resources), []string{
			"delete terraform_data.z_deleted", "replace terraform_data.replaced", "replace terraform_data.swapped",
			"update terraform_data.edited", "create terraform_data.added",
		})
		equal(t, s.Resources[0].Reason, "it is no longer in the configuration")
		has(t, s.Resources[1].Attributes, plan.Attribute{Path: "triggers_replace", Before: `"one"`, After: `"two"`, ForcesReplace: true})
		has(t, s.Resources[3].Attributes, plan.Attribute{Path: "input.n", Before: "12345678901234567890123", After: "12345678901234567890124"})
		has(t, s.Resources[3].Attributes, plan.Attribute{Path: `input.tags["a b"]`, Before: `"x"`, After: `"y"`})
		has(t, s.Resources[4].Attributes, plan.Attribute{Path: "id", After: plan.Unknown})

		equal(t, read(t, planJSON(m, "-destroy")).Counts, plan.Counts{Destroy: 5})
	})
}

func TestChangesThatTouchNoObject(t *testing.T) {
	const base = `resource "terraform_data" "a" {}` + "\n"
	onEngines(t, func(t *testing.T, m *testkit.Module) {
		apply(m, base)
		for _, c := range []struct {
			config  string
			counts  plan.Counts
			actions []string
		}{
			{base, plan.Counts{}, nil},
			{base + `output "o" { value = { a = 1, b = 2 } }`, plan.Counts{Outputs: 1}, nil},
			{base + importBlock, plan.Counts{Import: 1}, []string{"import terraform_data.found"}},
			{`
resource "terraform_data" "b" {}
moved {
  from = terraform_data.a
  to   = terraform_data.b
}`, plan.Counts{Move: 1}, []string{"move terraform_data.b"}},
			{`
removed {
  from = terraform_data.a
  lifecycle { destroy = false }
}`, plan.Counts{Forget: 1}, []string{"forget terraform_data.a"}},
		} {
			m.Write(c.config)
			s := read(t, planJSON(m))
			equal(t, s.Facts, plan.Facts{Counts: c.counts, Changes: c.config != base})
			equal(t, actions(s.Resources), c.actions)
			equal(t, s.Drift, nil)
		}
	})
}

func TestEmptyState(t *testing.T) {
	onEngines(t, func(t *testing.T, m *testkit.Module) {
		for _, config := range []string{`resource "terraform_data" "a" {}`, importBlock} {
			m.Write(config)
			equal(t, read(t, planJSON(m)).EmptyState, true)
		}
	})
}

func TestDataSources(t *testing.T) {
	const config = `
data "archive_file" "a" {
  type        = "zip"
  source_file = "main.tf"
  output_path = "main.zip"
`
	onEngines(t, func(t *testing.T, m *testkit.Module) {
		m.Write(config + "}")
		m.Run("init")
		equal(t, read(t, planJSON(m)).Facts, plan.Facts{EmptyState: true})

		m.Write(config + "depends_on = [null_resource.a]\n}\n" + `resource "null_resource" "a" {}`)
		m.Run("init")
		s := read(t, planJSON(m))
		equal(t, s.Counts, plan.Counts{Add: 1})
		equal(t, actions(s.Resources), []string{"create null_resource.a", "read data.archive_file.a"})
	})
}

func TestDeposedObject(t *testing.T) {
	const config = `
resource "terraform_data" "a" {
  triggers_replace = "TRIGGER"
  lifecycle { create_before_destroy = true }
  provisioner "local-exec" { command = "TRIGGER" }
}`
	onEngines(t, func(t *testing.T, m *testkit.Module) {
		apply(m, strings.ReplaceAll(config, "TRIGGER", "true"))
		m.Write(strings.ReplaceAll(config, "TRIGGER", "false"))
		if _, _, err := m.Try("apply", "-auto-approve"); err == nil {
			t.Fatal("the replacement did not fail")
		}
		s := read(t, planJSON(m))
		equal(t, s.Counts, plan.Counts{Add: 1, Destroy: 2})
		equal(t, actions(s.Resources), []string{"delete terraform_data.a", "replace terraform_data.a"})
		equal(t, strings.HasPrefix(s.Resources[0].Reason, "deposed object "), true)
	})
}

func TestErroredPlan(t *testing.T) {
	onEngines(t, func(t *testing.T, m *testkit.Module) {
		m.Write(`
resource "terraform_data" "a" { input = "no" }
resource "terraform_data" "b" {
  lifecycle {
    precondition {
      condition     = terraform_data.a.input == "yes"
      error_message = "No."
    }
  }
}`)
		if _, _, err := m.Try("plan", "-out=plan"); err == nil {
			t.Fatal("the plan did not fail")
		}
		equal(t, read(t, m.Run("show", "-json", "plan")).Unusual, []string{"planning failed, so the plan is partial"})
	})
}

func TestSensitiveValuesAndTheirCopies(t *testing.T) {
	const config = `
variable "password" {
  default   = "AGE-hunter2"
  sensitive = true
}
variable "token" { default = "AGE-token" }
resource "terraform_data" "a" {
  input = { password = var.password, pin = sensitive(PIN), shown = "AGE" }
}
resource "terraform_data" "copy" { input = "db://me:${terraform_data.a.output.password}@host" }
resource "terraform_data" "keyed" { input = { (var.password) = 1 } }
resource "terraform_data" "encoded" { input = nonsensitive(base64encode(var.password)) }
resource "terraform_data" "given" { input = var.token }
resource "terraform_data" "each" { for_each = toset([var.token]) }
output "password" {
  value     = var.password
  sensitive = true
}`
	onEngines(t, func(t *testing.T, m *testkit.Module) {
		apply(m, strings.NewReplacer("AGE", "old", "PIN", "1.25").Replace(config))
		m.Write(strings.NewReplacer("AGE", "new", "PIN", "2.75").Replace(config))
		for _, args := range [][]string{{"-destroy"}, nil} {
			s := read(t, planJSON(m, args...), "new-token", "old-token")
			lacks(t, s, "hunter2", "aHVudGVy", "1bnRlcj", "-token", "1.25", "2.75")
			if args == nil {
				i := slices.IndexFunc(s.Resources, func(r plan.Resource) bool { return r.Address == "terraform_data.a" })
				has(t, s.Resources[i].Attributes, plan.Attribute{Path: "input.shown", Before: `"old"`, After: `"new"`})
				has(t, s.Resources[i].Attributes, plan.Attribute{Path: "input.password", Before: plan.Sensitive, After: plan.Sensitive})
				equal(t, s.Outputs, []plan.Attribute{{Path: "password", Before: plan.Sensitive, After: plan.Sensitive}})
			}
		}
	})
}

func TestOutputsHashAgreesWithThePlan(t *testing.T) {
	const config = `
resource "terraform_data" "a" {}
output "id" { value = terraform_data.a.id }
output "nothing" { value = null }
output "secret" {
  value     = "hunter2"
  sensitive = true
}
output "mixed" {
  value = { third = 1 / 3, tenth = 0.1, big = 1e30, root = pow(2, 0.5), html = "<é>", set = toset(["b", "a"]), null = null, empty = [] }
}`
	onEngines(t, func(t *testing.T, m *testkit.Module) {
		m.Write(config)
		if _, err := plan.PlannedOutputsHash(planJSON(m)); err == nil || !strings.Contains(err.Error(), `"id"`) {
			t.Errorf("with an unknown output: %v", err)
		}
		m.Run("apply", "plan")
		var outputs map[string]struct{ Value json.RawMessage }
		if err := json.Unmarshal(m.Run("output", "-json"), &outputs); err != nil {
			t.Fatal(err)
		}
		values := map[string]json.RawMessage{}
		for name, output := range outputs {
			values[name] = output.Value
		}
		second := planJSON(m)
		equal(t, read(t, second).Changes, false)
		planned, err := plan.PlannedOutputsHash(second)
		equal(t, err, nil)
		equal(t, planned, plan.OutputsHash(values))
	})
}
