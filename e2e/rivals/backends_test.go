package rivals

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit"
)

// httpBackend is the engines' http backend, whose writes can be refused.
type httpBackend struct {
	state  atomic.Pointer[[]byte]
	refuse atomic.Bool
	block  string
}

func newHTTPBackend(t *testing.T) *httpBackend {
	b := &httpBackend{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch stored := b.state.Load(); {
		case r.Method == http.MethodPost && b.refuse.Load():
			w.WriteHeader(http.StatusForbidden)
		case r.Method == http.MethodPost:
			body, _ := io.ReadAll(r.Body)
			b.state.Store(&body)
		case stored == nil:
			w.WriteHeader(http.StatusNotFound)
		default:
			_, _ = w.Write(*stored)
		}
	}))
	t.Cleanup(server.Close)
	b.block = fmt.Sprintf("terraform {\n  backend \"http\" {\n    address = %q\n  }\n}\n", server.URL)
	return b
}

func TestABackendIsAddedChangedAndRemoved(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c, remote := newCloud(t), newHTTPBackend(t)
		deploy(t, s, h.Files{"app/main.tf": c.objects("db")}, applied)

		// Each place is left with a stale copy, and the last two steps go back to those.
		var events []string
		for i, backend := range []string{remote.block, c.backend("own"), remote.block, ""} {
			name := fmt.Sprint("more", i)
			s.Commit(h.Files{"app/backend.tf": backend, "app/" + name + ".tf": c.objects(name)})
			r := blocked(t, s.Shell, "app")
			if i == 0 && remote.state.Load() != nil {
				t.Fatal("a plan has written to the backend")
			}
			resolve(t, s.Shell, r, "app", "migrate")
			deploy(t, s, nil, applied)
			events = append(events, "+"+name)
		}
		c.want(t, append(events, "+db")...)
		if kept := objectsIn(t, s.Text(t, h.Done, "state", "pull", "app").Stdout); len(kept) != 5 {
			t.Errorf("the kept state has %v", kept)
		}
	})
}

func TestARevertToACopyWithOlderValuesIsBlocked(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		const value = "resource \"terraform_data\" \"value\" {\n  input = %d\n}\n"
		deploy(t, s, h.Files{"app/main.tf": fmt.Sprintf(value, 1)}, applied)
		s.Commit(h.Files{"app/backend.tf": newHTTPBackend(t).block})
		s.Text(t, h.Done, "state", "migrate", "app")
		deploy(t, s, h.Files{"app/main.tf": fmt.Sprintf(value, 2)}, applied)
		s.Commit(h.Files{"app/backend.tf": ""})
		resolve(t, s.Shell, blocked(t, s.Shell, "app"), "app", "migrate")
		deploy(t, s, nil, unchanged)
	})
}

func TestAStateThatWasMigratedByHandIsKnown(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		deploy(t, s, h.Files{"app/main.tf": c.objects("db")}, applied)
		must(t, os.WriteFile(c.file("own"), []byte(s.Text(t, h.Done, "state", "pull", "app").Stdout), 0o600))
		deploy(t, s, h.Files{"app/backend.tf": c.backend("own")}, unchanged)

		// At the same address, Stepform has nowhere else to look.
		s.Commit(h.Files{"app/note.tf": "# an edit\n"})
		must(t, os.Remove(c.file("own")))
		r := s.Run(t, h.Failed, "run", "--all", "--yes").Want(t, h.Stacks{"app": run.Blocked})
		s.Run(t, h.Failed, "state", "migrate", "app", "--force")
		c.want(t, "+db")
		resolve(t, s.Shell, r, "app", "dismiss")
		s.Run(t, h.Done, "run", "--all", "--yes").Want(t, applied)
	})
}

