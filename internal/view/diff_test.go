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

func one(address string, attributes ...plan.Attribute) plan.Summary {
	return plan.Summary{Resources: []plan.Resource{{Address: address, Action: "update", Attributes: attributes}}}
}

// Each plan has so many of the character ¤, and its pages must show them all.
func TestPagesHoldEverythingAndStaySmall(t *testing.T) {
	const n = 150_000
	many := strings.Repeat(`¤"""`, n)
	for name, c := range map[string]struct {
		plan.Summary
		want int
	}{
		"many resources": {large(1000, 2, "¤"), 2000},
		"many values":    {large(1, 150, strings.Repeat(`"`, 8<<10)+"¤"), 150},
		"many lines":     {large(1, 1, plan.TextOpen+strings.Repeat("¤\n", 20_000)+plan.TextClose), 20_000},
		"a long line":    {one("a.b", plan.Attribute{Path: "v", Before: many, After: plan.TextOpen + "\n" + many + plan.TextClose}), 2 * n},
		"a long value":   {one("a.b", plan.Attribute{Path: "v", Before: many, After: many + "!"}), 2 * n},
		"long names":     {one(strings.Repeat("a", 2000)+many, plan.Attribute{Path: strings.Repeat("v", 2000) + many, After: "1"}), 2 * n},
	} {
		shown, pages := 0, 0
		for next := "?"; next != ""; pages++ {
			diff := diffAt(c.Summary, next[1:])
			w := render(diffPage, diff)
			if w.Code != http.StatusOK {
				t.Fatalf("%s: status %d at %s", name, w.Code, next)
			}
			shown, next = shown+strings.Count(w.Body.String(), "¤"), diff.Pager.Next
		}
		if shown != c.want || pages < 2 {
			t.Errorf("%s: %d pages show %d of %d", name, pages, shown, c.want)
		}
	}
}

func TestASearchBringsALateMatchToTheFirstPage(t *testing.T) {
	s := large(1, 20_000, `"10.0.0.0/8"`)
	s.Resources[0].Attributes[19_999].After = `"0.0.0.0/0"`
	body := render(diffPage, diffAt(s, "stack=prod&q=0.0.0.0/0")).Body.String()
	for _, want := range []string{"attribute_19999", "1 of 20000 values match", `href="?stack=prod">Show the whole plan`} {
		if !strings.Contains(body, want) {
			t.Errorf("no %s in:\n%.3000s", want, body)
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
