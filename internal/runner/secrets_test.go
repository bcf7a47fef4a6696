package runner

import (
	"fmt"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/testkit/brokertest"
)

// rotate deploys a first secret and then a second, and checks that neither shows.
func (r *rig) rotate(set func(secret string)) {
	r.Helper()
	set("first-hunter2")
	r.deploy()
	set("second-hunter2")
	planned := r.plan()
	shown := planned.Log() + string(planned.Object(job.ObjectSummary)) + r.run(r.addApply(planned), job.Succeeded).Log()
	r.has(shown, "plain-text", "1 to change")
	r.lacks(shown, "hunter2")
}

func TestAReplacedSecretOfTheStacksOwnStaysHidden(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.rotate(func(secret string) {
			r.write("main.tf", fmt.Sprintf(`resource "terraform_data" "a" { input = { name = "plain-text", keys = [1, tomap({ k = sensitive(%q) })] } }`, secret))
		})
	})
}

func TestASecretInABackendOfTheStacksOwnStaysHidden(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.ownBackend()
		r.rotate(func(secret string) {
			r.write("main.tf", fmt.Sprintf(`resource "terraform_data" "a" {
			  input = { name = "plain-text", key = sensitive(%q) }
			  provisioner "local-exec" {
			    when    = destroy
			    command = "echo leaving ${self.output.key}"
			  }
			}`, secret))
		})
		r.work.Destroy = true
		planned := r.plan()
		applied := r.run(r.addApply(planned), job.Succeeded)
		r.has(planned.Log(), "Refreshing state", "plain-text", "1 to destroy")
		r.lacks(planned.Log()+applied.Log(), "hunter2")
	})
}

func TestAReplacedSecretOfAnUpstreamStaysHidden(t *testing.T) {
	t.Parallel()
	for engine, kept := range map[string]bool{"terraform": true, "opentofu": false} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, engine)
			if !kept {
				r.ownBackend()
			}
			r.work.Stack.Reads = []stack.Read{{Stack: "db", Path: "envs/db/terraform.tfstate"}}
			r.write("main.tf", `
				data "terraform_remote_state" "db" {
				  backend = "local"
				  config  = { path = "../db/terraform.tfstate" }
				}
				resource "terraform_data" "a" { input = data.terraform_remote_state.db.outputs }`)
			r.rotate(func(secret string) {
				r.Set(func(s *brokertest.Shared) {
					s.Outputs = map[string][]byte{"db": fmt.Appendf(nil, `{"version":4,"serial":1,"lineage":"l","outputs":{
						"name":{"value":"plain-text","type":"string"},"password":{"value":%q,"type":"string","sensitive":true}}}`, secret)}
				})
			})
		})
	}
}
