package plan_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/testkit"
)

func recorded(s plan.Summary) (list []string) {
	for _, r := range s.Resources {
		if r.Action == plan.ActionRecord {
			list = append(list, r.Address+": "+r.Reason)
		}
	}
	return list
}

func TestNewValuesAndChecksAreNoChangeToTheState(t *testing.T) {
	onEngines(t, func(t *testing.T, m *testkit.Module) {
		const config = `
			data "null_data_source" "random" {}
			data "terraform_remote_state" "marked" {
			  backend  = "local"
			  config   = { path = "other.tfstate" }
			  defaults = { a = %s }
			}
			resource "terraform_data" "a" { depends_on = [data.null_data_source.random] }
			output "o" {
			  value     = "x"
			  sensitive = %t
			}`
		summary := func(text string) plan.Summary {
			m.Write(text)
			s := read(t, planJSON(m))
			saved, err := os.ReadFile(filepath.Join(m.Dir, "plan"))
			if err != nil {
				t.Fatal(err)
			}
			before, after, err := plan.SavedStates(saved)
			if err != nil {
				t.Fatal(err)
			}
			s.RecordState(before, after)
			return s
		}
		if err := os.WriteFile(filepath.Join(m.Dir, "other.tfstate"), []byte(`{"version": 4, "serial": 1, "lineage": "l"}`), 0o644); err != nil {
			t.Fatal(err)
		}
		apply(m, fmt.Sprintf(config, `"x"`, false))
		equal(t, summary(fmt.Sprintf(config, `"y"`, false)+`
			check "c" {
			  data "null_data_source" "checked" {}
			  assert {
			    condition     = data.null_data_source.checked.id == ""
			    error_message = "It fails."
			  }
			}`).Facts, plan.Facts{})

		// The engine itself lists an output that becomes sensitive.
		marked := summary(fmt.Sprintf(config, `sensitive("x")`, true))
		equal(t, marked.Counts.Outputs, 1)
		equal(t, recorded(marked), []string{"data.terraform_remote_state.marked: other attributes are sensitive"})
	})
}

func TestWhatTheStoredStateAloneShows(t *testing.T) {
	state := func(provider, ofInstance string) plan.State {
		s, err := plan.ReadState(fmt.Appendf(nil, `{"resources": [{"module": "module.m[\"a]\\\"b\"]", "mode": "managed", "type": "t", "name": "n",
			"provider": %q, "instances": [{"index_key": 0, %s}]}]}`, provider, ofInstance))
		if err != nil {
			t.Fatal(err)
		}
		return s
	}
	const aws, first = `provider["registry.terraform.io/hashicorp/aws"]`, `"schema_version": 0`
	keyed := func(key string) plan.State { return state("", fmt.Sprintf(`"provider": %q`, aws+`.by["`+key+`"]`)) }
	for _, c := range []struct {
		before, after plan.State
		want          []string
	}{
		{state(aws, first), state(aws, `"schema_version": 2`), []string{"module.m.t.n: its provider upgrades it from schema 0 to 2"}},
		{state(aws, first), state(`provider["registry.opentofu.org/hashicorp/aws"]`, first), nil},
		{state(aws, `"dependencies": ["t.a", "t.b"]`), state(aws, `"dependencies": ["t.b", "t.a"]`), nil},
		{state("module.m."+aws, first), state(aws, first), []string{`module.m.t.n: from module.m.provider["hashicorp/aws"] to provider["hashicorp/aws"]`}},
		{keyed("secret"), keyed("other"), []string{"module.m.t.n: another instance of its provider configuration"}},
	} {
		var s plan.Summary
		s.RecordState(c.before, c.after)
		equal(t, recorded(s), c.want)
		equal(t, s.Changes, c.want != nil)
	}
}
