package migrate

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/hcl/v2"

	"github.com/stepform/stepform/internal/testkit/hcptest"
)

type (
	ws  = hcptest.Workspace
	vs  = []hcptest.Variable
	att = hcptest.Attributes
)

const infra = "acme/infra"

func in(dir string) att { return att{"working-directory": dir} }

func connect(t *testing.T, s *hcptest.Server) *HCPClient {
	t.Helper()
	address, err := ParseHCPAddress(s.URL)
	if err != nil {
		t.Fatal(err)
	}
	c, err := ConnectHCP(address, hcptest.Token, hcptest.Organization)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func try(t *testing.T, s *hcptest.Server, files map[string]string, o HCPOptions) (HCPResult, error) {
	t.Helper()
	tree := fstest.MapFS{}
	for name, text := range files {
		tree[name] = &fstest.MapFile{Data: []byte(text)}
	}
	o.Tree, o.Branch, o.Origin, o.Ignored = tree, "main", "git@git.example.com:Acme/infra.git", func(string) bool { return false }
	return connect(t, s).Convert(t.Context(), o)
}

func converted(t *testing.T, s *hcptest.Server, files map[string]string, o HCPOptions) (HCPResult, string) {
	t.Helper()
	r, err := try(t, s, files, o)
	if err != nil {
		t.Fatal(err)
	}
	config, err := Merge(nil, r.Config)
	if err != nil {
		t.Fatal(err)
	}
	return r, string(config)
}

func has(t *testing.T, text any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprintf("%s", text), part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

// Each level sets the variables from its own onwards, so v<N> shows that level N beats all later ones.
func TestPrecedence(t *testing.T) {
	t.Parallel()
	w, p := []string{"app"}, []string{"core"}
	levels := []hcptest.Set{
		{Priority: true, Global: true}, {Priority: true, Projects: p, Workspaces: w}, {Priority: true, Workspaces: w},
		{Priority: true, Owner: "core", Projects: p}, {Priority: true, Owner: "core", Workspaces: w},
		{Name: "own"},
		{Owner: "core", Workspaces: w, Projects: p}, {Owner: "core", Projects: p},
		{Name: "Zebra", Workspaces: w}, {Name: "apple", Workspaces: w}, {Projects: p}, {Global: true},
	}
	for _, hidden := range []string{"nothing", "acme/varsets", "ws-app/varsets"} {
		app := &ws{Name: "app", Project: "core", Repository: infra}
		s := hcptest.Start(t, app)
		s.Fail(hidden, http.StatusNotFound)
		s.Sets = []hcptest.Set{{Name: "another project's", Priority: true, Projects: []string{"web"}, Variables: vs{{Key: "v5", Value: "no"}}}}
		for level, set := range slices.Backward(levels) {
			for n := 0; n <= level; n++ {
				set.Variables = append(set.Variables, hcptest.Variable{Key: fmt.Sprint("v", n), Value: fmt.Sprint("level ", level)})
			}
			switch set.Name {
			case "own":
				app.Variables = set.Variables
				continue
			case "":
				set.Name = fmt.Sprint(99 - level)
			}
			s.Sets = append(s.Sets, set)
		}
		r, _ := converted(t, s, map[string]string{"main.tf": ""}, HCPOptions{})
		for n := range levels {
			has(t, strings.Join(strings.Fields(string(r.Files[0].Content)), " "), fmt.Sprintf(`v%d = "level %[1]d"`, n))
		}
	}
}

func TestVariables(t *testing.T) {
	t.Parallel()
	s := hcptest.Start(t, &ws{Name: "app", Repository: infra, Variables: vs{
		{Key: "text", Value: "a \"b\" ${c}\n", Description: "Two\nlines"},
		{Key: "zones", Value: `["a", "b"]`, HCL: true},
		{Key: "smuggled", Value: "1\nother = 2", HCL: true},
		{Key: "db_password", Sensitive: true},
		{Key: "key", Value: "-----BEGIN RSA PRIVATE KEY-----\nabc"},
		{Key: "TF_VAR_text", Value: "loses", Env: true},
		{Key: "TF_VAR_size", Value: "1.10", Env: true},
		{Key: "AWS_REGION", Value: "eu-west-1", Env: true},
		{Key: "AWS_SECRET_ACCESS_KEY", Value: "readable-secret", Env: true},
		{Key: "TFC_AWS_RUN_ROLE_ARN", Value: "arn:aws:iam::111111111111:role/run", Env: true},
	}}, &ws{Name: "web", Repository: infra, Attributes: in("web")})
	s.Sets = []hcptest.Set{{Name: "Data dog", Global: true, Variables: vs{{Key: "DD_API_KEY", Env: true, Sensitive: true}}}}
	r, config := converted(t, s, map[string]string{"main.tf": "", "terraform.tfvars": `db_password = "x"`, "web/main.tf": ""}, HCPOptions{})
	has(t, r.Files[0].Content, "# Two lines\n", `"a \"b\" $${c}\n"`, `zones = ["a", "b"]`)
	has(t, config, `size: "1.10"`, "AWS_REGION: eu-west-1")
	has(t, r.Notes, "smuggled is left out", "terraform.tfvars sets db_password", "AWS_SECRET_ACCESS_KEY is reserved", "role/run sets up")
	for _, unwanted := range []string{"readable-secret", "PRIVATE KEY", "loses", "other"} {
		if all := config + string(r.Files[0].Content) + r.Notes.String(); strings.Contains(all, unwanted) {
			t.Errorf("%q is in:\n%s", unwanted, all)
		}
	}
	want := []Secret{
		{"secretsmanager:hcp/acme/sets/data-dog/env/DD_API_KEY", "DD_API_KEY", "env", "the variable set Data dog", []string{".", "web"}},
		{"secretsmanager:hcp/acme/workspaces/app/terraform/db_password", "db_password", "terraform", "the workspace app", []string{"."}},
		{"secretsmanager:hcp/acme/workspaces/app/terraform/key", "key", "terraform", "the workspace app", []string{"."}},
	}
	if diff := cmp.Diff(want, r.Secrets); diff != "" || r.Rules[0].Variables["db_password"].Secret != want[1].Name || r.Rules[1].Env["DD_API_KEY"].Secret != want[0].Name {
		t.Errorf("%s%+v", diff, r.Rules)
	}
}

func TestPlacesAndOrder(t *testing.T) {
	t.Parallel()
	s := hcptest.Start(t,
		&ws{Name: "network", Repository: infra, After: []string{"dns"}, Notified: true, Attributes: att{
			"working-directory": "./network/", "terraform-version": "~> 1.9.0", "trigger-patterns": []string{"/modules/**/*", "[oops"}, "auto-destroy-activity-duration": "7d",
		}},
		&ws{Name: "app-eu", After: []string{"network", "other"}, Variables: vs{{Key: "source", Value: "dns"}}}, &ws{Name: "app-us"},
		&ws{Name: "dns", After: []string{"network"}, Tags: map[string]string{"layer": "dns"}},
		&ws{Name: "release", Repository: infra, Branch: "release", Attributes: att{"working-directory": "release", "trigger-prefixes": []string{"/shared/"}}},
		&ws{Name: "other", Repository: "acme/other"}, &ws{Name: "stray"}, &ws{Name: "mapped"},
	)
	s.PolicySets = []string{"tags"}
	s.Throttle(25)
	files := map[string]string{
		"network/main.tf": "", "release/main.tf": "", "by-hand/main.tf": "",
		"dns/main.tf.json": `{"terraform": {"cloud": {"organization": "acme", "workspaces": {"tags": {"layer": "dns"}}}}}`,
		"app/main.tf": "\ufeffterraform {\r\n  backend \"remote\" {\r\n    workspaces { prefix = \"app-\" }\r\n  }\r\n\r\n  required_version = \">= 1\" # Stays.\r\n}\r\n" +
			`data "tfe_outputs" "up" { workspace = var.source }` + "\n" + `output "a" { value = data.tfe_outputs.up.values.zone_id }`,
		"modules/m/main.tf": "data \"terraform_remote_state\" \"net\" {\n backend = \"remote\"\n config = { workspaces = { name = \"network\" } }\n}\n" +
			`locals { a = data.terraform_remote_state.net.outputs["vpc"] }`,
	}
	r, config := converted(t, s, files, HCPOptions{Map: map[string]string{"mapped": "./by-hand/"}, RemoveBlocks: true})
	var stacks []string
	for _, w := range r.Workspaces {
		stacks = append(stacks, w.Stack)
	}
	if diff := cmp.Diff([]string{"app@app-eu", "app@app-us", "by-hand", "dns", "network", "release"}, stacks); diff != "" {
		t.Error(diff)
	}
	has(t, strings.Join(strings.Fields(config), " "), "exclude: - release@default", "workspaces: - app-eu - app-us", "depends_on: - network - dns",
		"engine_version: ~> 1.9.0 watch: - modules/**/* var_files", "watch: - shared")
	has(t, r.Notes, "other: not imported: it follows the repository acme/other", "stray: not imported", "app-eu: it runs after other", "network: running after dns would make a cycle",
		`"[oops"`, "network: notifications", "network: auto-destroy", "policy set tags", "dns/main.tf.json:1: this cloud block is in JSON")
	has(t, r.Edits[0].Content, "\ufeffterraform {\r\n  required_version = \">= 1\" # Stays.\r\n}\r\n")
	want := [][]ReaderInput{
		{{"up_zone_id", "dns", "zone_id", []string{"data.tfe_outputs.up.values.zone_id"}}},
		{{"up_zone_id", "STACK", "zone_id", []string{"data.tfe_outputs.up.values.zone_id"}}},
		{{"net_vpc", "network", "vpc", []string{`data.terraform_remote_state.net.outputs["vpc"]`}}},
	}
	if diff := cmp.Diff(want, [][]ReaderInput{r.Readers[0].Inputs, r.Readers[1].Inputs, r.Readers[2].Inputs}); diff != "" {
		t.Error(diff)
	}

	// A stack has the same name in a partial import, and the rest cannot run without their states.
	s.Throttle(0)
	r, config = converted(t, s, files, HCPOptions{Only: []string{"*-us"}})
	has(t, config, "match: app@app-us", "- network@default")
	has(t, r.Notes, "app/main.tf:2: this remote backend holds its stack")
}

func TestAWorkspaceOnATerraformThatIsTooOldIsExcluded(t *testing.T) {
	t.Parallel()
	s := hcptest.Start(t,
		&ws{Name: "old", Repository: infra, Attributes: att{"working-directory": "old", "terraform-version": "0.15.5"}},
		&ws{Name: "new", Repository: infra, Attributes: att{"working-directory": "new", "terraform-version": "1.0.0"}})
	r, _ := converted(t, s, map[string]string{"old/main.tf": "", "new/main.tf": ""}, HCPOptions{})
	has(t, r.Config.Exclude, "[old@default]")
	has(t, r.Notes, `old: excluded: "0.15.5" allows only Terraform before 1.0.0`)
}

func TestHCPRefusals(t *testing.T) {
	t.Parallel()
	s := hcptest.Start(t, &ws{Name: "app", Repository: infra, State: "{}"}, &ws{Name: "spare"})
	files := map[string]string{"main.tf": "", "stepform.yaml": "stacks: [{path: ., var_files: [hcp.app.tfvars]}]"}
	for want, o := range map[string]HCPOptions{
		`did you mean "app"?`:             {Only: []string{"ap"}},
		"has no configuration":            {Map: map[string]string{"app": "../up"}},
		"they follow acme/infra":          {VCSRepo: "acme/nope"},
		"no workspace to import here":     {Only: []string{"spare"}},
		"stepform.yaml:1: . was imported": {Map: map[string]string{"spare": "."}},
	} {
		_, err := try(t, s, files, o)
		has(t, err, want)
	}
	r, _ := converted(t, s, files, HCPOptions{})
	states := func() error {
		return connect(t, s).CopyStates(t.Context(), r.Workspaces, func(context.Context, string, []byte) (string, error) { return StateCopied, nil })
	}
	has(t, states(), "app: the download is not a state file")
	s.Fail("current-state-version", http.StatusNotFound)
	has(t, states(), "the token may not read it")

	for _, c := range []struct {
		path   string
		status int
		want   string
	}{
		{"/vars", http.StatusBadGateway, "reading the variables of app: Bad Gateway"},
		{"/varsets", http.StatusNotFound, "the variable sets of app"},
		{"/workspaces", http.StatusUnauthorized, "refused the token"},
	} {
		s.Fail(c.path, c.status)
		_, err := try(t, s, files, HCPOptions{})
		has(t, err, c.want)
		s.Fail(c.path, 0)
	}
	_, err := ParseHCPAddress("http://tfe.example.com")
	has(t, err, "unencrypted")
}

func TestToken(t *testing.T) {
	t.Parallel()
	const host = "my-tfe.example.com"
	home := t.TempDir()
	env := map[string]string{"HOME": home}
	token := func() string {
		token, err := HCPToken(host, func(name string) string { return env[name] })
		return fmt.Sprint(token, " ", err)
	}
	write := func(name, text string) {
		name = filepath.Join(home, name)
		if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil || os.WriteFile(name, []byte(text), 0o600) != nil {
			t.Fatal("cannot write", name)
		}
	}
	has(t, token(), "run `terraform login "+host)
	write(".terraform.d/credentials.tfrc.json", "\ufeff"+`{"credentials": {"other.example.com": {"token": "no"}, "my-tfe.example.com": {"token": "saved"}}}`)
	has(t, token(), "saved <nil>")
	write(".terraformrc", "\ncredentials {{ hidden")
	has(t, token(), ".terraformrc:2: the file does not parse")
	write(".terraformrc", `credentials "my-tfe.example.com" { token = "written" }`)
	has(t, token(), "written <nil>")
	env["TFE_TOKEN"] = "general\n"
	has(t, token(), "general <nil>")
	env["TF_TOKEN_my__tfe_example_com"] = "own"
	has(t, token(), "own <nil>")
}

func FuzzConfiguration(f *testing.F) {
	f.Add("terraform {\n  cloud {\n    workspaces { tags = [\"a\"] }\n  }\n}\n", false)
	f.Add("data \"tfe_outputs\" \"a\" { workspace = \"${var.x}-b\" }\nlocals { a = data.tfe_outputs.a[0].values.b }", false)
	f.Add(`{"terraform": {"backend": {"remote": {"workspaces": [{"name": null}]}}}, "data": {"terraform_remote_state": {"a": {"backend": "remote"}}}}`, true)
	f.Fuzz(func(t *testing.T, text string, json bool) {
		name := "main.tf"
		if json {
			name += ".json"
		}
		d := &directory{texts: map[string][]byte{}}
		d.read(name, []byte(text))
		c := &hcpImport{client: &HCPClient{}}
		for _, r := range d.readers {
			c.report(d, r, "", nil)
		}
		for _, cloudBlock := range d.cloudBlocks {
			rest, ok := without([]byte(text), cloudBlock.block)
			if body, _ := parseHCL(name, rest); ok && len(blocks(body, hcl.BlockHeaderSchema{Type: "terraform"})) == 0 {
				t.Errorf("more than the block went:\n%s", rest)
			}
		}
	})
}
