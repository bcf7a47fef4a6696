package runner

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/testkit/brokertest"
	"github.com/stepform/stepform/internal/testkit/enginetest"
	"github.com/stepform/stepform/internal/text"
)

func TestPlanApplyAndDestroyOnKeptState(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.write("main.tf", `
			terraform {
			  backend "local" {}
			}
			resource "terraform_data" "a" { input = abspath(path.root) }
			output "n" { value = { big = 12345678901234567890, list = ["<é>"] } }`)
		planned := r.plan()
		got := planned.Result()
		if want := fmt.Sprintf("sha256:%x", sha256.Sum256(planned.Object(job.ObjectBundle))); got.Digest != want {
			r.Errorf("digest %s, want %s", got.Digest, want)
		}
		if got.Facts.Counts != (plan.Counts{Add: 1, Outputs: 1}) || !got.Facts.EmptyState || got.Engine.Name != r.work.Stack.Engine || got.Outputs != "" {
			r.Errorf("result %+v", got)
		}
		r.has(string(planned.Object(job.ObjectSummary)), `"terraform_data.a"`)
		zipped, err := gzip.NewReader(bytes.NewReader(planned.Object(job.ObjectPlan)))
		r.must(err)
		document, err := io.ReadAll(zipped)
		r.must(err)
		r.has(string(document), "resource_changes")
		r.has(planned.Log(), "1 to add")
		r.lacks(planned.Log(), "resource_changes", "terraform_version")

		applied := r.run(r.addApply(planned), job.Succeeded)
		r.has(string(r.Get().State), "terraform_data")
		if r.Get().Holder != nil {
			r.Error("the state is still locked")
		}
		r.run(r.addApply(planned), job.Stale)

		// The path is the same again, or abspath would plan a change.
		again := r.run(r.add(job.Drift), job.Succeeded)
		if got := again.Result(); got.Facts.Changes || got.Outputs == "" || got.Outputs != applied.Result().Outputs || again.Object(job.ObjectSummary) == nil {
			r.Errorf("drift check %+v after apply %+v", got, applied.Result())
		}

		r.work.Destroy = true
		r.deploy()
		r.lacks(string(r.Get().State), "terraform_data")
		if left, _ := filepath.Glob(filepath.Join(r.opts.WorkDir, "*", "*")); len(left) > 0 {
			r.Errorf("left behind: %v", left)
		}
	})
}

func TestOnlyAPlanWithChangesHasABundle(t *testing.T) {
	r := oneEngine(t)
	r.write("main.tf", `output "a" { value = 1 }`)
	for _, kind := range []job.Kind{job.Preview, job.Drift} {
		j := r.run(r.add(kind), job.Succeeded)
		if got := j.Result(); !got.Facts.Changes || got.Digest != "" || j.Object(job.ObjectBundle) != nil || j.Object(job.ObjectPlan) == nil {
			r.Errorf("%s: %+v", kind, got)
		}
	}
	r.write("main.tf", `locals {}`)
	if j := r.plan(); j.Result().Digest != "" || j.Object(job.ObjectBundle) != nil {
		r.Errorf("no changes: %+v", j.Result())
	}
}

func TestFilesMadeWhilePlanningReachTheApply(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.write("../../modules/m/main.tf", `resource "terraform_data" "m" {}`)
		r.write("../../bin/tool", "#!/bin/sh\ncp \"$1\" \"$SCRATCH\"\n")
		r.must(os.Chmod(filepath.Join(r.source, "bin/tool"), 0o755))
		r.write("main.tf", `
			module "m" { source = "../../modules/m" }
			data "archive_file" "code" {
			  type        = "zip"
			  source_dir  = "../../modules/m"
			  output_path = "../../build/code.zip"
			}
			resource "terraform_data" "a" {
			  provisioner "local-exec" { command = "./link ${data.archive_file.code.output_path}" }
			}`)
		r.must(os.Symlink("../../bin/tool", filepath.Join(r.source, "envs/app/link")))
		r.work.Role, r.work.Env["API"] = true, job.Value{Text: "the-rule's-secret", Secret: true}
		planned := r.plan()
		files := r.files(planned.Object(job.ObjectBundle))
		names := strings.Join(slices.Collect(maps.Keys(files)), "\n")
		r.has(names, "repo/build/code.zip", "repo/envs/app/.terraform.lock.hcl", "modules.json")
		r.lacks(names, "providers", "terraform.tfstate")
		r.lacks(fmt.Sprint(files), planned.ID, planned.Secret, "the-rule's-secret", r.Get().Minted[0].SecretAccessKey, "127.0.0.1")

		// Another machine has none of the first one's files.
		r.must(os.RemoveAll(r.opts.WorkDir))
		r.opts.CacheDir = r.TempDir()
		r.run(r.addApply(planned), job.Succeeded)
		if r.read(r.scratch, "code.zip") != files["repo/build/code.zip"] {
			r.Error("the apply saw another zip")
		}
	})
}

