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
		s.Text(t, h.Done, remedies(t, r, "app")[1]...)
		h.Contains(t, cautions(t, s.Run(t, h.Waiting, "run", "--yes"), "app"), "a copy of the state of app-v1")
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

func TestAMoveIsSeenThroughARenameAndAnEditedVarFile(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		tenant := "variable \"name\" {}\nvariable \"size\" { default = 0 }\n" + c.resource("tenant", "var.name")
		deploy(t, s, h.Files{
			"app/main.tf": c.backend("app") + c.objects("db"),
			"a/main.tf":   c.backend("a") + tenant, "a/terraform.tfvars": "name = \"acme\"\n",
			"b/main.tf": c.backend("b") + tenant, "b/terraform.tfvars": "name = \"globex\"\n",
		}, h.Stacks{"a": run.Applied, "b": run.Applied, "app": run.Applied})
		s.Git("mv", "app", "svc")
		s.Commit(h.Files{
			"svc/main.tf":        c.backend("svc") + c.resource("main", `"db"`) + "moved {\n  from = terraform_data.db\n  to = terraform_data.main\n}\n",
			"a/terraform.tfvars": "name = \"globex\"\nsize = 1\n", "b/terraform.tfvars": "name = \"acme\"\nsize = 1\n",
		})
		r := blocked(t, s.Shell, "a", "b", "app", "svc")
		resolve(t, s.Shell, r, "app", "move")

		// Each key has the other's state, so neither can be migrated.
		h.Contains(t, r.Stack(t, "a").Error, "give b a backend key that holds no other state")
		s.Refused(t, "would overwrite", remedies(t, r, "a")[0]...)
		s.Commit(h.Files{"a/main.tf": c.backend("b") + tenant, "b/main.tf": c.backend("a") + tenant})
		resolve(t, s.Shell, s.Run(t, h.Failed, "run", "--yes"), "a", "move")
		deploy(t, s, nil, h.Stacks{"a": run.Unchanged, "b": run.Unchanged})
		c.want(t, "+db", "+acme", "+globex")
	})
}

func TestAChainOfMovesBeginsAtItsEnd(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		deploy(t, s, h.Files{"a/main.tf": c.backend("a") + c.objects("db"), "b/main.tf": c.backend("b") + c.objects("queue")}, h.Stacks{"a": run.Applied, "b": run.Applied})
		s.Git("rm", "-rq", "a")
		s.Commit(h.Files{"b/main.tf": c.backend("b") + c.objects("db"), "c/main.tf": c.backend("c") + c.objects("queue")})
		resolve(t, s.Shell, blocked(t, s.Shell, "a", "b", "c"), "a", "move")
		resolve(t, s.Shell, s.Run(t, h.Failed, "run", "--yes"), "a", "move")
		deploy(t, s, nil, h.Stacks{"b": run.Unchanged})
		c.want(t, "+db", "+queue")
	})
}

func TestIdenticalTenantsCanBeToldApart(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		deploy(t, s, h.Files{"acme/main.tf": c.resource("db", "basename(abspath(path.root))")}, h.Stacks{"acme": run.Applied})
		s.Git("mv", "acme", "globex")
		s.Commit(nil)
		h.Contains(t, cautions(t, s.Run(t, h.Waiting, "run", "--yes"), "globex"), "`stepform state move globex acme` gives it back")
		s.Text(t, h.Done, "state", "move", "globex", "acme")
		s.Text(t, h.Done, remedies(t, blocked(t, s.Shell, "acme", "globex"), "globex")[1]...)
		s.Run(t, h.Waiting, "run", "--yes").Want(t, h.Stacks{"acme": run.AwaitingApproval, "globex": run.Applied})
		c.want(t, "+acme", "+globex")
	})
}

func TestTheWaitingPlanOfACopyEndsWhenItMayBeAMove(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		deploy(t, s, h.Files{"app/main.tf": c.objects("db")}, applied)
		s.Commit(h.Files{"v1/main.tf": c.objects("db")})
		copied := s.Run(t, h.Waiting, "run")
		s.Commit(h.Files{"app/main.tf": c.objects("queue")})
		s.Run(t, h.Failed, "run", "--stack", "app").Want(t, h.Stacks{"app": run.Blocked, "v1": run.Blocked})
		s.Show(t, copied.ID).Want(t, h.Stacks{"v1": run.Superseded})
	})
}

func TestWhatLocalRunsKeptGoesToTheStackThatIsLikeIt(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		deploy(t, s, h.Files{"app/main.tf": c.objects("db")}, applied)
		ana := s.Serve(t, deployment("infra", ", approval: none")).As(t, admin)
		s.Commit(h.Files{"app/main.tf": c.objects("queue"), "v1/main.tf": c.objects("db")})
		resolve(t, ana, blocked(t, ana, "app", "v1"), "app", "migrate")
		ana.Run(t, h.Done, "approve", ana.Run(t, h.Waiting, "run").ID).Want(t, h.Stacks{"app": run.Applied, "v1": run.Unchanged})
		c.want(t, "+db", "+queue")
	})
}
