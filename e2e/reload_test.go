package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
)

func TestAServerReloadsItsDeployment(t *testing.T) {
	s := newSite(t)
	s.Commit(h.Files{"app/main.tf": value("one")})
	server := s.Serve(t, deploymentWith(` [{match: "**", approval: {team: sre}}]`))
	admin, leaver, joiner := server.As(t, ana), server.As(t, bo), server.As(t, cy)
	id := admin.Run(t, h.Waiting, "run").ID
	file := filepath.Join(s.Home, "deployment.yaml")
	edit := func(says string, pairs ...string) {
		t.Helper()
		raw, err := os.ReadFile(file)
		check(t, err)
		before := strings.Count(server.SoFar().Stderr, says)
		writeFile(t, file, strings.NewReplacer(pairs...).Replace(string(raw)))
		server.Until(t, says, func() bool { return strings.Count(server.SoFar().Stderr, says) > before })
	}

	edit("reloaded", bo+", teams: [sre]", bo)
	leaver.Refused(t, "not in the team sre", "approve", id)

	edit("earlier settings still hold", "admins:", "amdins:")
	h.Eventually(t, "doctor to tell of the bad file", func() bool {
		checks, err := server.Client(t, ana).Doctor(t.Context())
		return err == nil && strings.Contains(checks.Checks[0].Detail, "amdins")
	})
	leaver.Refused(t, "not in the team sre", "approve", id)

	// People change even beside something that needs a restart.
	edit("takes a restart", "amdins:", "admins:", "name: infra", "name: renamed", cy, cy+", teams: [sre]")
	admin.Text(t, h.Done, "suspend", cy, "--reason", "a lost laptop")
	joiner.Refused(t, "suspended", "approve", id)
	h.Contains(t, admin.Text(t, h.Done, "suspend").Stdout, cy, "a lost laptop")
	s.In(s.Home).Text(t, h.Done, "reinstate", cy)
	joiner.With("STEPFORM_TOKEN="+strings.TrimSpace(s.Text(t, h.Done, "token", cy).Stdout)).Run(t, h.Done, "approve", id)

	// The rules, and the polls of the outbox's new workers, are the file's too.
	edit("changed=\"repositories, rules\"", "name: renamed", "name: infra", "{team: sre}", "none", "poll: 0s", "poll: 1s")
	commit := s.Commit(h.Files{"app/main.tf": value("two")})
	h.Eventually(t, "the push to be applied unasked", func() bool {
		return strings.Contains(admin.Text(t, h.Done, "audit", "--commit", commit, "--export").Stdout, "its rule asked nobody")
	})
	h.Contains(t, admin.Text(t, h.Done, "audit", "--search", "reload").Stdout, "people", "rules")
	server.Stop(t)
}