func TestVariables(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.write("main.tf", `
			variable "list" { type = list(string) }
			variable "with-dash" {}
			variable "filed" {}
			variable "rotated" {}
			variable "mine" {}
			variable "ticket" { ephemeral = true }
			variable "filed_ticket" { ephemeral = true }
			resource "terraform_data" "a" {
			  input = "${var.list[1]} ${var.with-dash} ${var.filed} ${var.rotated} ${var.mine}"
			  provisioner "local-exec" {
			    command = "echo ${var.ticket} ${var.filed_ticket} > $SCRATCH/seen; ps -o args= -p $PPID > $SCRATCH/argv"
			  }
			}`)
		r.write("terraform.tfvars", `filed = "automatic"`)
		r.write("../../vars/it's prod.tfvars", "\ufefffiled = \"file\"\r\nfiled_ticket = \"ft\"\r\n")
		r.work.Stack.VarFiles = []string{"vars/it's prod.tfvars"}
		r.opts.Inherit, r.opts.Environ = true, append(r.opts.Environ, "TF_VAR_mine=caller", "TF_VAR_with-dash=loses")
		r.work.Variables = map[string]job.Value{
			"list": {Text: `["x", "y"]`}, "with-dash": {Text: "dash"}, "filed": {Text: "loses"}, "undeclared": {Text: "1"},
			"rotated": {Text: "first-password", Secret: true}, "ticket": {Text: "first-ticket", Secret: true},
		}
		planned := r.plan()
		r.work.Variables["rotated"] = job.Value{Text: "second-password", Secret: true}
		r.work.Variables["ticket"] = job.Value{Text: "second-ticket", Secret: true}
		applied := r.run(r.addApply(planned), job.Succeeded)
		r.has(string(r.Get().State), "y dash file first-password caller")
		r.has(r.read(r.scratch, "seen"), "second-ticket ft")
		r.has(r.read(r.scratch, "argv"), "apply")
		r.lacks(r.read(r.scratch, "argv")+planned.Log()+applied.Log(), "first-", "second-")
	})
}

func TestOpenTofuTakesVariablesBeforeItPlans(t *testing.T) {
	t.Parallel()
	for name, kept := range map[string]bool{"kept": true, "own backend": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, "opentofu")
			if !kept {
				r.ownBackend()
			}
			r.write("m/main.tf", `resource "terraform_data" "hidden" {}`)
			r.write("v.tfvars", `module = "./m"`)
			r.write("main.tofu", `
				variable "module" {}
				variable "passphrase" {}
				terraform {
				  encryption {
				    key_provider "pbkdf2" "k" {
				      passphrase = var.passphrase
				      iterations = 200000
				    }
				    method "aes_gcm" "m" { keys = key_provider.pbkdf2.k }
				    state { method = method.aes_gcm.m }
				  }
				}
				module "m" { source = var.module }
				output "o" { value = 1 }`)
			r.work.Stack.VarFiles = []string{"envs/app/v.tfvars"}
			r.work.Variables = map[string]job.Value{"passphrase": {Text: "long-enough-to-be-a-passphrase", Secret: true}}
			if applied, again := r.deploy().Result(), r.plan().Result(); again.Facts.Changes || applied.Outputs != again.Outputs {
				r.Errorf("plan %+v after apply %+v", again, applied)
			}
			r.lacks(string(r.Get().State), "hidden")
		})
	}
}

func TestSecretsAreMaskedEverywhere(t *testing.T) {
	eachEngine(t, func(r *rig) {
		const password, key = `p@ss "word" with <spaces> that is long enough for the engine to wrap it in an error`, "BEGIN-KEY\nline-one-of-key\nline-two-of-key\n"
		r.work.Variables = map[string]job.Value{"password": {Text: password, Secret: true}, "key": {Text: key, Secret: true}}
		r.write("main.tf", `
			variable "password" {}
			variable "key" {}
			resource "terraform_data" "a" {
			  for_each = toset([var.password])
			  input    = [var.password, var.key, base64encode(var.password), urlencode(var.password), jsonencode({ p = var.password })]
			  provisioner "local-exec" { command = "printenv TF_VAR_key TF_VAR_password; exit 1" }
			}`)
		planned := r.plan()
		applied := r.run(r.addApply(planned), job.Failed)
		for _, text := range []string{planned.Log(), string(planned.Object(job.ObjectSummary)), applied.Log(), applied.Result().Error} {
			r.has(text, "terraform_data.a")
			r.lacks(text, "p@ss", "p%40ss", "long enough", "wrap it", "of-key", base64.StdEncoding.EncodeToString([]byte(password))[:20])
		}
	})
}