func TestAMigrationReplacesNoOtherStateUnasked(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		deploy(t, s, h.Files{"app/main.tf": c.objects("db"), "other/main.tf": c.objects("queue")}, h.Stacks{"app": run.Applied, "other": run.Applied})
		others := s.Text(t, h.Done, "state", "pull", "other").Stdout
		must(t, os.WriteFile(c.file("own"), []byte(others), 0o600))
		s.Commit(h.Files{"app/backend.tf": c.backend("own")})

		// The stack without a backend stays one, since it has state.
		s.Commit(h.Files{"other/more.tf": c.objects("topic")})
		r := s.Run(t, h.Failed, "run", "--yes").Want(t, h.Stacks{"app": run.Blocked, "other": run.Applied})
		h.Lacks(t, s.Text(t, h.Done, "stacks").Output(), "LEFT OUT")

		h.Contains(t, s.Run(t, h.Failed, "state", "migrate", "app").Stack(t, "app").Error, "--force")
		forced := s.Run(t, h.Done, remedies(t, r, "app")[1]...)
		replaced := s.Text(t, h.Done, "state", "pull", "app", "--errored", forced.ID).Stdout
		if got := objectsIn(t, replaced); len(got) != 1 || got[0] != "queue" {
			t.Errorf("the state that was replaced has %v", got)
		}
		deploy(t, s, nil, unchanged)
		c.want(t, "+db", "+queue", "+topic")
	})
}

func TestAPlanThatWaitsIsNotAppliedToTheStateThatWasLeft(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		deploy(t, s, h.Files{"app/main.tf": c.objects("db")}, applied)
		s.Commit(h.Files{"app/main.tf": c.objects("db", "queue")})
		waiting := s.Run(t, h.Waiting, "run")
		s.Commit(h.Files{"app/backend.tf": c.backend("own")})
		s.Text(t, h.Done, "state", "migrate", "app")
		s.Git("checkout", "-q", waiting.Commit)
		s.Run(t, h.Failed, "approve", waiting.ID).Want(t, h.Stacks{"app": run.Blocked})
		s.Git("checkout", "-q", "main")
		deploy(t, s, nil, applied)
		c.want(t, "+db", "+queue")
	})
}

func TestAnErroredStateBlocksItsStack(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c, remote := newCloud(t), newHTTPBackend(t)
		remote.refuse.Store(true)
		s.Commit(h.Files{"app/main.tf": remote.block + c.objects("db")})
		s.Run(t, h.Failed, "run", "--yes").Want(t, h.Stacks{"app": run.Failed})
		remote.refuse.Store(false)
		resolve(t, s.Shell, blocked(t, s.Shell, "app"), "app", "migrate")
		deploy(t, s, nil, unchanged)
		c.want(t, "+db")

		remote.refuse.Store(true)
		s.Commit(h.Files{"app/more.tf": c.objects("queue")})
		s.Run(t, h.Failed, "run", "--yes").Want(t, h.Stacks{"app": run.Failed})
		remote.refuse.Store(false)
		s.Text(t, h.Done, remedies(t, blocked(t, s.Shell, "app"), "app")[1]...)
		deploy(t, s, nil, applied)
		c.want(t, "+db", "+queue", "+queue")
	})
}

func TestAnEncryptedStateStaysEncryptedAsItMigrates(t *testing.T) {
	t.Parallel()
	s, c := h.New(t, h.OpenTofu), newCloud(t)
	const encryption = `terraform {
  encryption {
    key_provider "pbkdf2" "k" {
      passphrase = "a-long-made-up-passphrase"
      iterations = 200000
    }
    method "aes_gcm" "m" { keys = key_provider.pbkdf2.k }
    state { method = method.aes_gcm.m }
  }
}
`
	deploy(t, s, h.Files{"app/main.tf": encryption + c.objects("db")}, applied)
	s.Commit(h.Files{"app/backend.tf": c.backend("own")})
	resolve(t, s.Shell, blocked(t, s.Shell, "app"), "app", "migrate")
	deploy(t, s, nil, unchanged)
	stored, err := os.ReadFile(c.file("own"))
	must(t, err)
	h.Contains(t, string(stored), "encrypted_data")
}

