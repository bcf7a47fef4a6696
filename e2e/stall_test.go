package e2e

import (
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/run"
)

func TestAServerStopsDuringAStalledFetch(t *testing.T) {
	s := newSite(t)
	s.Commit(h.Files{"app/main.tf": holding(`"one"`)})
	fetching := s.Mark("fetching")
	config := strings.Replace(deploymentWith(anyStack), "$REPO", "ssh://127.0.0.1$REPO", 1)
	// The stand-in for ssh runs the remote's command here, but holds every job's call.
	ssh := writeFile(t, s.Home+"/ssh", `if [ -n "$STEPFORM_JOB" ]; then `+fetching.Hold()+`; fi; exec sh -c "$2"`)
	variables := []string{"GIT_SSH_VARIANT=simple", "GIT_SSH_COMMAND=sh '" + ssh + "'"}
	server := s.Serve(t, config, variables...)
	server.As(t, ana).Start(t, "run")
	server.Reaches(t, fetching)
	server.Stop(t)

	fetching.Release(t)
	admin := s.Serve(t, config, variables...).As(t, ana)
	runs := admin.Runs(t)
	admin.Await(t, runs[len(runs)-1].ID, run.Waiting).Want(t, all(run.AwaitingApproval, "app"))
}
