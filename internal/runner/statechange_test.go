package runner

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/testkit"
)

// records requires a plan to change only the state, in just these ways, and the next after its apply to change nothing.
func (r *rig) records(want ...string) {
	r.Helper()
	planned := r.plan()
	var summary plan.Summary
	r.must(json.Unmarshal(planned.Object(job.ObjectSummary), &summary))
	var got []string
	for _, change := range summary.Resources {
		got = append(got, fmt.Sprintf("%s %s: %s", change.Action, change.Address, change.Reason))
	}
	if facts := planned.Result().Facts; !slices.Equal(got, want) || !facts.Changes || facts.Counts != (plan.Counts{State: len(want)}) {
		r.Fatalf("the plan has %+v and\n%s\nwant\n%s", facts, strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	r.run(r.addApply(planned), job.Succeeded)
	r.work.Bindings = planned.Result().Bindings
	r.rests(job.Plan)
}

func (r *rig) rests(kind job.Kind) {
	r.Helper()
	if j := r.run(r.add(kind), job.Succeeded); j.Result().Facts.Changes {
		r.Fatalf("the %s has changes: %s", kind, j.Object(job.ObjectSummary))
	}
}

// eachBackend runs a test with kept state and with a backend of the stack's own. stored reads the state.
func eachBackend(t *testing.T, engine string, test func(r *rig, stored func() string)) {
	t.Run("kept", func(t *testing.T) {
		t.Parallel()
		r := newRig(t, engine)
		test(r, func() string { return string(r.Get().State) })
	})
	t.Run("own", func(t *testing.T) {
		t.Parallel()
		r := newRig(t, engine)
		file := r.ownBackend()
		test(r, func() string { return r.read(file) })
	})
}

const beforeStateChanges = `
provider "null" {}
provider "null" { alias = "other" }
resource "terraform_data" "a" {}
resource "terraform_data" "b" { depends_on = [null_resource.c] }
resource "null_resource" "c" {}
data "null_data_source" "gone" {}
data "null_data_source" "random" {}
module "m" {
  source   = "./m"
  for_each = toset(["private-key"])
}`

const afterStateChanges = `
provider "null" {}
provider "null" { alias = "other" }
resource "terraform_data" "a" {}
resource "terraform_data" "b" {
  lifecycle { create_before_destroy = true }
}
resource "null_resource" "c" { provider = null.other }
data "null_data_source" "new" {}
data "null_data_source" "random" {}
module "m" {
  source     = "./m"
  for_each   = toset(["private-key"])
  depends_on = [terraform_data.a]
}`

func (r *rig) recordsStateChanges(ofB string) {
	r.Helper()
	r.write("m/main.tf", `resource "terraform_data" "inner" {}`)
	r.write("main.tf", beforeStateChanges)
	planned := r.plan()
	r.run(r.addApply(planned), job.Succeeded)
	r.work.Bindings = planned.Result().Bindings
	r.write("main.tf", afterStateChanges)
	r.rests(job.Drift)
	r.records(
		"record data.null_data_source.gone: the data source is gone",
		"record data.null_data_source.new: the data source is new",
		"record module.m.terraform_data.inner: now depends on terraform_data.a",
		`record null_resource.c: from provider["hashicorp/null"] to provider["hashicorp/null"].other`,
		"record terraform_data.b: "+ofB,
	)
}

func TestAChangeToTheStateAloneIsPlannedAndApplied(t *testing.T) {
	t.Parallel()
	for _, engine := range testkit.EnginesFor(t) {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			eachBackend(t, engine, func(r *rig, stored func() string) {
				r.recordsStateChanges("no longer depends on null_resource.c; create_before_destroy is now true")
				r.has(stored(), `null\"].other`, "create_before_destroy")
			})
		})
	}
}

const encryptionMethods = `
key_provider "pbkdf2" "one" {
  passphrase = "the-first-made-up-passphrase"
  iterations = 200000
  hash_function = "sha256"
}
key_provider "pbkdf2" "two" {
  passphrase = var.passphrase
  iterations = 200000
  hash_function = "sha256"
}
method "aes_gcm" "one" { keys = key_provider.pbkdf2.one }
method "aes_gcm" "two" { keys = key_provider.pbkdf2.two }
method "unencrypted" "none" {}
`

