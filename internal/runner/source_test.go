package runner

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/testkit"
)

// output returns an output of the kept state, as JSON on one line.
func (r *rig) output(name string) string {
	r.Helper()
	outputs, err := plan.StateOutputs(r.Get().State)
	r.must(err)
	var line bytes.Buffer
	r.must(json.Compact(&line, outputs[name].Value))
	return line.String()
}

func (r *rig) equal(what, got, want string) {
	r.Helper()
	if got != want {
		r.Errorf("%s is\n%s\nwant\n%s", what, got, want)
	}
}

// survey is what a program can tell of a clone.
const survey = `cd "$(git rev-parse --show-toplevel)" && git rev-parse HEAD && git rev-parse --abbrev-ref HEAD && git log -1 --format='%an %s' &&
git config remote.origin.url && git diff-index --quiet HEAD && git status --porcelain && git show HEAD:boot.ps1 && git fsck --no-dangling &&
git ls-files -z | xargs -0 ls -ld | cut -c1-10 && git ls-files -z | xargs -0 cksum`

func TestAJobHasWhatAFreshCloneHas(t *testing.T) {
	r := oneEngine(t)
	repo := testkit.NewRepo(t)
	repo.Git("checkout", "-qb", "release/prod")
	repo.Write(map[string]string{"bin/run": "#!/bin/sh\n"})
	r.must(os.Chmod(filepath.Join(repo.Dir, "bin/run"), 0o755))
	r.must(os.Symlink("boot.ps1", filepath.Join(repo.Dir, "link")))
	repo.Commit(map[string]string{
		".gitattributes": "*.ps1 text eol=crlf\nid.txt ident\nleft export-ignore\nsubst export-subst\n",
		"boot.ps1":       "a\nb\n", "id.txt": "$Id$\n", "left": "in\n", "subst": "$Format:%H$\n", "équipe/other/main.tf": aStack, "survey": survey,
		"envs/app/main.tf": `resource "terraform_data" "a" {
		  provisioner "local-exec" { command = "sh ../../survey >$SCRATCH/seen && cp -p ../../left $SCRATCH" }
		}`,
	})
	clone := filepath.Join(t.TempDir(), "clone")
	repo.Git("clone", "-q", repo.Dir, clone)
	want := repo.Git("-C", clone, "-c", "alias.survey=!sh survey", "survey")

	began := time.Now().Add(-time.Second)
	r.run(r.addApply(r.planCheckout(job.Source{URL: repo.Dir})), job.Succeeded)
	r.equal("the clone", strings.TrimSpace(r.read(r.scratch, "seen")), want)
	r.has(want, "release/prod", "-rwxr-xr-x", "lrwx", " 6 boot.ps1")
	if info, err := os.Stat(filepath.Join(r.scratch, "left")); err != nil || info.ModTime().Before(began) {
		r.Errorf("a file is older than its checkout: %v", err)
	}
}

func TestTheConfigurationSeesNothingOfOurs(t *testing.T) {
	const sees = `
		variable "password" { sensitive = true }
		output "files" { value = setsubtract(fileset("../..", "**"), fileset("../..", ".git/**")) }
		resource "terraform_data" "a" {
		  input = var.password
		  provisioner "local-exec" { command = "find ../.. -name .git -prune -o -type f -print >$SCRATCH/seen" }
		}`
	eachEngine(t, func(r *rig) {
		r.work.Inputs = job.Exports{"password": {Value: []byte(`"made-up-secret"`), Sensitive: true}}
		// A script still finds the state.
		r.work.Hooks = flow.Hooks{Before: scripts(`"$STEPFORM_ENGINE" state pull`), After: scripts(`"$STEPFORM_ENGINE" state pull`)}
		r.write("main.tf", sees)
		r.has(r.deploy().Log(), `"lineage"`)
		r.equal("the plan's listing", r.output("files"), `["envs/app/main.tf"]`)
		r.equal("the apply's listing", r.read(r.scratch, "seen"), "../../envs/app/main.tf\n")
		r.has(string(r.Get().State), "made-up-secret")
	})
}

func TestAStandInForANewWorkspaceIsNotSeen(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.ownBackend()
		r.work.Stack.Workspace, r.work.Stack.BackendConfig["workspace_dir"] = "eu", r.scratch
		r.write("main.tf", `output "files" { value = "${terraform.workspace}: ${join(" ", fileset(".", "**"))}" }`)
		r.has(r.run(r.add(job.Preview), job.Succeeded).Log(), "does not exist yet", `"eu: .terraform/environment backend.tf main.tf"`)
		r.write("main.tf", `output "files" { value = var.none }`)
		r.has(r.run(r.add(job.Preview), job.Failed).Result().Error, "undeclared input variable")
	})
}

