package cli_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/testkit"
)

const broken = "output \"x\" {\n  value = var.missing\n}\n"

func TestAPipedRunWaitsAndNamesTheNextCommand(t *testing.T) {
	u := newUser(t, monorepo())
	data := filepath.Join(t.TempDir(), "it's data")
	o := u.piping("yes\n").run(3, "run", "--data", data).has("envs/network: awaiting approval (1 to add)", "terraform_data.x", "Caution: this is a first apply")

	next := regexp.MustCompile(`Approve: +stepform (.*)`).FindStringSubmatch(o.stdout)
	if next == nil {
		t.Fatalf("no next command in:\n%s", o.stdout)
	}
	paste := func() *process {
		shell := exec.Command("sh", "-c", `"$0" `+next[1], binary)
		shell.Dir, shell.Env = t.TempDir(), u.env
		return u.start(shell)
	}
	paste().exits(3).has("envs/network: applied (1 added)", "── envs/prod")
	// Pasted again, it must not approve the plan that has come since.
	paste().exits(1).has("no waiting plan")

	u = u.with("STEPFORM_DATA=" + data)
	r := u.stands("awaiting_approval: envs/network=applied envs/prod=awaiting_approval")
	u.run(1, "approve", "last", "envs/prod", "--digest", "00000000").has("another digest")
	u.run(1, "approve", "last", "--digest", "0").has("at least 8")
	refused := document[map[string]any](u.run(1, "approve", "last", "envs/prd", "--json"))
	if refused["id"] != r.ID || !strings.Contains(refused["command_error"].(string), "did you mean envs/prod?") {
		t.Errorf("a refusal's document is %v", refused)
	}

	done := u.in("envs/prod").run(0, "approve", r.ID[len(r.ID)-5:], ".", "--digest", r.Stacks[1].Digest, "--comment", "fine\x1b[2J", "--json")
	if got := document[api.Run](done.has("envs/prod: applied")); got.Status != "succeeded" || got.Stacks[1].Counts.Add != 2 {
		t.Errorf("approve printed %+v", got)
	}
	u.run(0, "show", r.ID[:15], "envs/prod").has("module.db.terraform_data.x", "Approved by ops@example.com", `fine\x1b[2J`).lacks("── envs/network")
	u.run(0, "audit").has("approve", `fine\x1b[2J`)
	u.run(0, "stacks", "--status").has("envs/prod     applied")
	u.run(1, "approve", "last").has("nothing awaits approval")
	u.run(0, "run").has("Nothing to do", "--all")
	u.run(1, "show", "2").has("matches several runs")
	u.run(1, "show", "zzzzz").has("no run matches")
	if runs := document[api.Runs](u.run(0, "runs", "--json")).Runs; len(runs) != 2 || runs[1].ID != r.ID {
		t.Errorf("runs = %+v", runs)
	}

	other := u.in(t.TempDir())
	u.Git("init", "-q", other.cwd)
	u.Git("-C", other.cwd, "commit", "-q", "--allow-empty", "-m", "Another")
	other.run(1, "approve", "last").has("has no runs yet")
}

func TestStackNames(t *testing.T) {
	u := newUser(t, map[string]string{
		"db/main.tf": resource("db"), "envs/db/main.tf": resource("envs/db"), "envs/é b/main.tf": resource("b"),
		"modules/m/main.tf": resource("m"),
	})
	u.in("envs").run(1, "run", "--stack", "db").has("could be the stack db or the stack envs/db")
	u.run(1, "run", "--stack", "envs/bd").has("did you mean envs/db?")
	u.run(1, "run", "--stack", "envs").has("envs/db, envs/é b")
	u.run(1, "run", "--stack", "modules/m").has("is not a stack")
	u.run(0, "runs", "--json").equalsJSON(`{"runs": []}`)

	u.Write(map[string]string{"db/main.tf": resource("uncommitted")})
	u.in("envs").run(0, "run", "--plan-only", "--stack", "./é b/", "../db", "--stack", filepath.Join(u.Dir, "db")).
		has("uncommitted changes are left out: db/main.tf", "── envs/é b", `"db"`).lacks(`"uncommitted"`)
	if r := u.stands("succeeded: db=planned envs/é b=planned"); r.Kind != "preview" {
		t.Errorf("kind = %s", r.Kind)
	}
}

func TestAFailureShowsItsCauseAndItsLog(t *testing.T) {
	u := newUser(t, map[string]string{"bad/main.tf": broken, "good/main.tf": resource("good")})
	o := u.run(1, "run", "--yes")
	r := u.stands("failed: bad=failed good=applied")
	o.has("undeclared input variable", "stepform logs "+r.ID+" bad", "stepform retry "+r.ID, "failed: 1 failed, 1 applied")

	u.run(0, "logs", "last").has("── bad", "── good", "Apply complete")
	u.run(0, "logs", "last", "bad", "--follow").has("undeclared input variable").lacks("──")
	logs := document[struct{ Logs []struct{ Path, Text string } }](u.run(0, "logs", "last", "--json")).Logs
	if len(logs) != 3 || logs[0].Path != "" || logs[2].Path != "good" || !strings.Contains(logs[2].Text, "Apply complete") {
		t.Errorf("logs = %+v", logs)
	}
	if again := document[api.Run](u.run(1, "retry", "last", "--json")); again.ID == r.ID || len(again.Stacks) != 1 {
		t.Errorf("retry printed %+v", again)
	}
}

