package rivals

import (
	"fmt"
	"regexp"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/run"
)

func TestALookAlikeIsNoMove(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		tenant := func(name string) h.Files {
			return h.Files{
				name + "/main.tf":          "variable \"name\" {}\n" + c.resource("db", "var.name"),
				"vars/" + name + ".tfvars": fmt.Sprintf("name = %q\n", name),
				"stepform.yaml":            fmt.Sprintf("version: 1\nstacks: [{path: %s, var_files: [../vars/%[1]s.tfvars]}]\n", name),
			}
		}
		deploy(t, s, tenant("acme"), h.Stacks{"acme": run.Applied})
		s.Git("rm", "-rq", "acme")
		s.Commit(tenant("globex"))
		s.Text(t, h.Done, remedies(t, blocked(t, s.Shell, "acme", "globex"), "globex")[1]...)
		s.Run(t, h.Waiting, "run", "--yes").Want(t, h.Stacks{"acme": run.AwaitingApproval, "globex": run.Applied})
		c.want(t, "+acme", "+globex")
	})
}

func TestAMoveWithAnEditAndItsNameUsedAgain(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		deploy(t, s, h.Files{"app/main.tf": c.objects("db")}, applied)
		s.Git("mv", "app", "app-v1")
		s.Commit(h.Files{"app/main.tf": c.objects("queue")})
		resolve(t, s.Shell, blocked(t, s.Shell, "app", "app-v1"), "app", "move")
		deploy(t, s, nil, h.Stacks{"app": run.Applied, "app-v1": run.Unchanged})

		s.Git("mv", "app-v1", "svc")
		s.Commit(h.Files{"svc/main.tf": c.objects("db", "cache")})
		r := blocked(t, s.Shell, "app-v1", "svc")
		s.Refused(t, "has a state of its own", "state", "move", "app-v1", "app")
		s.Refused(t, "knows of no state", "state", "move", "svc", "other")
		resolve(t, s.Shell, r, "app-v1", "move")
		deploy(t, s, nil, h.Stacks{"svc": run.Applied})
		c.want(t, "+db", "+queue", "+cache")
		h.Contains(t, s.Text(t, h.Done, "audit").Stdout, "state-move", "to svc")
	})
}

func TestTwoTenantsSwapAndOneMovesOntoTheOther(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		tenants := func(names ...string) h.Files {
			files := h.Files{}
			for i, dir := range []string{"x", "y"} {
				files[dir+"/main.tf"] = "variable \"name\" {}\n" + c.resource("db", "var.name")
				files[dir+"/terraform.tfvars"] = fmt.Sprintf("name = %q\n", names[i])
			}
			return files
		}
		deploy(t, s, tenants("acme", "globex"), h.Stacks{"x": run.Applied, "y": run.Applied})
		s.Commit(tenants("globex", "acme"))
		resolve(t, s.Shell, blocked(t, s.Shell, "x", "y"), "y", "move")
		deploy(t, s, nil, h.Stacks{"x": run.Unchanged, "y": run.Unchanged})

		s.Git("rm", "-rq", "y")
		s.Git("mv", "x", "y")
		s.Commit(h.Files{"y/note.tf": "# moved\n"})
		resolve(t, s.Shell, blocked(t, s.Shell, "x", "y"), "x", "move")
		destroy := s.Run(t, h.Waiting, "run", "--yes").Want(t, h.Stacks{"x": run.AwaitingApproval, "y": run.Unchanged})
		s.Run(t, h.Done, "approve", destroy.ID)
		c.want(t, "+acme", "+globex", "-acme")
	})
}

func TestAStateThatIsMovedToAWrongNameIsNotLost(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		deploy(t, s, h.Files{"app/main.tf": c.objects("db")}, applied)
		s.Text(t, h.Done, "state", "move", "app", "typo")
		s.Commit(h.Files{"app/main.tf": c.objects("db", "cache")})
		resolve(t, s.Shell, blocked(t, s.Shell, "app", "typo"), "app", "move")
		deploy(t, s, nil, applied)
		c.want(t, "+db", "+cache")
	})
}

func TestDirectoriesWithAndWithoutBackends(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		deploy(t, s, h.Files{"app/main.tf": c.objects("db")}, applied)
		// A backend elsewhere does not drop a directory with kept state.
		deploy(t, s, h.Files{"app/more.tf": c.objects("cache"), "net/main.tf": c.backend("net") + c.objects("vpc"), "dns/main.tf": c.backend("dns") + c.objects("zone")},
			h.Stacks{"app": run.Applied, "net": run.Applied, "dns": run.Applied})

		// Nor does it hide a move, or a backend's removal.
		s.Git("mv", "app", "app-v1")
		s.Commit(h.Files{"app/main.tf": c.objects("queue"), "dns/main.tf": c.objects("zone")})
		r := blocked(t, s.Shell, "app", "dns")
		resolve(t, s.Shell, r, "app", "move")
		resolve(t, s.Shell, r, "dns", "migrate")
		deploy(t, s, nil, h.Stacks{"app-v1": run.Unchanged, "dns": run.Unchanged})
		c.want(t, "+db", "+cache", "+vpc", "+zone")
	})
}

