package cli_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stepform/stepform/internal/api"
)

func stateFile(lineage string, serial int) string {
	return fmt.Sprintf(`{"version": 4, "terraform_version": "1.5.0", "serial": %d, "lineage": %q, "outputs": {}, "resources": []}`+"\n", serial, lineage)
}

func TestStateCommands(t *testing.T) {
	u := newUser(t, map[string]string{"envs/prod/main.tf": resource("prod")})
	u.run(0, "state", "history", "envs/prod", "--json").equalsJSON(`{"versions": []}`)
	u.run(1, "state", "pull", "envs/prod")
	u.run(1, "state", "push", "envs/prd").has("did you mean envs/prod?")
	u.run(1, "state", "push", "envs/prod").has("standard input")
	u.run(1, "state", "push", "envs/prod", "missing.tfstate").has("missing.tfstate")
	u.run(1, "state", "push", "envs/prod", "envs/prod/main.tf").has("reading envs/prod/main.tf")

	saved := "\ufeff" + stateFile("one", 1)
	u.Write(map[string]string{"envs/prod/terraform.tfstate": saved})
	u.in("envs/prod").run(0, "state", "push", ".").has("Pushed envs/prod/terraform.tfstate as version 1")
	if after, _ := os.ReadFile(filepath.Join(u.Dir, "envs/prod/terraform.tfstate")); string(after) != saved {
		t.Errorf("the state file became %q", after)
	}
	u.piping(stateFile("two", 5)).run(1, "state", "push", "envs/prod", "-").has("lineage")
	u.piping(stateFile("two", 5)).run(0, "state", "push", "envs/prod", "-", "--force")

	elsewhere := u.in(t.TempDir())
	elsewhere.run(0, "state", "pull", "./envs/prod/", "--json").equalsJSON(stateFile("two", 5))
	if got := elsewhere.run(0, "state", "pull", "envs/prod", "--version", "1").stdout; got != stateFile("one", 1) {
		t.Errorf("version 1 is %q", got)
	}
	if got := document[api.StateHistory](u.run(0, "state", "history", "envs/prod", "--json")); len(got.Versions) != 2 || got.Versions[0].Serial != 5 {
		t.Errorf("history = %+v", got)
	}
	u.run(0, "state", "history", "envs/prod").has("push by ops@example.com")
	u.run(0, "state", "unlock", "envs/prod", "--json").equalsJSON(`{"lock": null}`)

	backend := func(name string) string {
		return fmt.Sprintf("terraform {\n  backend \"s3\" {\n    bucket = \"b\"\n    key = %q\n  }\n}\n", name)
	}
	u.Commit(map[string]string{"envs/prod/backend.tf": backend("prod"), "envs/own/main.tf": backend("own")})
	u.run(1, "state", "pull", "envs/own").has("its own s3 backend")
	u.run(1, "state", "push", "envs/prod").has("its own s3 backend")
	u.run(0, "state", "pull", "envs/prod").has(`"two"`)

	u.Commit(map[string]string{"stepform.yaml": "broken: ["})
	u.run(0, "state", "pull", "envs/prod").has(`"two"`)
}
