package cli_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stepform/stepform/internal/api"
)

// serve runs a deployment of the user's repository, and returns its address.
func (u user) serve(approval string) (*process, string) {
	u.t.Helper()
	config := filepath.Join(u.t.TempDir(), "deployment.yaml")
	text := fmt.Sprintf(`version: 1
repositories:
  - {name: infra, provider: git, url: %q, branch: main, poll: 0s}
people:
  - {email: ops@example.com}
  - {email: sre@example.com}
rules:
  - {match: "**", approval: %s}
`, u.Dir, approval)
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		u.t.Fatal(err)
	}
	p := u.start(u.command("serve", "--config", config, "--listen", "127.0.0.1:0", "--json")).sees("stepform token ops@example.com").sees(`STEPFORM_SERVER=`)
	return p, regexp.MustCompile(`"url": "(.*)"`).FindStringSubmatch(p.written())[1]
}

func (u user) signedIn(email, address string) user {
	return u.with("STEPFORM_SERVER="+address, "STEPFORM_TOKEN="+u.run(0, "token", email).stdout)
}

func TestAgainstADeployment(t *testing.T) {
	u := newUser(t, map[string]string{"a/main.tf": resource("a")})
	server, address := u.serve("{count: 2}")
	u.run(1, "token", "stranger@example.com").has("stranger@example.com")
	u.run(1, "runs", "--server", address).has("STEPFORM_TOKEN", "AWS credentials")
	u.with("STEPFORM_TOKEN=wrong").run(1, "doctor", "--server", address).has("failed  server")

	clone := t.TempDir()
	u.Git("clone", "-q", u.Dir, clone)
	ops, sre := u.signedIn("ops@example.com", address).in(clone), u.signedIn("sre@example.com", address).in(t.TempDir())
	head := u.Commit(map[string]string{"a/main.tf": resource("newer")})

	ops.run(3, "run", "--yes", "--stack", "a").has("--yes satisfies no gate", "Needs 2 approvals")
	ops.terminal("resume", "last").sees("Approve a").types("yes\n").exits(3)
	if o := ops.terminal("resume", "last").exits(3); strings.Contains(o.stdout, "[yes/no") {
		t.Error("an approver was asked twice")
	}
	sre.run(0, "approve", "last").has("a: applied")
	if r := sre.stands("succeeded: a=applied"); r.Commit != head || r.Repository != "infra" {
		t.Errorf("the run is %+v, want the deployment's head %s", r, head)
	}
	sre.run(0, "stacks").has("a      applied")
	sre.run(0, "logs", "last", "a").has("Apply complete")
	sre.run(1, "run", "--repository", "other").has("other")

	// A clone that shares the server's data directory is the deployment's too.
	u.Commit(map[string]string{"a/main.tf": resource("newest")})
	u.in(clone).run(3, "run", "--yes").has("--yes satisfies no gate")
	u.in(clone).run(0, "cancel", "last")
	server.signal(syscall.SIGTERM).exits(0)
}

func TestWatchingSurvivesOutagesAndEndsWithoutCanceling(t *testing.T) {
	l := newLatch(t)
	u := newUser(t, map[string]string{"a/main.tf": l.stack()})
	server, address := u.serve("{count: 1}")
	target, err := url.Parse(address)
	if err != nil {
		t.Fatal(err)
	}
	var reads atomic.Int32
	proxy := httputil.NewSingleHostReverseProxy(target)
	flaky := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && regexp.MustCompile(api.Prefix+`/runs/[^/]+$`).MatchString(r.URL.Path) {
			switch reads.Add(1) {
			case 1:
				panic(http.ErrAbortHandler)
			case 2, 3:
				http.Error(w, "<html>Bad gateway</html>", http.StatusBadGateway)
				return
			}
		}
		proxy.ServeHTTP(w, r)
	}))
	defer flaky.Close()

	ops := u.signedIn("ops@example.com", flaky.URL)
	ops.run(3, "run", "--all")
	p := ops.start(ops.command("approve", "last"))
	l.awaitEngine()
	p.signal(os.Interrupt).sees("stopped watching").exits(1)
	ops.stands("running: a=applying")

	logs := ops.start(ops.command("logs", "last", "a", "--follow")).sees("local-exec")
	l.open()
	logs.sees("Apply complete").exits(0)
	ops.run(0, "resume", "last").has("1 applied")
	server.signal(os.Interrupt).exits(0)
}

func TestATerminalAsksBeforeATokenTakesOthersWithIt(t *testing.T) {
	u := newUser(t, map[string]string{"a/main.tf": resource("a")})
	_, address := u.serve("{}")
	ops := u.signedIn("ops@example.com", address)
	child := document[api.Token](ops.run(0, "token", "--label", "nightly", "--json"))
	nightly := ops.with("STEPFORM_TOKEN=" + child.Secret)
	revoke := func(keys string) *process {
		return ops.terminal("token", "--revoke", child.Parent).sees(child.ID + "  nightly").sees("Revoke them all?").types(keys)
	}
	for _, keys := range []string{"\n", "no\n", ctrlD} {
		revoke(keys).exits(1).has("nothing was revoked")
	}
	nightly.run(0, "runs")
	revoke("yes\n").exits(0).has("Revoked the token")
	nightly.run(1, "runs").has("revoked")
}
