package view_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/view"
)

const diffPage = `{{template "diff" .}}`

func diffAt(s plan.Summary, query string) view.Diff {
	return view.NewDiff(s, &url.URL{RawQuery: query})
}

var mixed = plan.Summary{
	Resources: []plan.Resource{
		{Address: "a.new", Action: "create", Attributes: []plan.Attribute{{Path: "size", After: `"Large"`}}},
		{Address: "a.odd", Action: "teleport"},
		{Address: "a.swapped", Action: "replace", Attributes: []plan.Attribute{{Path: "zone", Before: `"a"`, After: `"<b>"`, ForcesReplace: true}}},
		{Address: "a.old", Action: "delete"},
		{Address: "a.script", Action: "update", Attributes: []plan.Attribute{{
			Path: "text", Before: plan.TextOpen + "far\n1\n2\n3\nold\n" + plan.TextClose, After: plan.TextOpen + "far\n1\n2\n3\nnew\n" + plan.TextClose,
		}}},
	},
	Outputs: []plan.Attribute{{Path: "url", After: plan.Unknown}},
	Drift:   []plan.Resource{{Address: "a.lost", Action: "delete"}},
}

func TestDiffPutsDestroysFirstAndSearches(t *testing.T) {
	for query, want := range map[string]string{
		"":                   "a.old a.swapped a.odd a.script a.new output.url a.lost",
		"page=99":            "a.old a.swapped a.odd a.script a.new output.url a.lost",
		"action=delete":      "a.old",
		"q=+LARGE+a.":        "a.new",
		"q=zone&action=read": "",
	} {
		var got []string
		for _, e := range diffAt(mixed, query).Entries {
			got = append(got, e.Address)
		}
		if !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%q: got %v, want %s", query, got, want)
		}
	}
}

func TestDiffShowsValues(t *testing.T) {
	body := render(diffPage, diffAt(mixed, "stack=envs/prod")).Body.String()
	for _, want := range []string{
		"forces replacement", "<ins>&#34;&lt;b&gt;&#34;</ins>", "teleport", "deleted outside the engine",
		`<div class="removed">old</div><div class="added">new</div></dd>`, `name="stack" value="envs/prod"`,
	} {
		if !strings.Contains(body, want) {
			t.Errorf("no %s in:\n%s", want, body)
		}
	}
	if strings.Contains(body, ">far<") {
		t.Error("a line far from the change is shown")
	}
}

func large(resources, attributes int, value string) (s plan.Summary) {
	for i := range resources {
		r := plan.Resource{Address: fmt.Sprintf("module.fleet.aws_instance.node[%d]", i), Action: "create"}
		for j := range attributes {
			r.Attributes = append(r.Attributes, plan.Attribute{Path: fmt.Sprintf("attribute_%d", j), After: value})
		}
		s.Resources = append(s.Resources, r)
	}
	return s
}

func TestPagesHoldEverythingAndStaySmall(t *testing.T) {
	for name, s := range map[string]plan.Summary{
		"many resources":  large(1000, 2, "1"),
		"one huge":        large(1, 150, strings.Repeat(`"`, 8<<10)),
		"many short rows": large(2, 4, plan.TextOpen+strings.Repeat("\n", 4<<10)+plan.TextClose),
	} {
		shown, pages := 0, 0
		for next := "?"; next != ""; pages++ {
			diff := diffAt(s, next[1:])
			w := render(diffPage, diff)
			if w.Code != http.StatusOK {
				t.Fatalf("%s: status %d at %s", name, w.Code, next)
			}
			shown, next = shown+strings.Count(w.Body.String(), "<dt>attribute_"), diff.Pager.Next
		}
		if want := len(s.Resources) * len(s.Resources[0].Attributes); shown != want || pages < 2 {
			t.Errorf("%s: %d pages show %d of %d attributes", name, pages, shown, want)
		}
	}
}

// BenchmarkDiff goes from the stored summary to the page, parsing the templates too, as a cold function does.
func BenchmarkDiff(b *testing.B) {
	stored, _ := json.Marshal(large(5000, 20, `"arn:aws:iam::111111111111:role/example"`))
	for name, query := range map[string]string{"open": "", "search": "q=node[4999]"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				var s plan.Summary
				if err := json.Unmarshal(stored, &s); err != nil {
					b.Fatal(err)
				}
				b.ReportMetric(float64(render(diffPage, diffAt(s, query)).Body.Len()), "bytes/page")
			}
		})
	}
}