func TestRejectCancelAndResume(t *testing.T) {
	u := newUser(t, map[string]string{"a/main.tf": resource("a"), "b/main.tf": resource("b"), "c/main.tf": resource("c")})
	u.run(3, "run")
	global := filepath.Join(t.TempDir(), "gitconfig")
	u.Git("config", "--file", global, "user.email", "home@example.com")
	u.in(t.TempDir()).with("GIT_CONFIG_GLOBAL="+global).run(0, "reject", "last", "a").has("rejected by home@example.com")
	u.run(0, "cancel", "last", "b")
	u.stands("awaiting_approval: a=rejected b=canceled c=awaiting_approval")
	if runs := document[api.Runs](u.run(3, "resume", "--json")).Runs; len(runs) != 1 || runs[0].Status != "awaiting_approval" {
		t.Errorf("resume printed %+v", runs)
	}
	if r := document[api.Run](u.run(0, "cancel", "last", "--json")); r.Status != "canceled" {
		t.Errorf("cancel printed %+v", r)
	}
	u.run(1, "cancel", "last").has("already ended")
	u.run(1, "resume", "last").has("was canceled")
	u.run(0, "runs", "--open").has("No runs")
}

func TestDriftExitsTwo(t *testing.T) {
	outside := filepath.Join(t.TempDir(), "outside")
	u := newUser(t, map[string]string{"a/main.tf": "variable \"outside\" {}\nresource \"terraform_data\" \"x\" {\n  input = fileexists(var.outside)\n}\n",
		"a/terraform.tfvars": "outside = \"" + outside + "\"\n"})
	u.run(0, "run", "--yes")
	u.run(0, "drift")
	if err := os.WriteFile(outside, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	u.run(2, "drift").has("a: drifted", "terraform_data.x", "stepform run --stack a")
	u.run(0, "run", "--destroy", "--all", "--yes").has("1 destroyed")
}

func TestAClosedPipeDoesNotEndAnApply(t *testing.T) {
	l := newLatch(t)
	u := newUser(t, map[string]string{"a/main.tf": l.stack()})
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Close()
	cmd := u.command("run", "--yes")
	cmd.Stdout = writer
	p := u.start(cmd)
	l.awaitEngine()
	reader.Close()
	l.open()
	p.exits(0)
	u.stands("succeeded: a=applied")
}

func TestSIGTERMCancelsAndKeepsTheState(t *testing.T) {
	l := newLatch(t)
	u := newUser(t, map[string]string{"a/main.tf": l.stack()})
	p := u.start(u.command("run", "--yes"))
	l.awaitEngine()
	p.signal(syscall.SIGTERM).sees("Canceling").exits(1)
	u.stands("canceled: a=canceled")
	u.run(0, "state", "pull", "a").has(`"slow"`)
	u.run(0, "state", "unlock", "a").has("not locked")
}

// deafEngine puts first on PATH an engine that hangs and ignores interrupts, until the test's directory goes.
func (u user) deafEngine() (user, latch) {
	l := newLatch(u.t)
	script := "#!/bin/sh\nif [ \"$1\" = version ]; then exec '" + testkit.Program(u.t, "terraform") + "' \"$@\"; fi\n" +
		"trap '' INT\ncd '" + l.dir + "'\ntouch entered\nwhile [ -e entered ]; do sleep 0.1; done\n"
	// A child forked by a parallel test would hold the file open, and make it busy.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	if err := os.WriteFile(filepath.Join(l.dir, "terraform"), []byte(script), 0o700); err != nil {
		u.t.Fatal(err)
	}
	return u.with("PATH=" + l.dir + ":" + os.Getenv("PATH")), l
}

func TestASecondSignalLeaves(t *testing.T) {
	u, l := newUser(t, map[string]string{"a/main.tf": resource("a")}).deafEngine()
	cmd := u.command("run")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p := u.start(cmd)
	defer syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) //nolint:errcheck // The job that it leaves may have gone.
	l.awaitEngine()
	p.signal(os.Interrupt).sees("Canceling")
	time.Sleep(time.Second) // Sooner, it would count as a copy of the first.
	p.signal(os.Interrupt).sees("Leaving").sees("stepform resume").exits(1)
}

func TestARunBehindADeadProcessPointsToResume(t *testing.T) {
	u := newUser(t, monorepo())
	deaf, l := u.deafEngine()
	cmd := deaf.command("run", "--yes", "--stack", "envs/network")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	p := deaf.start(cmd)
	l.awaitEngine()
	if err := syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	p.exits(-1)
	u.run(1, "run", "--yes", "--stack", "envs/prod").has("whose process has died", "stepform resume")
	runs := document[api.Runs](u.run(0, "resume", "--json")).Runs
	if len(runs) != 2 || runs[0].Status != "succeeded" || runs[1].Status != "succeeded" {
		t.Errorf("resume printed %+v", runs)
	}
}

func TestARefusedFlowIsNotOfferedAgain(t *testing.T) {
	u := newUser(t, map[string]string{
		"a/main.tf":     resource("a"),
		"stepform.yaml": "flows:\n  smoke: [plan, {apply: {after: exit 1}}]\n  bare: [plan, apply]\nstacks: [{match: a, flow: smoke}]\n",
	})
	u.run(1, "run", "--yes").has("Plan again:")
	u.run(1, "run", "--yes", "--flow", "bare", "--stack", "a").has("`stepform run --stack a").lacks("stepform retry")
	u.run(0, "show", "last").has("`stepform run --stack a").lacks("stepform retry")
}