func TestWhatLocalRunsKeptBlocksTheServedStack(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		deploy(t, s, h.Files{"app/main.tf": c.objects("db"), "net/main.tf": c.objects("vpc")}, h.Stacks{"app": run.Applied, "net": run.Applied})
		ana := s.Serve(t, deployment("infra", ", approval: none")).As(t, admin)
		s.Git("mv", "net", "network")
		s.Commit(h.Files{"app/more.tf": c.objects("queue")})
		r := blocked(t, ana, "app", "network")
		h.Contains(t, r.Stack(t, "app").Error, "from local runs")
		h.Lacks(t, r.Stack(t, "app").Error, s.Runs(t)[1].Repository)
		resolve(t, ana, r, "app", "migrate")
		resolve(t, ana, r, "network", "migrate")
		ana.Run(t, h.Done, "run").Want(t, h.Stacks{"app": run.Applied, "network": run.Unchanged})
		c.want(t, "+db", "+vpc", "+queue")
	})
}

func TestStatesInTheWorkingCopyBlockTheirStack(t *testing.T) {
	for name, c := range map[string]struct {
		workspace  string
		ownBackend bool
		command    string
	}{
		"a workspace that is not listed":    {"prod", false, "push"},
		"a backend that was never migrated": {"", true, "migrate"},
	} {
		t.Run(name, func(t *testing.T) {
			h.EachEngine(t, func(t *testing.T, s *h.Site) {
				cloud := newCloud(t)
				bare := testkit.NewModule(t, testkit.Program(t, testkit.Engines[s.Engine]), testkit.ProviderMirror(t))
				bare.Write(cloud.objects("db"))
				file := "terraform.tfstate"
				if c.workspace != "" {
					bare.Run("workspace", "new", c.workspace)
					file = "terraform.tfstate.d/" + c.workspace + "/" + file
				}
				bare.Run("apply", "-auto-approve")
				state, err := os.ReadFile(bare.Dir + "/" + file)
				must(t, err)

				files := h.Files{".gitignore": "terraform.tfstate*\n", "app/main.tf": cloud.objects("db"), "app/" + file: string(state)}
				if c.ownBackend {
					files["app/backend.tf"] = cloud.backend("own")
				}
				s.Commit(files)
				r := blocked(t, s.Shell, "app")
				if !strings.Contains(r.Stack(t, "app").Error, file) {
					t.Errorf("the file is not named in %s", r)
				}
				resolve(t, s.Shell, r, "app", c.command)
				deploy(t, s, nil, unchanged)
				cloud.want(t, "+db")
			})
		})
	}
}

func TestAStrayWorkspaceThatTheConfigurationReadsIsListedFirst(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		const file = "app/terraform.tfstate.d/prod/terraform.tfstate"
		c := newCloud(t)
		bare := testkit.NewModule(t, testkit.Program(t, testkit.Engines[s.Engine]), testkit.ProviderMirror(t))
		bare.Write(c.resource("db", "terraform.workspace"))
		bare.Run("workspace", "new", "prod")
		bare.Run("apply", "-auto-approve")
		state, err := os.ReadFile(bare.Dir + strings.TrimPrefix(file, "app"))
		must(t, err)

		s.Commit(h.Files{".gitignore": "terraform.tfstate*\n", "app/main.tf": c.resource("db", "terraform.workspace"), file: string(state)})
		r := blocked(t, s.Shell, "app")
		h.Contains(t, r.Stack(t, "app").Error, "List that workspace and commit")
		s.Commit(h.Files{"stepform.yaml": "version: 1\nstacks: [{path: app, workspaces: [prod]}]\n"})
		resolve(t, s.Shell, r, "app", "push")
		deploy(t, s, nil, h.Stacks{"app@prod": run.Unchanged})
		c.want(t, "+prod")
	})
}