func TestErrorsAreTheEnginesOwn(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.write("main.tf", "variable \"db\" {}\n\noutput \"a\" { value = local.missing }\n")
		r.work.Withheld = []string{"db", "OTHER_TOKEN"}
		got := r.run(r.add(job.Preview), job.Failed).Result().Error
		r.has(text.FirstLine(got), "this preview lacks db: ", "unreviewed code")
		r.lacks(got, "OTHER_TOKEN")

		r.work.Variables, r.work.Withheld = map[string]job.Value{"db": {Text: "x"}}, []string{"OTHER_TOKEN"}
		r.opts.Environ = append(r.opts.Environ, "TF_CLI_CONFIG_FILE="+filepath.Join(r.scratch, "missing"))
		got = r.run(r.add(job.Preview), job.Failed).Result().Error
		r.has(text.FirstLine(got), "Reference to undeclared local value")
		r.has(got, "main.tf line 3", "ran without OTHER_TOKEN")
		r.lacks(got, "CLI configuration")
	})
}

func TestADependantReadsItsUpstreamsOutputs(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.work.Stack.Reads = []stack.Read{{Stack: "envs/net", Path: "envs/net/terraform.tfstate"}}
		r.write("main.tf", `
			data "terraform_remote_state" "net" {
			  backend = "local"
			  config  = { path = "../net/terraform.tfstate" }
			}
			output "vpc" { value = data.terraform_remote_state.net.outputs.vpc }
			output "leak" { value = data.terraform_remote_state.net.outputs.db.password }`)
		r.has(r.run(r.add(job.Plan), job.Failed).Result().Error, "envs/net, which has not been applied yet")

		// A link in the file's place is replaced, and not written through.
		r.must(os.MkdirAll(filepath.Join(r.source, "envs/net"), 0o755))
		r.must(os.Symlink(filepath.Join(r.scratch, "outside"), filepath.Join(r.source, "envs/net/terraform.tfstate")))
		r.Set(func(s *brokertest.Shared) {
			s.Outputs = map[string][]byte{"envs/net": []byte(`{"version":4,"serial":1,"lineage":"l","outputs":{"vpc":{"value":"vpc-1","type":"string"},
				"db":{"value":{"password":"upstream-secret"},"type":["object",{"password":"string"}],"sensitive":true}}}`)}
		})
		planned := r.plan()
		shown := r.run(r.addApply(planned), job.Succeeded).Log() + planned.Log() + string(planned.Object(job.ObjectSummary))
		r.has(shown, "vpc-1")
		r.lacks(shown, "upstream-secret")
		r.has(string(r.Get().State), "vpc-1", "upstream-secret")
		if _, err := os.Stat(filepath.Join(r.scratch, "outside")); err == nil {
			r.Error("a file was written outside the job's directory")
		}
	})
}

func TestTheApplyUsesThePlansVersionOfTheEngine(t *testing.T) {
	r := oneEngine(t)
	mirror := enginetest.Serve(t, enginetest.Release{Name: "terraform", Version: "1.1.9"})
	r.opts.Install, r.opts.Environ = true, append(r.opts.Environ, mirror.Env()...)
	r.work.Stack.Version = "~> 1.1.0"
	r.write("main.tf", "terraform {\n  required_version = \"~> 1.1.0\"\n}\noutput \"a\" { value = 1 }")
	planned := r.plan()
	r.work.Stack.Version = ""
	r.run(r.addApply(planned), job.Succeeded)
	r.has(strings.Join(mirror.Calls(), "\n"), "terraform 1.1.9 plan", "terraform 1.1.9 apply")
}

func TestJobsThatCannotStartSayWhy(t *testing.T) {
	for want, spoil := range map[string]func(*rig){
		"has no directory envs/gone": func(r *rig) { r.work.Stack.Dir = "envs/gone" },
		"has no directory ../..":     func(r *rig) { r.work.Stack.Dir = "../.." },
		"terraform":                  func(r *rig) { r.opts.Environ = nil },
		"takes no previews":          func(r *rig) { r.opts.NoPreviews = true },
		"sets TF_DATA_DIR":           func(r *rig) { r.work.Env["TF_DATA_DIR"] = job.Value{Text: "x"} },
		"TF_VAR_a has a NUL":         func(r *rig) { r.work.Variables = map[string]job.Value{"a": {Text: "\x00"}} },
		"nope.tfvars":                func(r *rig) { r.work.Stack.VarFiles = []string{"nope.tfvars"} },
	} {
		t.Run(want, func(t *testing.T) {
			r := oneEngine(t)
			r.write("main.tf", "")
			spoil(r)
			r.has(r.run(r.add(job.Preview), job.Failed).Result().Error, want)
		})
	}
}
