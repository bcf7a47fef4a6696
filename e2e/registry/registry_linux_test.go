package registry

import (
	"archive/tar"
	"bufio"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/registry"
	"github.com/stepform/stepform/internal/run"
)

const (
	admin = "admin@example.com"
	dev   = "dev@example.com"
	owner = "owner@example.com"
)

const config = `version: 1
repositories: [{name: infra, url: $REPO, poll: 1s}]
people:
  - {email: admin@example.com}
  - {email: dev@example.com, teams: [developers]}
  - {email: owner@example.com, teams: [platform]}
admins: [admin@example.com]
access: [{match: "**", teams: {developers: planner, platform: approver}}]
rules: [{match: "**", approval: {team: platform}}]
registry:
  - {module: acme/vault/aws, read: [platform], publish: [platform]}
  - {module: "acme/*/aws", repository: infra, directory: "modules/*", tag_prefix: "*/", read: [developers, platform]}
`

func module(version string) harness.Files {
	return harness.Files{"modules/vpc/main.tf": fmt.Sprintf(`variable "cidr" { default = "10.0.0.0/16" }
output "release" { value = "release %s" }
`, version)}
}

func (s *server) call(label, name, constraint string) string {
	return fmt.Sprintf("module %q {\n  source = \"%s/acme/%s/aws\"\n  version = %q\n}\n", label, s.host, name, constraint)
}

func TestModulesFromTagsToJobs(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, site *harness.Site) {
		// These are tagged before the deployment exists.
		site.Write(harness.Files{"stepform.yaml": "version: 1\nexclude: [\"modules/**\"]\n", "sibling/versions.tf": "terraform {}\n", "modules/vpc/README.md": "# VPC\n"})
		must(t, os.Symlink("../../sibling/versions.tf", filepath.Join(site.Dir, "modules/vpc/versions.tf")))
		site.Commit(module("1.0.0"))
		site.Git("tag", "vpc/v1.0.0")
		site.Commit(module("1.1.0"))
		site.Git("tag", "-a", "-m", "annotated", "vpc/1.1.0")
		seen := filepath.Join(site.Home, "seen")
		site.WrapEngine(t, `[ "$1" = init ] && cp "$TF_CLI_CONFIG_FILE" `+seen+` && cat `+seen+"\nexec \"$ENGINE\" \"$@\"")
		s := serve(t, site, config)
		asDev, asOwner := s.as(t, dev), s.as(t, owner)
		show := func() api.RegistryDetail {
			return harness.JSON[api.RegistryDetail](t, asDev, harness.Done, "module", "show", "acme/vpc/aws")
		}
		harness.Eventually(t, "the old tags", func() bool { return len(show().Versions) == 2 })

		s.Commit(module("1.2.0-beta.1"))
		s.Git("tag", "vpc/v1.2.0-beta.1")
		s.Git("tag", "-f", "vpc/v1.0.0")
		harness.Eventually(t, "the new tag and the moved one", func() bool { d := show(); return len(d.Versions) == 3 && len(d.Problems) == 1 })
		harness.Contains(t, asDev.Text(t, harness.Done, "module", "show", "acme/vpc/aws").Stdout, `version = "~> 1.1.0"`, "cidr", "never changes")

		vault := write(t, t.TempDir(), harness.Files{"main.tf": `output "release" { value = "vault" }`})
		asDev.Refused(t, "no module", "module", "publish", "acme/vault/aws", "1.0.0", vault)
		asOwner.Refused(t, "name the module's directory", "module", "publish", "acme/vault/aws", "1.0.0")
		harness.Contains(t, asOwner.Text(t, harness.Done, "module", "publish", "acme/vault/aws", "1.0.0", vault, "--dry-run").Stdout, "main.tf")
		asOwner.In(vault).Text(t, harness.Done, "module", "publish", "acme/vault/aws", "v1.0.0")
		asOwner.Refused(t, "never changes", "module", "publish", "acme/vault/aws", "1.0.0", "modules/vpc", "--dry-run")
		asDev.Refused(t, "no team that may publish", "module", "publish", "acme/vpc/aws", "9.0.0", vault, "--dry-run")
		harness.Lacks(t, asDev.Text(t, harness.Done, "module", "list").Stdout, "vault")

		s.byHand(t)
		s.inJobs(t, asOwner, seen)
		if uses := show().UsedBy; !slices.Equal(uses, []api.RegistryUse{{Repository: "infra", Stack: "app", Constraint: "~> 1.0"}}) {
			t.Errorf("the module is used by %v", uses)
		}
		published := slices.DeleteFunc(s.as(t, admin).Audit(t), func(e api.RunEvent) bool { return e.Action != "publish" })
		if len(published) != 4 || !slices.ContainsFunc(published, func(e api.RunEvent) bool { return e.Actor == owner }) {
			t.Errorf("the audit trail has %+v", published)
		}
	})
}

// byHand is a developer at a laptop.
func (s *server) byHand(t *testing.T) {
	home := t.TempDir()
	dir := write(t, t.TempDir(), harness.Files{"main.tf": s.call("old", "vpc", "< 1.1") + s.call("new", "vpc", "~> 1.0") + s.call("beta", "vpc", "1.2.0-beta.1")})
	if out, err := s.engine(t, home, dir, "init").CombinedOutput(); err == nil || !strings.Contains(string(out), "401") {
		t.Fatalf("init with no token: %v\n%s", err, out)
	}
	token := s.login(t, home)
	if out, err := s.engine(t, home, dir, "init").CombinedOutput(); err != nil {
		t.Fatalf("init: %v\n%s", err, out)
	}
	for file, want := range map[string]string{"old/main.tf": "release 1.0.0", "new/main.tf": "release 1.1.0", "beta/main.tf": "release 1.2.0-beta.1", "new/versions.tf": "terraform {}"} {
		text, err := os.ReadFile(filepath.Join(dir, ".terraform/modules", file))
		must(t, err)
		harness.Contains(t, string(text), want)
	}
	for path, want := range map[string]int{"/api/v1/runs": http.StatusUnauthorized, registry.ModulesPath + "acme/vault/aws/1.0.0/download": http.StatusNotFound} {
		if got := s.status(t, path, token); got != want {
			t.Errorf("with the engine's token, %s answers %d", path, got)
		}
	}
}

