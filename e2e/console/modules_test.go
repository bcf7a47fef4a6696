//go:build deployed

package console

import (
	"net/http"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/browser"
	"github.com/stepform/stepform/internal/testkit/consoletest"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

const readmeWithATable = `# VPC

| Name | Description | Type | Default | Required |
|---|---|---|---|---|
| cidr_block | The range of the network | string | | yes |
| enable_nat_gateway | Whether private subnets reach the internet | bool | false | no |
`

func siteWithAModule(t *testing.T) *consoletest.Site {
	site := consoletest.New(t, consoletest.Deployment+`registry: [{module: "acme/*/aws", read: ["*"]}]`)
	packed, err := archive.Module{
		"main.tf":   {Content: []byte(`variable "cidr_block" { description = "The range of the network" }`)},
		"README.md": {Content: []byte(readmeWithATable)},
	}.Pack()
	if err == nil {
		_, err = site.Client(consoletest.Admin).PublishModule(t.Context(), api.ModuleVersion{Module: "acme/vpc/aws", Version: "1.0.0"}, packed)
	}
	if err != nil {
		t.Fatal(err)
	}
	return site
}

func TestAReadmeKeepsItsTablesOnAPhone(t *testing.T) {
	site := siteWithAModule(t)
	b := signedIn(t, site, consoletest.Viewer)
	inspect(t, b, "module", site.URL+"/modules/acme/vpc/aws")
	b.Size(390, 844)
	const underTheirHeaders = `[...document.querySelectorAll(".readme td")].filter(td => {
		const [cell, head] = [td, document.querySelectorAll(".readme th")[td.cellIndex]].map(e => e.getBoundingClientRect())
		return head.width > 0 && cell.left === head.left && cell.width === head.width
	}).length`
	if got := browser.Eval[int](b, underTheirHeaders); got != 10 {
		t.Errorf("%d of 10 cells are under their headers", got)
	}
}

func TestAMistypedNameShowsNoPageOfItsOwn(t *testing.T) {
	site := siteWithAModule(t)
	site.Commit(pipelinetest.Stack("app", "v1"))
	id := site.Deploy(run.Request{})
	b := signedIn(t, site, consoletest.Approver)
	for path, mistyped := range map[string]string{
		"/modules/acme/vcp/aws": "acme/vcp/aws", "/modules/acme/vpc/aws?version=1.0.1": "1.0.1",
		"/stacks/show?stack=apq": "apq", "/runs/" + id + "?stack=apq": "apq", "/runs/" + id + "/plan?stack=apq": "apq",
		"/runs/" + id + "0": id + "0", "/freezes/lift?repository=infar": "infar",
		"/runs?repository=infar": "infar", "/runs/new?repository=infar": "infar", "/stacks?repository=infar": "infar", "/drift?repository=infar": "infar",
	} {
		if status := b.Open(site.URL + path); status != http.StatusNotFound {
			t.Errorf("%s has the status %d", path, status)
		}
		reads(t, b, "main", "Not found", mistyped)
	}
	for _, path := range []string{"/runs", "/stacks", "/drift"} {
		if status := b.Open(site.URL + path + "?status=drifetd"); status != http.StatusBadRequest {
			t.Errorf("%s takes a mistyped status, and answers %d", path, status)
		}
	}
}
