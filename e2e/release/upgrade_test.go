package release

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit"
)

func truePath(t *testing.T, path string) string {
	path, err := filepath.EvalSymlinks(path)
	check(t, err)
	return path
}

func engineVersion(t *testing.T) string {
	var banner struct {
		Version string `json:"terraform_version"`
	}
	check(t, json.Unmarshal(testkit.NewModule(t, testkit.Program(t, "tofu")).Run("version", "-json"), &banner))
	return banner.Version
}

// states returns the SHA-256 of each version of the network's state, oldest first.
func states(t *testing.T, shell h.Shell) (sums []string) {
	for _, v := range slices.Backward(h.JSON[api.StateHistory](t, shell, h.Done, "state", "history", "network").Versions) {
		sums = append(sums, sum([]byte(shell.Text(t, h.Done, "state", "pull", "network", "--version", strconv.Itoa(v.Version)).Stdout)))
	}
	return sums
}

// eachFixture runs a test on a new copy of what each release has stored.
func eachFixture(t *testing.T, test func(*testing.T, *h.Site, facts)) {
	t.Parallel()
	releases, err := os.ReadDir("testdata")
	check(t, err)
	for _, release := range releases {
		t.Run(release.Name(), func(t *testing.T) {
			t.Parallel()
			var known facts
			check(t, json.Unmarshal(read(t, "testdata", release.Name(), "facts.json"), &known))
			s := h.New(t, h.OpenTofu)
			base := filepath.Dir(s.Data)
			check(t, archive.Tree.Unpack(bytes.NewReader(read(t, "testdata", release.Name(), "site.tar.gz")), base))
			s.Git("pull", "--quiet", filepath.Join(base, "infra.bundle"), "main")
			test(t, s, known)
		})
	}
}

// serve returns Ana with a new token, and Bo with his stored one.
func serve(t *testing.T, s *h.Site, known facts) (server *h.Server, asAna, asBo h.Shell) {
	server = s.Serve(t, deployment)
	asAna = server.As(t, ana)
	return server, asAna, asAna.With("STEPFORM_TOKEN=" + known.Token)
}

// The waiting plan names the http backend through which its release kept state.
// The test writes its own data directory into the stored plan, which would
// otherwise be made again for having moved. All else is read as it was stored,
// and the executions run their stored definition with today's handlers.
func TestAWaitingRunFinishesAfterAnUpgrade(t *testing.T) {
	eachFixture(t, func(t *testing.T, s *h.Site, known facts) {
		replace(t, s.Data, storedData, truePath(t, s.Data))
		applies := s.Mark("applies")
		s.WrapEngine(t, `[ "$1 ${PWD##*/}" != "apply network" ] || `+applies.Hit()+`
exec "$ENGINE" "$@"`)
		server, asAna, asBo := serve(t, s, known)

		asBo.Await(t, known.Unstarted, run.Succeeded).Has(t, "network", run.Planned, plan.Counts{Add: 1, Outputs: 1})
		asBo.Show(t, known.Finished).Has(t, "network", run.Applied, plan.Counts{Add: 1, Outputs: 1})
		h.Contains(t, asBo.Log(t, known.Finished, "network"), "Apply complete!")
		h.Contains(t, asBo.Text(t, h.Done, "show", known.Waiting, "network").Stdout, "terraform_data.subnet[2]")

		// Ana's approval is on record, and the signal that app needs.
		asAna.Refused(t, "different people", "approve", known.Waiting, "network")
		asBo.Text(t, h.Done, "signal", "launched")
		h.Eventually(t, "the run to end", func() bool {
			for _, token := range []string{known.Token, server.Token(t, ana)} {
				// One who has nothing left to approve is refused.
				_, _ = h.Client(server.URL, token).Approve(t.Context(), known.Waiting, api.Decide{})
			}
			return asAna.Show(t, known.Waiting).Status.Ended()
		})
		asAna.Show(t, known.Waiting).Want(t, h.Stacks{"network": run.Applied, "app": run.Applied, "web": run.Applied})
		applies.Want(t, 1)
		h.Contains(t, asAna.Text(t, h.Done, "state", "pull", "app").Stdout, "on 3 subnets")

		if got := states(t, asAna); len(got) <= len(known.States) || !slices.Equal(got[:len(known.States)], known.States) {
			t.Errorf("the state's versions were %q, and are %q", known.States, got)
		}
		trail := asAna.Audit(t)
		for _, id := range known.Audit {
			if !slices.ContainsFunc(trail, func(e api.RunEvent) bool { return e.ID == id }) {
				t.Errorf("the audit trail has lost %s", id)
			}
		}
		// A fingerprint that changed its meaning would plan every stack again.
		asAna.Run(t, h.Done, "run").Want(t, h.Stacks{})
	})
}

// Nothing is edited here, so the data directory has moved since the plan was made.
func TestAMovedPlanIsMadeAgainAndNeedsNewApprovals(t *testing.T) {
	eachFixture(t, func(t *testing.T, s *h.Site, known facts) {
		server, asAna, asBo := serve(t, s, known)
		stored := asBo.Show(t, known.Waiting).Stack(t, "network").Digest
		_, err := h.Client(server.URL, known.Token).Approve(t.Context(), known.Waiting, api.Decide{})
		check(t, err)
		h.Eventually(t, "a new plan", func() bool {
			network := asAna.Show(t, known.Waiting).Stack(t, "network")
			return network.Status == run.AwaitingApproval && network.Digest != stored
		})
		asAna.Show(t, known.Waiting).Has(t, "network", run.AwaitingApproval, plan.Counts{Add: 1, Outputs: 1})
		if got := states(t, asAna); !slices.Equal(got, known.States) {
			t.Errorf("the state's versions were %q, and are %q", known.States, got)
		}
	})
}

func TestALaterFormatIsRefused(t *testing.T) {
	for _, name := range []string{"records.db", "engine.db"} {
		t.Run(name, func(t *testing.T) {
			eachFixture(t, func(t *testing.T, s *h.Site, _ facts) {
				path := filepath.Join(s.Data, name)
				execute(t, path, "PRAGMA user_version = 1000")
				before := read(t, path)
				s.Refused(t, "from a newer", "runs")
				if !bytes.Equal(read(t, path), before) {
					t.Error("the database was changed")
				}
			})
		})
	}
}
