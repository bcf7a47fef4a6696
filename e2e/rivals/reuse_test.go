package rivals

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/run"
)

func cautions(t *testing.T, r h.Run, stack string) string {
	t.Helper()
	if r.Stack(t, stack).Status != run.AwaitingApproval {
		t.Fatalf("%s does not wait in %s", stack, r)
	}
	return strings.Join(r.Stack(t, stack).Approval.Cautions, "\n")
}

func TestANewStackDoesNotFindTheCopyThatAMoveLeft(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		deploy(t, s, h.Files{"app/main.tf": c.backend("app") + c.objects("db")}, applied)
		s.Commit(h.Files{"app-v1/main.tf": c.backend("app-v1") + c.objects("db"), "app/main.tf": c.backend("app") + c.objects("queue")})
		resolve(t, s.Shell, blocked(t, s.Shell, "app", "app-v1"), "app", "move")

		r := s.Run(t, h.Failed, "run", "--yes").Want(t, h.Stacks{"app": run.Blocked, "app-v1": run.Unchanged})
		h.Contains(t, r.Stack(t, "app").Error, "the copy that the state of app-v1 left")
		resolve(t, s.Shell, r, "app", "migrate")
		deploy(t, s, nil, applied)
		c.want(t, "+db", "+queue")
	})
}

func TestANameThatComesBackDoesNotDestroyUnasked(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		deploy(t, s, h.Files{"app/main.tf": c.objects("db")}, applied)
		s.Git("rm", "-rq", "app")
		s.Commit(nil)
		s.Run(t, h.Waiting, "run", "--yes")
		s.Commit(h.Files{"app/main.tf": c.objects("queue")})
		h.Contains(t, cautions(t, s.Run(t, h.Waiting, "run", "--yes"), "app"), "a stack of this name was removed")
		c.want(t, "+db")
	})
}

func TestATargetDoesNotPassADoubt(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		deploy(t, s, h.Files{"app/main.tf": c.objects("db")}, applied)
		s.Commit(h.Files{"app-v1/main.tf": c.objects("db"), "app/main.tf": c.objects("queue")})
		s.Run(t, h.Failed, "run", "--stack", "app", "--target", "terraform_data.queue").Want(t, h.Stacks{"app": run.Blocked})
	})
}

func TestHalfOfASplitStateIsNoMove(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c, file := newCloud(t), filepath.Join(t.TempDir(), "pulled")
		deploy(t, s, h.Files{"app/main.tf": c.objects("db", "vpc")}, applied)
		s.Commit(h.Files{"app/main.tf": c.objects("db"), "net/main.tf": c.objects("vpc")})
		must(t, os.WriteFile(file, []byte(s.Text(t, h.Done, "state", "pull", "app").Stdout), 0o600))
		s.Text(t, h.Done, "state", "push", "net", file)
		s.Text(t, h.Done, "state", "rm", "net", "terraform_data.db")
		s.Text(t, h.Done, "state", "rm", "app", "terraform_data.vpc")
		deploy(t, s, nil, h.Stacks{"app": run.Unchanged, "net": run.Unchanged})

		s.Git("rm", "-rq", "app")
		s.Commit(nil)
		s.Text(t, h.Done, remedies(t, blocked(t, s.Shell, "app"), "app")[1]...)
		s.Run(t, h.Done, "approve", s.Run(t, h.Waiting, "run").ID)
		c.want(t, "+db", "+vpc", "-db")
	})
}
