package renames

import (
	"encoding/base64"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
)

func TestMain(m *testing.M) { h.Main(m) }

const ana = "ana@example.com"

// deployment is one data directory, served with one deployment.yaml after another.
type deployment struct {
	t      *testing.T
	site   *h.Site
	server *h.Server
	user   h.Shell
	env    []string
	// seen is how many deploys the test has looked at.
	seen int
}

// serve takes each repository's name and its other keys.
func (d *deployment) serve(namesAndKeys ...string) {
	d.t.Helper()
	d.stop()
	var repositories, rules string
	for pair := range slices.Chunk(namesAndKeys, 2) {
		repositories += fmt.Sprintf("  - {name: %s, %s}\n", pair[0], pair[1])
		rules += fmt.Sprintf("  - {repository: %s, match: '**', variables: {size: small}, tokens: {vault: {audience: vault, env: JWT}}}\n", pair[0])
	}
	config := "version: 1\npeople: [{email: " + ana + "}]\nadmins: [" + ana + "]\nrepositories:\n" + repositories + "rules:\n" + rules
	d.server = d.site.Serve(d.t, config, d.env...)
	d.user = d.server.As(d.t, ana)
}

func (d *deployment) stop() {
	if d.server != nil {
		d.server.Stop(d.t)
		d.server = nil
	}
}

func polled(dir string) string { return fmt.Sprintf("url: %q, poll: 1s", dir) }

// deploys lists those that a hold has failed, or else the others, newest first.
func (d *deployment) deploys(held bool) []api.Run {
	all, _ := d.server.Client(d.t, ana).Runs(d.t.Context(), api.RunFilter{Limit: 100})
	return slices.DeleteFunc(all.Runs, func(r api.Run) bool { return r.Kind != run.Deploy || strings.Contains(r.Error, " is held") != held })
}

// next waits for the next deploy to have the status.
func (d *deployment) next(status run.Status) h.Run {
	d.t.Helper()
	var all []api.Run
	d.server.Until(d.t, "another deploy", func() bool { all = d.deploys(false); return len(all) > d.seen })
	d.seen++
	return d.user.Await(d.t, all[len(all)-d.seen].ID, status)
}

// apply approves the next deploy.
func (d *deployment) apply() {
	d.t.Helper()
	d.user.Run(d.t, h.Done, "approve", d.next(run.Waiting).ID)
}

// held waits for a deploy to fail for a hold that offers just these ids, and for no other to be under way.
func (d *deployment) held(name string, ids ...string) {
	d.t.Helper()
	d.server.Until(d.t, fmt.Sprintf("a hold of %s that offers %q", name, ids), func() bool {
		return slices.ContainsFunc(d.deploys(true), func(r api.Run) bool {
			var offered []string
			for _, match := range regexp.MustCompile("`id: ([^`]+)`").FindAllStringSubmatch(r.Error, -1) {
				offered = append(offered, match[1])
			}
			return r.Repository == name && slices.Equal(offered, ids)
		}) && len(d.deploys(false)) == d.seen
	})
}

// resource stands for a real object. Its creation is logged, with the job's token.
func (d *deployment) resource(name string) h.Files {
	return h.Files{
		"app/variables.tf": `variable "size" { default = "" }`,
		"app/" + name + ".tf": fmt.Sprintf(`resource "terraform_data" %[1]q {
  triggers_replace = [var.size, abspath(".")]
  provisioner "local-exec" { command = "echo %[1]s $JWT >>%[2]s" }
}`, name, d.site.Mark("created")),
	}
}

// created requires these creations, each as the resource and the repository in its token's subject.
func (d *deployment) created(want ...string) {
	d.t.Helper()
	log, _ := os.ReadFile(string(d.site.Mark("created")))
	var got []string
	for line := range strings.Lines(string(log)) {
		words := strings.Fields(line)
		claims, _ := base64.RawURLEncoding.DecodeString(strings.Split(words[1], ".")[1])
		id := regexp.MustCompile(`"sub":"repo:([^:]+):`).FindStringSubmatch(string(claims))[1]
		h.Contains(d.t, string(claims), `"repository":"`+id+`"`)
		got = append(got, words[0]+" "+id)
	}
	if !slices.Equal(got, want) {
		d.t.Errorf("created %q, want %q", got, want)
	}
}

// connect serves the site's repository as infra, and applies one resource.
func connect(t *testing.T, s *h.Site) *deployment {
	t.Helper()
	d := &deployment{t: t, site: s}
	s.Commit(h.Files{"README.md": "Infra"})
	d.serve("infra", polled(s.Dir))
	d.next(run.Succeeded)
	s.Commit(d.resource("db"))
	d.apply()
	return d
}