func TestABundleCarriesOnlyWhatPlanningChanged(t *testing.T) {
	r := oneEngine(t)
	large := make([]byte, 1<<20)
	_, _ = rand.Read(large)
	r.write("../../large", string(large))
	for _, name := range []string{"edited", "same size", "gone", "moded", "was a file", "was a directory/inner", "emptied/inner"} {
		r.write("../../data/"+name, "committed")
	}
	const list = `cd ../../data && find . -exec ls -ld {} + | cut -c1-10 | sort && find . | sort && find . -type f | sort | xargs -I @ cat @`
	r.work.Hooks = flow.Hooks{Before: scripts(`cd ../../data && echo more >>edited && cp -p "same size" ../old && printf COMMITTED >"same size" &&
		touch -r ../old "same size" && rm -r gone "was a file" "was a directory" emptied/inner && chmod 600 moded && mkdir -p "was a file" new/empty &&
		ln -s edited "was a directory" && echo new >new/file && git status >/dev/null`, list+` >/dev/null; (cd "$STEPFORM_DIR" && `+list+`) >$SCRATCH/planned`)}
	r.provision("(" + list + ") >$SCRATCH/applied")
	planned := r.plan()
	r.work.Hooks = flow.Hooks{}
	r.run(r.addApply(planned), job.Succeeded)
	r.equal("the apply's tree", r.read(r.scratch, "applied"), r.read(r.scratch, "planned"))
	r.has(r.read(r.scratch, "applied"), "COMMITTED", "./new/empty")

	names := slices.DeleteFunc(slices.Sorted(maps.Keys(r.files(planned.Object(job.ObjectBundle)))), func(name string) bool { return !strings.HasPrefix(name, "repo/") })
	r.equal("the bundle", fmt.Sprint(names), "[repo/data/edited repo/data/moded repo/data/new/file repo/data/same size repo/old]")
}

func TestTheDigestCoversTheClone(t *testing.T) {
	r := oneEngine(t)
	r.provision("sh script")
	r.write("script", "true")
	planned := r.plan()
	r.write("script", "touch $SCRATCH/ran")
	other := r.add(job.Plan)
	for _, part := range []job.Object{job.ObjectSource, job.ObjectTree} {
		work, objects := r.work, planned.Planned()
		work.Digest, work.Engine, objects[part] = planned.Result().Digest, planned.Result().Engine, other.Object(part)
		r.has(r.run(r.offer(job.Apply, work, objects), job.Failed).Result().Error, string(part), "altered")
	}
	r.nothingRan()
}

func TestASourceOfFormat1IsPlannedAndApplied(t *testing.T) {
	r := oneEngine(t)
	r.write("../../data", "stored")
	r.provision("cp ../../data $SCRATCH")
	var files bytes.Buffer
	r.must(archive.Tree.Pack(&files, r.source, nil))
	planned := r.run(r.offer(job.Plan, r.work, map[job.Object][]byte{job.ObjectSource: files.Bytes()}), job.Succeeded)
	r.run(r.addApply(planned), job.Succeeded)
	r.equal("the file", r.read(r.scratch, "data"), "stored")
}

func TestKeptStateHasTheStacksWorkspace(t *testing.T) {
	eachEngine(t, func(r *rig) {
		origin := testkit.NewRepo(t)
		origin.Commit(map[string]string{"names.tf": `output "prefix" { value = terraform.workspace }`})
		r.write("module.tf", fmt.Sprintf("module \"remote\" { source = \"git::file://%s\" }\noutput \"o\" { value = module.remote.prefix }", origin.Dir))
		r.work.Stack.Workspace = "eu"
		r.deploy()
		r.provision(filepath.Base(r.program) + " output -raw o >$SCRATCH/read")
		r.deploy()
		r.equal("the workspace", r.output("o")+r.read(r.scratch, "read"), `"eu"eu`)
	})
}

func TestAnUncommittedLockFileStopsAPlanThatWouldUseOtherProviders(t *testing.T) {
	r := oneEngine(t)
	r.write("main.tf", `resource "null_resource" "a" {}`)
	lock := r.files(r.plan().Object(job.ObjectBundle))["repo/envs/app/.terraform.lock.hcl"]
	local := testkit.NewRepo(t)
	r.work.WorkingCopy = local.Dir
	local.Write(map[string]string{"envs/app/.terraform.lock.hcl": lock})
	r.plan()
	local.Write(map[string]string{"envs/app/.terraform.lock.hcl": `provider "registry.terraform.io/hashicorp/null" { version = "2.1.2" }`})
	r.has(r.run(r.add(job.Plan), job.Failed).Result().Error, "envs/app/.terraform.lock.hcl", "null at 2.1.2")
	r.write(".terraform.lock.hcl", lock)
	r.plan()
}

func TestAProvisionersOwnEngineReadsKeptState(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.write("output.tf", `
			resource "null_resource" "first" {}
			output "o" { value = "from-the-state" }`)
		r.deploy()
		program := filepath.Base(r.program)
		r.provision(fmt.Sprintf("{ %s output -raw o && %[1]s state show -no-color null_resource.first && cd $SCRATCH && %[1]s output -json; } >$SCRATCH/read", program))
		r.deploy()
		r.has(r.read(r.scratch, "read"), "from-the-state", `resource "null_resource" "first"`, "\n{}\n")
	})
}

func TestAModuleFromGitIsStillItsOwnRepositoryInTheApply(t *testing.T) {
	r := oneEngine(t)
	origin := testkit.NewRepo(t)
	commit := origin.Commit(map[string]string{"main.tf": `resource "terraform_data" "a" {
	  provisioner "local-exec" {
	    working_dir = path.module
	    command     = "git rev-parse HEAD >$SCRATCH/commit"
	  }
	}`})
	r.write("main.tf", fmt.Sprintf(`module "remote" { source = "git::file://%s" }`, origin.Dir))
	r.deploy()
	r.equal("the module's commit", r.read(r.scratch, "commit"), commit+"\n")
}