func encryptState(method, fallback string) string {
	return fmt.Sprintf("state {\n  method = method.%s\n  fallback { method = method.%s }\n}\n", method, fallback)
}

func (r *rig) encrypt(settings string) {
	r.write("encryption.tf", "variable \"passphrase\" {}\nterraform {\nencryption {"+encryptionMethods+settings+"}\n}\n")
	r.work.Variables = map[string]job.Value{"passphrase": {Text: "the-second-made-up-passphrase", Secret: true}}
}

func TestEncryptionIsTurnedOnRotatedAndTurnedOff(t *testing.T) {
	t.Parallel()
	eachBackend(t, "opentofu", func(r *rig, stored func() string) {
		r.write("main.tf", `output "o" { value = "plain-marker" }`)
		r.deploy()

		r.encrypt(encryptState("aes_gcm.one", "unencrypted.none"))
		r.rests(job.Drift)
		earlier := ""
		if r.work.Stack.State.Kept {
			earlier = "; earlier versions stay as they are until `stepform state purge " + r.work.Stack.Name + "`"
		}
		r.records("record (the whole state): it will be encrypted with method.aes_gcm.one" + earlier)
		r.lacks(stored(), "plain-marker")

		r.work.Env[job.Encryption] = job.Value{Text: encryptState("aes_gcm.two", "aes_gcm.one")}
		r.records("record (the whole state): it will be encrypted with method.aes_gcm.two" + earlier)
		r.has(stored(), "key_provider.pbkdf2.two")

		r.work.Env[job.Encryption] = job.Value{Text: `{"state": {"method": "method.unencrypted.none", "fallback": {"method": "method.aes_gcm.two"}}}`}
		r.records("record (the whole state): it will no longer be encrypted")
		r.has(stored(), "plain-marker")
	})
}

func TestAnEncryptedPlanHasItsChangesToTheState(t *testing.T) {
	t.Parallel()
	r := newRig(t, "opentofu")
	r.encrypt("state { method = method.aes_gcm.one }\nplan { method = method.aes_gcm.one }\n")
	r.recordsStateChanges("no longer depends on null_resource.c")
}

func TestEncryptionIsReadAsOpenTofuMergesIt(t *testing.T) {
	t.Parallel()
	block := func(settings string) string { return "terraform {\nencryption {\n" + settings + "\n}\n}\n" }
	both := block(encryptState("aes_gcm.one", "unencrypted.none"))
	for name, c := range map[string]struct {
		files map[string]string
		env   string
		want  encryption
	}{
		"none":            {map[string]string{"main.tf": `# fallback`, "notes.txt": both, ".old.tf": both}, "", encryption{}},
		"only the plan's": {map[string]string{"main.tf": block(strings.Replace(encryptState("a.b", "c.d"), "state", "plan", 1))}, "", encryption{}},
		"from Windows":    {map[string]string{"main.tf": "\ufeff" + strings.ReplaceAll(both, "\n", "\r\n")}, "", encryption{"method.aes_gcm.one", true}},
		"an override":     {map[string]string{"z.tf": both, "a_override.tf": block(`state { method = method.aes_gcm["two"] }`)}, "", encryption{"method.aes_gcm.two", true}},
		"a hidden twin":   {map[string]string{"e.tf": both, "e.tofu": block(`state { method = method.aes_gcm.two }`)}, "", encryption{"method.aes_gcm.two", false}},
		"JSON": {
			map[string]string{"e.tf.json": `{"terraform": {"encryption": {"state": {"method": "${method.aes_gcm.one}", "fallback": {"method": "${method.a.b}"}}}}}`},
			"", encryption{"method.aes_gcm.one", true},
		},
		"the environment": {map[string]string{"main.tf": both}, `state { method = method.aes_gcm.two }`, encryption{"method.aes_gcm.two", true}},
	} {
		dir := t.TempDir()
		for file, text := range c.files {
			if err := os.WriteFile(filepath.Join(dir, file), []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if got := readEncryption(dir, c.env); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}