func TestDismissingAnErroredStatePassesNoChangeOfBackend(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c, remote := newCloud(t), newHTTPBackend(t)
		deploy(t, s, h.Files{"app/backend.tf": remote.block, "app/main.tf": c.objects("db")}, applied)
		remote.refuse.Store(true)
		s.Commit(h.Files{"app/more.tf": c.objects("queue")})
		s.Run(t, h.Failed, "run", "--yes")
		s.Commit(h.Files{"app/backend.tf": c.backend("own"), "app/more.tf": ""})
		s.Text(t, h.Done, remedies(t, blocked(t, s.Shell, "app"), "app")[1]...)
		resolve(t, s.Shell, blocked(t, s.Shell, "app"), "app", "migrate")
		deploy(t, s, nil, unchanged)
		c.want(t, "+db", "+queue")
	})
}

func TestACommittedStateFileStaysWhenABackendIsAdded(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		deploy(t, s, h.Files{"app/main.tf": c.objects("db")}, applied)
		deploy(t, s, h.Files{"app/terraform.tfstate": s.Text(t, h.Done, "state", "pull", "app").Stdout, "app/more.tf": c.objects("queue")}, applied)
		s.Commit(h.Files{"app/backend.tf": c.backend("own")})
		resolve(t, s.Shell, blocked(t, s.Shell, "app"), "app", "migrate")
		deploy(t, s, nil, unchanged)
		c.want(t, "+db", "+queue")
	})
}

func TestWhatLocalRunsKeptStaysAStackBesideABackend(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		deploy(t, s, h.Files{"app/main.tf": c.objects("db")}, applied)
		s.Commit(h.Files{"net/main.tf": c.backend("net")})
		ana := s.Serve(t, deployment("infra", ", approval: none")).As(t, admin)
		resolve(t, ana, ana.Run(t, h.Failed, "run", "--stack", "app"), "app", "migrate")
		ana.Run(t, h.Done, "run", "--stack", "app").Want(t, unchanged)
	})
}

func TestAStateThatAMoveLeftInTheWorkingCopyBlocksItsStack(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		bare := testkit.NewModule(t, testkit.Program(t, testkit.Engines[s.Engine]), testkit.ProviderMirror(t))
		bare.Write(c.objects("db"))
		bare.Run("apply", "-auto-approve")
		state, err := os.ReadFile(bare.Dir + "/terraform.tfstate")
		must(t, err)

		s.Commit(h.Files{".gitignore": "terraform.tfstate*\n", "old/terraform.tfstate": string(state), "app/main.tf": c.objects("db"), "other/main.tf": c.objects("queue")})
		resolve(t, s.Shell, s.Run(t, h.Failed, "run", "--yes").Want(t, h.Stacks{"app": run.Blocked, "other": run.Applied}), "app", "push")
		deploy(t, s, nil, unchanged)
		c.want(t, "+db", "+queue")
	})
}

// With more than one to choose from, init gives up before it says which backend it has.
func TestABackendGainsASecondWorkspace(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		c := newCloud(t)
		must(t, os.MkdirAll(c.dir+"/workspaces/eu", 0o700))
		s.Commit(h.Files{
			"stepform.yaml": "version: 1\nstacks: [{path: app, workspaces: [us]}]\n",
			"app/main.tf":   strings.Replace(c.backend("default"), "path =", fmt.Sprintf("workspace_dir = %q\npath =", c.dir+"/workspaces"), 1) + c.resource("db", "terraform.workspace"),
		})
		deploy(t, s, nil, h.Stacks{"app@us": run.Applied})
		state, err := os.ReadFile(c.dir + "/workspaces/us/terraform.tfstate")
		must(t, err)
		h.Contains(t, strings.Join(objectsIn(t, string(state)), " "), "us")
	})
}