// login plays the person and the browser of `terraform login`, and returns the token that it saved.
func (s *server) login(t *testing.T, home string) string {
	// Terraform leaves this to its check for updates, which is turned off.
	must(t, os.MkdirAll(filepath.Join(home, ".terraform.d"), 0o700))
	cmd := s.engine(t, home, home, "login", s.host)
	cmd.Stdin = strings.NewReader("yes\n")
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	cmd.Stderr = cmd.Stdout
	must(t, cmd.Start())
	var said, address string
	for lines := bufio.NewScanner(stdout); address == "" && lines.Scan(); said += lines.Text() + "\n" {
		address = regexp.MustCompile(`https://\S+/auth/authorize\?[^\s\x1b]+`).FindString(lines.Text())
	}
	if address == "" {
		t.Fatalf("login gave no address:\n%s", said)
	}
	visit := func(method, address string) (http.Header, string) {
		request, err := http.NewRequestWithContext(t.Context(), method, address, nil)
		must(t, err)
		response, err := s.browser.Do(request)
		must(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if must(t, err); response.StatusCode != http.StatusOK {
			t.Fatalf("%s answers %s", response.Request.URL.Path, response.Status)
		}
		return response.Header, string(body)
	}
	visit(http.MethodPost, harness.JSON[api.ConsoleLink](t, s.Shell, harness.Done, "console", dev, "--no-browser").URL)
	_, question := visit(http.MethodGet, address)
	harness.Contains(t, question, "reads modules as", dev)
	header, _ := visit(http.MethodPost, address)
	// The engine may close its listener before it has answered, so its exit says how this went.
	if response, err := s.browser.Get(strings.TrimPrefix(header.Get("Refresh"), "0; url=")); err == nil {
		response.Body.Close()
	}
	rest, _ := io.ReadAll(stdout)
	if err := cmd.Wait(); err != nil {
		t.Fatalf("login: %v\n%s", err, rest)
	}
	_, page := visit(http.MethodGet, s.url+"/modules/acme/vpc/aws")
	harness.Contains(t, page, "<h1>VPC</h1>", s.host+"/acme/vpc/aws")

	var saved struct {
		Credentials map[string]struct{ Token string }
	}
	text, err := os.ReadFile(filepath.Join(home, ".terraform.d", "credentials.tfrc.json"))
	must(t, err)
	must(t, json.Unmarshal(text, &saved))
	return saved.Credentials[s.host].Token
}

// inJobs deploys a stack whose module everyone who sees it may read, and one whose module they may not.
func (s *server) inJobs(t *testing.T, asOwner harness.Shell, seen string) {
	commit := s.Commit(harness.Files{
		"app/main.tf":    s.call("vpc", "vpc", "~> 1.0") + `output "release" { value = module.vpc.release }`,
		"sneaky/main.tf": s.call("vault", "vault", "1.0.0") + `output "release" { value = module.vault.release }`,
	})
	var deploy api.Run
	harness.Eventually(t, "the deploy", func() bool {
		runs := asOwner.Runs(t)
		i := slices.IndexFunc(runs, func(r api.Run) bool { return r.Commit == commit && r.Status == run.Waiting })
		if i >= 0 {
			deploy = asOwner.Show(t, runs[i].ID).Run
		}
		return i >= 0 && slices.ContainsFunc(deploy.Stacks, func(s api.Stack) bool { return s.Status == run.Failed })
	})
	text, err := os.ReadFile(seen)
	must(t, err)
	token := regexp.MustCompile(`sfjob_[^"]+`).FindString(string(text))
	harness.Contains(t, string(text), "filesystem_mirror", "sfjob_")
	if got := s.status(t, registry.ModulesPath+"acme/vpc/aws/versions", token); got != http.StatusUnauthorized {
		t.Errorf("the token of a job that has ended gets %d", got)
	}
	asOwner.Text(t, harness.Failed, "approve", deploy.ID)
	ended := asOwner.Await(t, deploy.ID, run.RunFailed).Want(t, harness.Stacks{"app": run.Applied, "sneaky": run.Failed})
	harness.Contains(t, ended.Stack(t, "sneaky").Error, `no module "acme/vault/aws" that this job of sneaky may read`)
	log := asOwner.Log(t, deploy.ID, "app")
	harness.Contains(t, log, "release 1.1.0", `credentials "`+s.host)
	harness.Lacks(t, log, "sfjob_")

	bundles, err := filepath.Glob(filepath.Join(s.Data, "objects/runs", deploy.ID, "*/*/bundle.tar.gz"))
	if must(t, err); len(bundles) != 1 {
		t.Fatalf("the bundles are %v", bundles)
	}
	f, err := os.Open(bundles[0])
	must(t, err)
	defer f.Close()
	zipped, err := gzip.NewReader(f)
	must(t, err)
	var all strings.Builder
	for files := tar.NewReader(zipped); err == nil; _, err = files.Next() {
		_, _ = io.Copy(&all, files)
	}
	harness.Contains(t, all.String(), "release 1.1.0")
	harness.Lacks(t, all.String(), "sfjob_")
}
