package cli_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"

	"github.com/stepform/stepform/internal/testkit"
)

func monorepo() map[string]string {
	return map[string]string{
		"stepform.yaml":        "version: 1\nstacks:\n  - match: envs/prod\n    depends_on: [envs/network]\n",
		"envs/network/main.tf": resource("network"),
		"envs/prod/main.tf":    "module \"db\" {\n  source = \"../../modules/db\"\n}\n" + resource("prod"),
		"modules/db/main.tf":   resource("db"),
	}
}

func TestStacksAffectedAndGraph(t *testing.T) {
	u := newUser(t, monorepo())
	u.Commit(map[string]string{"modules/db/main.tf": resource("bigger")})

	u.in("envs").run(0, "affected", "--base", "HEAD~", "--json").equalsJSON(
		`{"stacks": [{"path": "envs/prod", "change": "modified", "because": ["modules/db/main.tf"], "after": ["envs/network"]}]}`)
	u.run(0, "affected", "--base", "HEAD~").has("envs/prod  modified  envs/network  modules/db/main.tf")
	u.run(0, "affected", "--base", "HEAD~", "--head", "HEAD~").has("No stack is affected")

	listing := document[map[string]json.RawMessage](u.in(t.TempDir()).run(0, "stacks", "--repo", u.Dir, "--json"))
	output{t: t, stdout: string(listing["stacks"])}.equalsJSON(`[
		{"path": "envs/network", "change": "added", "because": [], "after": []},
		{"path": "envs/prod", "change": "added", "because": [], "after": ["envs/network"]}]`)
	u.run(0, "stacks").has("LEFT OUT", "modules/db").lacks("Warning")

	u.run(0, "graph").has("envs/prod\n  after envs/network\n")
	u.run(0, "graph", "--format", "dot").has(`"envs/network" -> "envs/prod"`)
	u.run(0, "graph", "--format", "mermaid", "--json").has(`"graph": "flowchart LR`, `"after": []`)

	u.Write(map[string]string{"envs/new/main.tf": resource("new")})
	u.run(0, "stacks").has("uncommitted changes are left out: envs/new/")
	u.storedNothing()
}

func TestValidateSeesTheWorkingCopy(t *testing.T) {
	u := newUser(t, monorepo())
	u.run(0, "validate").has("Valid: 2 stacks")
	objects := u.Git("count-objects")

	for _, c := range []struct{ file, text, want string }{
		{"stepform.yaml", "version: 1\nexclud: [x]\n", "stepform.yaml:2:"},
		{"stepform.yaml", "stacks:\n  - {match: envs/prod, depends_on: [envs/network]}\n  - {match: envs/network, depends_on: [envs/prod]}\n", "cycle"},
		{"modules/db/main.tf", resource("db") + "resource {{\n", "modules/db/main.tf:4"},
		{"envs/prod/new.tf", "\nlocals {\n  x = = 1\n}\n", "envs/prod/new.tf:3"},
		{"deployment.yaml", "version: 1\nmax_job: 3\n", "deployment.yaml:2:"},
	} {
		u.Write(map[string]string{c.file: c.text})
		status := u.Git("status", "--porcelain")
		got := document[struct {
			Valid  bool
			Errors []string
		}](u.in("envs").run(1, "validate", "--json").has(c.want))
		if got.Valid || len(got.Errors) != 1 {
			t.Errorf("%s: %+v", c.file, got)
		}
		u.run(0, "validate", "--rev", "HEAD")
		if u.Git("status", "--porcelain") != status || u.Git("count-objects") != objects {
			t.Error("validate wrote to the repository")
		}
		u.Git("checkout", "--", ".")
		u.Git("clean", "-fdq")
	}

	u.Commit(map[string]string{"stepform.yaml": "versio: 1\n", "deployment.yaml": "apiVersion: apps/v1\nkind: Deployment\n"})
	u.run(1, "validate")
	u.Write(map[string]string{"stepform.yaml": "\ufeffversion: 1\r\n"})
	u.run(0, "validate")
	u.in(t.TempDir()).run(1, "validate", "--config", filepath.Join(u.Dir, "deployment.yaml")).has("deployment.yaml:1:")
	u.storedNothing()
}

func TestDoctor(t *testing.T) {
	u := newUser(t, monorepo())
	u.run(0, "doctor").has("terraform", u.data, "has 2 stacks").lacks("failed")
	u.in(t.TempDir()).run(0, "doctor").has("warning", "not a Git repository")
	u.run(1, "doctor", "--data", filepath.Join(u.Dir, "stepform.yaml")).has("failed  data directory")

	onlyGit := t.TempDir()
	if err := os.Symlink(testkit.Program(t, "git"), filepath.Join(onlyGit, "git")); err != nil {
		t.Fatal(err)
	}
	u.with("PATH="+onlyGit).run(1, "doctor", "--json").has(`"error": "engine: `)
}

func TestValidateAsksForAWatchWhereAPathIsUnknown(t *testing.T) {
	u := newUser(t, map[string]string{"app/main.tf": "variable \"p\" {}\noutput \"o\" {\n  value = file(var.p)\n}\n", "policies/a.json": ""})
	u.run(0, "validate").has("app/main.tf:3: cannot tell which path this reads", "name it with watch")
	u.Write(map[string]string{"stepform.yaml": "stacks: [{path: app, watch: [policies]}]\n"})
	u.run(0, "validate").lacks("cannot tell")
}
