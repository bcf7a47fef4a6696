//go:build deployed

package console

import (
	"flag"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/testkit/browser"
	"github.com/stepform/stepform/internal/testkit/consoletest"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

var screenshots = flag.String("screenshots", "", "write a picture of every page to this directory")

func signedIn(t *testing.T, site *consoletest.Site, person string) *browser.Browser {
	b := browser.New(t)
	b.SetCookie(site.URL, consoletest.Cookie, person)
	return b
}

// unnamed lists the controls that a screen reader could not name.
const unnamed = `[...document.querySelectorAll("a, button, select, textarea, summary, input:not([type=hidden])")]
	.filter(e => !(e.ariaLabel || e.labels?.length || !e.matches("select") && e.textContent.trim())).map(e => e.outerHTML).join("\n")`

func inspect(t *testing.T, b *browser.Browser, name, address string) {
	t.Helper()
	if status := b.Open(address); status != http.StatusOK {
		t.Fatalf("%s: status %d", name, status)
	}
	b.Until(`document.querySelector(".has-script") && document.styleSheets[0].cssRules.length`)
	if controls := browser.Eval[string](b, unnamed); controls != "" {
		t.Errorf("%s has controls without a name:\n%s", name, controls)
	}
	for _, size := range [][2]int64{{320, 640}, {390, 844}, {720, 800}, {1200, 700}} {
		b.Size(size[0], size[1])
		if width := browser.Eval[int64](b, "document.documentElement.scrollWidth"); width > size[0] {
			t.Errorf("%s is %d pixels wide in a window of %d", name, width, size[0])
		}
		if *screenshots != "" && (size[0] == 390 || size[0] == 1200) {
			b.Size(size[0], browser.Eval[int64](b, "document.body.offsetHeight"))
			for _, scheme := range []string{"dark", "light"} {
				b.Scheme(scheme)
				b.Screenshot(filepath.Join(*screenshots, fmt.Sprintf("%s-%d-%s.png", name, size[0], scheme)))
			}
		}
	}
}

func TestEveryPageFitsAndKeepsToItsPolicy(t *testing.T) {
	scene := consoletest.NewScene(t)
	b := signedIn(t, scene.Site, consoletest.Admin)
	for name, path := range scene.Pages() {
		inspect(t, b, name, scene.URL+path)
	}
}

func TestDriftAndFindingsFit(t *testing.T) {
	scene := consoletest.NewGuarded(t)
	b := signedIn(t, scene.Site, consoletest.Approver)
	for name, path := range scene.Pages() {
		inspect(t, b, name, scene.URL+path)
	}
}

func TestLongAndHostileNamesFitAndStayText(t *testing.T) {
	site := consoletest.New(t, consoletest.Deployment)
	name := `<img src=x onerror=alert(1)>"'&/` + strings.Repeat("w", 150)
	site.Land(run.Change{Number: "1", Title: name, Authors: []string{name}}, pipelinetest.Stack(name, "v1"), pipelinetest.Stack("app", "v1", name))
	site.On(job.Plan, name, pipelinetest.Plan(plan.Summary{
		Facts:     plan.Facts{Changes: true, Unusual: []string{name}},
		Resources: []plan.Resource{{Address: name, Action: name, Attributes: []plan.Attribute{{Path: name, Before: name, After: name}}}},
	}))
	id := site.Submit(run.Request{})
	site.Await(id, run.Waiting)

	b := signedIn(t, site, consoletest.Approver)
	b.Open(site.URL)
	planPath := browser.Eval[string](b, `document.querySelector("h3 a").getAttribute("href")`)
	for page, path := range map[string]string{"waiting": "/", "run": "/runs/" + id, "stacks": "/stacks", "graph": "/stacks/graph", "plan": planPath} {
		inspect(t, b, "hostile-"+page, site.URL+path)
		if browser.Eval[bool](b, `!!document.querySelector("main img")`) {
			t.Errorf("%s made an element of a name", page)
		}
	}
	b.Open(site.URL + planPath)
	b.Follow("button[name=approve]")
	site.AwaitStack(id, name, run.Applied)
}

func TestTheGraphOf200StacksKeepsItsLabelsInTheirBoxes(t *testing.T) {
	site := consoletest.New(t, consoletest.Deployment)
	stacks := []stack.Stack{pipelinetest.Stack("global/iam", "v1"), pipelinetest.Stack("global/dns", "v1")}
	for _, env := range strings.Fields("dev staging prod-eu prod-us prod-ap sandbox") {
		network, cluster, database := "envs/"+env+"/network", "envs/"+env+"/cluster", "envs/"+env+"/database"
		stacks = append(stacks, pipelinetest.Stack(network, "v1", "global/iam"), pipelinetest.Stack(cluster, "v1", network), pipelinetest.Stack(database, "v1", network))
		for i := range 30 {
			after := [][]string{{cluster, network}, {cluster, database}, {cluster, "global/dns"}}[i/13]
			stacks = append(stacks, pipelinetest.Stack(fmt.Sprintf("envs/%s/services/app-%02d", env, i), "v1", after...))
		}
	}
	site.Commit(stacks...)
	site.Await(site.Submit(run.Request{}), run.Waiting)

	b := signedIn(t, site, consoletest.Viewer)
	inspect(t, b, "large-graph", site.URL+"/stacks/graph")
	const fitting = `[...document.querySelectorAll(".graph g")].filter(g => g.getBBox().width <= g.firstChild.getBBox().width).length`
	if got := browser.Eval[int](b, fitting); got != 200 {
		t.Errorf("%d labels fit their boxes", got)
	}
}
