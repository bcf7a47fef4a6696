package console_test

import (
	"net/http"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/run"
	ct "github.com/stepform/stepform/internal/testkit/consoletest"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestModulePages(t *testing.T) {
	site := ct.New(t, ct.Deployment+`registry: [{module: acme/vault/aws, read: [sre]}, {module: "acme/*/aws", read: ["*"]}]`)
	for version, variable := range map[string]string{"1.0.0": "old_name", "1.1.0": "cidr"} {
		packed, err := archive.Module{
			"main.tf":   {Content: []byte(`variable "` + variable + `" { description = "<b>its range</b>" }` + "\n" + `output "vpc_id" { value = 1 }`)},
			"README.md": {Content: []byte("## Peering\n<script>alert(1)</script>")},
		}.Pack()
		if err == nil {
			_, err = site.Client(ct.Admin).PublishModule(t.Context(), api.ModuleVersion{Module: "acme/vpc/aws", Version: version}, packed)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	user, other := pipelinetest.Stack("envs/prod", "v1"), pipelinetest.Stack("envs/public", "v1")
	user.Modules, other.Modules = []string{"stepform.example.com/acme/vpc/aws//subnet ~> 1.0"}, []string{"other.example.com/acme/vpc/aws"}
	site.Commit(user, other)
	site.Deploy(run.Request{})

	as(t, site, ct.Approver).get("/").follow("Modules").follow("acme/vault/aws").shows("No version has been published")
	as(t, site, ct.Viewer).get("/modules").lacks("vault").follow("acme/vpc/aws").
		shows(`"stepform.example.com/acme/vpc/aws"`, "cidr = var.cidr", "envs/prod", "~> 1.0", "<b>its range</b>", "vpc_id", "Peering").lacks("alert", "envs/public").
		follow("1.0.0").shows("old_name").lacks("cidr")
	as(t, site, ct.Viewer).send(http.MethodGet, "/modules/acme/vault/aws", nil).is(http.StatusNotFound)
	for _, mistyped := range []string{"/modules/acme/vcp/aws", "/modules/acme/vpc/aws?version=1.2.0"} {
		as(t, site, ct.Viewer).send(http.MethodGet, mistyped, nil).is(http.StatusNotFound)
	}
	as(t, site, ct.Stranger).send(http.MethodGet, "/stacks", nil).is(http.StatusForbidden).
		follow("Modules").follow("acme/vpc/aws").shows("cidr").lacks("envs/prod")
}
