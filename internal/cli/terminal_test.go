package cli_test

import (
	"bytes"
	"regexp"
	"testing"

	"github.com/stepform/stepform/internal/api"
)

const (
	ctrlC = "\x03"
	ctrlD = "\x04"
)

func TestEachPlanIsShownBeforeItsQuestion(t *testing.T) {
	u := newUser(t, monorepo())
	p := u.terminal("run").sees("── envs/network").sees("Caution:").sees("Apply envs/network (1 to add)? [yes/no/later] ")
	p.types("\n").sees("later leaves the run waiting").types("yes please\n").sees("later leaves the run waiting")
	// The second yes was not meant for the next plan.
	p.types(" YES\nyes\n").sees("── envs/prod").sees("Apply envs/prod (2 to add)?").types("no\n")
	o := p.exits(1).has("\x1b[J")
	u.stands("rejected: envs/network=applied envs/prod=rejected")
	// A query would stall a terminal that does not answer.
	o.lacks("\x1b]").lacks("\x1b[6n")

	p = u.terminal("run", "--destroy", "--stack", "envs/network").sees("DESTROY").sees("(1 to destroy)?").types("later\n")
	if o := p.exits(3); !regexp.MustCompile(`\x1b\[1;31m1 to destroy`).MatchString(o.stdout) {
		t.Errorf("the destroy is not bold and red:\n%q", o.stdout)
	}
}

func TestOnlyYesApproves(t *testing.T) {
	u := newUser(t, map[string]string{"a/main.tf": resource("a")})
	u.run(3, "run")
	for _, keys := range []string{"later\n", ctrlD, ctrlC, "yes" + ctrlD + ctrlD} {
		u.terminal("resume", "last").sees("Apply a").types(keys).sees("stepform approve").exits(3)
		u.stands("awaiting_approval: a=awaiting_approval")
	}
	for _, plain := range []string{"NO_COLOR=1", "TERM=dumb"} {
		u.with(plain).terminal("resume").sees("Apply a").types("l\n").exits(3).lacks("\x1b")
	}

	var stdout bytes.Buffer
	piped := u.command("resume", "last")
	piped.Stdout = &stdout
	u.onTerminal(piped).exits(3)
	output{t: t, stdout: stdout.String()}.has("stepform approve").lacks("[yes/no").lacks("\x1b")

	stdout.Reset()
	piped = u.command("resume", "last", "--json")
	piped.Stdout = &stdout
	u.onTerminal(piped).sees("Apply a").types("y\n").exits(0)
	if r := document[api.Run](output{t: t, stdout: stdout.String()}); r.Status != "succeeded" {
		t.Errorf("the document is %+v", r)
	}
	u.terminal("state", "push", "a").sees("name the file to push").exits(1)
}

func TestOneByOne(t *testing.T) {
	u := newUser(t, map[string]string{"a/main.tf": resource("a"), "b/main.tf": resource("b"), "c/main.tf": resource("c")})
	u.terminal("run").sees("Waiting for you").sees("1 caution").sees("Apply these 3 plans (3 to add)?").types("o\n").
		sees("Apply a").types("y\n").sees("Apply b").types(ctrlC).sees("Nothing was decided").exits(3)
	u.terminal("resume").sees("Apply these 3 plans").types("one by one\n").
		sees("Apply a").types("y\n").sees("Apply b").types("n\n").sees("Apply c").types("l\n").exits(3)
	u.stands("awaiting_approval: a=applied b=rejected c=awaiting_approval")
}

func TestADecisionElsewhereWithdrawsTheQuestion(t *testing.T) {
	u := newUser(t, map[string]string{"a/main.tf": resource("a"), "b/main.tf": resource("b")})
	p := u.terminal("run").sees("Apply these 2 plans")
	u.run(0, "reject", "last", "a")
	p.sees("withdrawn").sees("Apply b")
	u.run(1, "approve", "last")
	p.sees("withdrawn").exits(1)
	u.stands("rejected: a=rejected b=applied")
}

func TestCtrlCDuringAnApply(t *testing.T) {
	l := newLatch(t)
	u := newUser(t, map[string]string{"a/main.tf": l.stack()})
	p := u.terminal("run", "--yes").sees("applying")
	l.awaitEngine()
	p.types(ctrlC).sees("Canceling").exits(1)
	u.stands("canceled: a=canceled")
	u.run(0, "logs", "last", "a").lacks("Two interrupts")
	u.run(0, "state", "pull", "a").has(`"slow"`)
}

func TestARepositorysTextStaysText(t *testing.T) {
	const title = "\x1b]0;owned\a"
	u := newUser(t, nil)
	u.Write(map[string]string{"a/main.tf": `resource "terraform_data" "x" {
  input = "\u001b]0;owned\u0007"
  provisioner "local-exec" {
    command = "printf '\\033]0;owned\\007'; exit 1"
  }
}`, "b" + title + "/main.tf": broken})
	u.Git("add", "-A")
	u.Git("commit", "-q", "-m", "Subject"+title)
	u.Write(map[string]string{"dirty" + title: ""})
	u.terminal("run").sees("Already failed").sees("Apply a").types("yes\n").exits(1).lacks("\x1b]").lacks("\a")
	for _, args := range [][]string{{"show", "last"}, {"logs", "last"}, {"stacks"}, {"graph"}, {"show", "last", "--json"}} {
		u.terminal(args...).exits(0).has("owned").lacks("\x1b]").lacks("\a")
	}
}