func TestACopyIsNoMoveAndASplitNeedsAPerson(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		const value = "resource \"terraform_data\" \"value\" {\n  input = %q\n}\n"
		c, one := newCloud(t), fmt.Sprintf(value, "one")
		deploy(t, s, h.Files{"app/main.tf": one}, applied)
		deploy(t, s, h.Files{"app/main.tf": fmt.Sprintf(value, "two"), "app/more.tf": c.objects("db", "cache"), "copy/main.tf": one}, h.Stacks{"app": run.Applied, "copy": run.Applied})
		s.Commit(h.Files{"app/more.tf": c.objects("db"), "small/main.tf": c.objects("cache")})
		r := s.Run(t, h.Waiting, "run", "--yes")
		h.Contains(t, cautions(t, r, "app"), "part of app may have moved to small")
	})
}

func TestAMoveTakesTheStateToItsNewKey(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		deploy(t, s, h.Files{"old/main.tf": c.backend("old") + c.objects("db")}, h.Stacks{"old": run.Applied})
		s.Git("mv", "old", "app")
		s.Commit(h.Files{"app/main.tf": c.backend("app") + c.objects("db")})
		resolve(t, s.Shell, blocked(t, s.Shell, "app", "old"), "app", "move")
		deploy(t, s, nil, unchanged)
		s.Run(t, h.Done, "run", "--base", "HEAD~1", "--yes").Want(t, unchanged)
		c.want(t, "+db")
	})
}

func TestAMoveSupersedesTheDestroyThatWaits(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		deploy(t, s, h.Files{"old/main.tf": c.objects("db")}, h.Stacks{"old": run.Applied})
		s.Git("rm", "-rq", "old")
		s.Commit(nil)
		destroy := s.Run(t, h.Waiting, "run")
		s.Commit(h.Files{"app/main.tf": c.objects("db") + "# moved\n"})
		s.Text(t, h.Done, "state", "move", "old", "app")
		s.Show(t, destroy.ID).Want(t, h.Stacks{"old": run.Superseded})
		deploy(t, s, nil, unchanged)
		c.want(t, "+db")
	})
}

func TestOneStackDestroysWhatAnotherImports(t *testing.T) {
	for name, order := range map[string]string{"side by side": "", "the importer last": "version: 1\nstacks: [{path: b, depends_on: [a]}]\n"} {
		t.Run(name, func(t *testing.T) {
			h.EachEngine(t, func(t *testing.T, s *h.Site) {
				c := newCloud(t)
				files := h.Files{"a/main.tf": c.objects("db"), "b/main.tf": c.objects("queue"), "c/main.tf": c.objects("cache")}
				if order != "" {
					files["stepform.yaml"] = order
				}
				deploy(t, s, files, h.Stacks{"a": run.Applied, "b": run.Applied, "c": run.Applied})
				id := regexp.MustCompile(`"id": *("[^"]+")`).FindStringSubmatch(s.Text(t, h.Done, "state", "pull", "a").Stdout)[1]
				s.Commit(h.Files{
					"a/main.tf": c.objects("topic"), "c/main.tf": c.objects("bucket"),
					"b/db.tf": "resource \"terraform_data\" \"db\" {}\nimport {\n  to = terraform_data.db\n  id = " + id + "\n}\n",
				})
				r := s.Run(t, h.Waiting, "run", "--yes")
				if order == "" {
					h.Contains(t, cautions(t, r, "a"), "destroys terraform_data.db, whose id b imports")
					c.want(t, "+db", "+queue", "+cache", "+bucket")
				} else {
					h.Contains(t, cautions(t, r, "a"), "b, which has no plan yet, has import blocks")
					r = s.Run(t, h.Waiting, "approve", r.ID, "a")
				}
				h.Contains(t, cautions(t, r, "b"), "imports terraform_data.db, whose id a destroys")
			})
		})
	}
}

func TestAMoveAfterTheRepositoryIsRenamed(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		s.Commit(h.Files{"app/main.tf": c.objects("db")})
		server := s.Serve(t, deployment("infra", ", approval: none"))
		ana := server.As(t, admin)
		ana.Run(t, h.Done, "approve", ana.Run(t, h.Waiting, "run").ID).Want(t, applied)
		server.Stop(t)

		s.Git("mv", "app", "svc")
		s.Commit(h.Files{"svc/note.tf": "# moved\n"})
		ana = s.Serve(t, deployment("platform", ", approval: none")).As(t, admin)
		resolve(t, ana, blocked(t, ana, "app", "svc"), "svc", "move")
		ana.Run(t, h.Done, "run").Want(t, h.Stacks{"svc": run.Unchanged})
		c.want(t, "+db")
	})
}

func TestAStackWhoseDestroyWasRejectedCanBeLeftAsItIs(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		deploy(t, s, h.Files{"old/main.tf": c.objects("db")}, h.Stacks{"old": run.Applied})
		s.Git("rm", "-rq", "old")
		s.Commit(nil)
		s.Start(t, "reject", s.Run(t, h.Waiting, "run").ID).Wait(t)
		s.Commit(h.Files{"app/main.tf": c.objects("queue")})
		h.Contains(t, blocked(t, s.Shell, "app", "old").Stack(t, "app").Error, "exclude old in stepform.yaml")
		deploy(t, s, h.Files{"stepform.yaml": "version: 1\nexclude: [old]\n"}, applied)
		c.want(t, "+db", "+queue")
	})
}
