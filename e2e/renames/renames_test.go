package renames

import (
	"path/filepath"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/store/sqlite"
	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/testkit/githubtest"
)

func copyOf(t *testing.T, s *h.Site) *testkit.Repo {
	other := testkit.NewRepo(t)
	other.Git("pull", "--quiet", s.Dir, "HEAD")
	return other
}

func TestARenameOrANewAddressKeepsEverything(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		d := connect(t, s)
		s.Commit(d.resource("cache"))
		waiting := d.next(run.Waiting)
		d.user.Text(t, h.Done, "freeze", "app", "--reason", "moving")
		d.user.Text(t, h.Done, "signal", "ready")

		d.serve("platform", polled(s.Dir))
		if r := d.user.Show(t, waiting.ID); r.Repository != "platform" {
			t.Errorf("the waiting run is of %s", r.Repository)
		}
		d.user.Refused(t, `unknown repository "infra": there is platform`, "state", "pull", "app", "--repository", "infra")
		if signals, err := d.server.Client(t, ana).Signals(t.Context(), "platform"); err != nil || len(signals.Signals) != 1 || signals.Signals[0].Repository != "platform" {
			t.Errorf("the signals are %+v: %v", signals, err)
		}
		d.user.Text(t, h.Done, "unfreeze", "app")
		d.user.Run(t, h.Done, "approve", waiting.ID).Want(t, h.Stacks{"app": run.Applied})
		d.user.Run(t, h.Done, "run").Want(t, h.Stacks{})
		d.seen++
		h.Contains(t, d.user.Start(t, "doctor").Wait(t).Output(), "its id is infra")

		// A change lands while it moves.
		d.stop()
		moved := copyOf(t, s)
		moved.Commit(d.resource("queue"))
		d.serve("platform", polled(moved.Dir))
		d.apply()
		d.created("db infra", "cache infra", "queue infra")
		if dirs, _ := filepath.Glob(filepath.Join(s.Data, "objects", "state", "*")); len(dirs) != 1 || filepath.Base(dirs[0]) != "infra" {
			t.Errorf("the states are in %q", dirs)
		}
		// A working copy at the old address is still no repository of its own.
		h.Contains(t, s.Text(t, h.Done, "state", "pull", "app").Stdout, `"queue"`)
	})
}

func TestARepositoryInDoubtIsHeldUntilItHasAnID(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		d := connect(t, s)
		s.Commit(d.resource("cache"))
		waiting := d.next(run.Waiting)

		moved := copyOf(t, s)
		d.serve("platform", polled(moved.Dir))
		d.held("platform", "infra", "platform")
		h.Contains(t, d.user.Text(t, h.Failed, "doctor").Output(), "`id: infra`")
		d.user.Refused(t, "is held", "freeze", "--reason", "it would be lost")
		d.user.Refused(t, "is held", "approve", waiting.ID)

		d.serve("platform", "id: infra, "+polled(moved.Dir))
		d.user.Run(t, h.Done, "approve", waiting.ID)

		// The old name goes to an unrelated repository.
		other := testkit.NewRepo(t)
		other.Commit(h.Files{"README.md": "Another"})
		d.serve("platform", polled(moved.Dir), "infra", polled(other.Dir))
		d.held("infra", "infra-2")
		d.serve("platform", polled(moved.Dir), "infra", "id: infra-2, "+polled(other.Dir))
		d.next(run.Succeeded)
		other.Commit(d.resource("web"))
		r := d.next(run.Waiting)
		r.Has(t, "app", run.AwaitingApproval, plan.Counts{Add: 1})

		// The two swap names, and one answer settles both.
		d.stop()
		moved.Commit(d.resource("queue"))
		d.serve("infra", polled(moved.Dir), "platform", polled(other.Dir))
		d.held("infra", "infra", "infra-2", "infra-3")
		d.held("platform", "infra-2", "infra", "platform-2")
		d.serve("infra", "id: infra, "+polled(moved.Dir), "platform", polled(other.Dir))
		d.user.Run(t, h.Done, "approve", r.ID)
		d.apply()
		d.created("db infra", "cache infra", "web infra-2", "queue infra")
	})
}

func TestARenameTogetherWithAnUpgradeCreatesNothingTwice(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		d := connect(t, s)
		d.stop()
		// Earlier releases recorded no identities.
		table, err := sqlite.Open(filepath.Join(s.Data, "records.db"), func() {})
		if err != nil {
			t.Fatal(err)
		}
		if err := store.Remove(t.Context(), table, records.IdentitiesKey); err != nil || table.Close() != nil {
			t.Fatal("removing the identities: ", err)
		}
		s.Commit(d.resource("cache"))
		d.serve("platform", polled(s.Dir))
		d.held("platform", "infra", "platform")
		d.serve("platform", "id: infra, "+polled(s.Dir))
		d.apply()
		d.created("db infra", "cache infra")
	})
}

func TestGitHubKnowsARepositoryAfterATransferAndFromItsReplacement(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		hub := githubtest.New(t)
		repo := hub.NewRepo("acme/infra", h.Files{"README.md": "Infra"})
		d := &deployment{t: t, site: s, env: []string{"APP=" + hub.AppSecret()}}
		keys := "provider: github, previews: true, poll: 1s, app: 'env:APP', api_url: '" + hub.APIURL + "'"
		d.serve("acme/infra", keys)
		d.next(run.Succeeded)
		repo.Push("alice", githubtest.Main, d.resource("db"))
		d.apply()
		pull := repo.Open(githubtest.Proposal{Files: d.resource("cache")})
		says := func(part string) {
			t.Helper()
			d.server.Until(t, "one comment that says "+part, func() bool {
				comments := pull.Comments(githubtest.Bot)
				return len(comments) == 1 && strings.Contains(comments[0].Body, part)
			})
		}
		says("terraform_data.cache")

		d.stop()
		repo.Rename("newco/platform")
		pull.Merge("bob", githubtest.Squash)
		d.serve("newco/platform", keys)
		d.apply()
		says("Deployed: 1 stack applied")

		// No setting changes when GitHub gives the name to another repository.
		repo.Rename("newco/attic")
		hub.NewRepo("newco/platform", d.resource("web"))
		d.held("newco/platform", "acme/infra", "newco/platform-2")
		d.serve("newco/platform", "id: newco/platform-2, "+keys)
		d.next(run.Succeeded)
		d.user.Run(t, h.Waiting, "run", "--all").Has(t, "app", run.AwaitingApproval, plan.Counts{Add: 1})
		d.created("db acme/infra", "cache acme/infra")
	})
}
