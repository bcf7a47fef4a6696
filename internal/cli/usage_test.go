package cli_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/testkit"
)

func (u user) storedNothing() {
	u.t.Helper()
	if _, err := os.Stat(u.data); err == nil {
		u.t.Error("the data directory was created")
	}
}

func TestBadInputIsNamedAndStoresNothing(t *testing.T) {
	u := newUser(t, map[string]string{"a/main.tf": resource("a")})
	for line, want := range map[string]string{
		"aprove":                               "did you mean approve?",
		"apply":                                "did you mean run?",
		"plan --all a":                         "choose the stacks in one way",
		"import":                               "atlantis, terrakube or hcp",
		"adopt":                                "PATH is missing",
		"help aprove":                          "did you mean approve?",
		"state":                                "state needs one of ",
		"state pul a":                          "did you mean pull?",
		"run --planonly":                       "did you mean --plan-only?",
		"run --auto-approve":                   "did you mean --yes?",
		"run a":                                "use --stack a",
		"run --all --stack a":                  "--stack and --all cannot be used together",
		"run --base HEAD --all":                "--base and --all cannot",
		"run --plan-only --yes":                "--plan-only and --yes cannot",
		"run --destroy":                        "--destroy needs --stack or --all",
		"run --destroy --base HEAD":            "--destroy needs --stack or --all",
		"run --stack=":                         "--stack is empty",
		"run --base=":                          "--base is empty",
		"run --jobs 0":                         "--jobs must be at least 1",
		"run --jobs many":                      `"many"`,
		"run --rev nope":                       "unknown revision",
		"run --rev=--output=x":                 "unknown revision",
		"run --base nope":                      "--base: unknown revision",
		"run --repo /no/such/place":            "/no/such/place",
		"approve":                              "RUN is missing",
		"approve last --digest=":               "--digest is empty",
		"logs last a b":                        `unexpected argument "b"`,
		"runs --limit -1":                      "--limit must not be negative",
		"runs --data x --server https://y":     "--data and --server cannot",
		"runs --server stepform.invalid":       "not a URL",
		"runs --server http://me:pw@127.0.0.1": "STEPFORM_TOKEN",
		"affected":                             "--base is missing",
		"affected --base nope":                 "unknown revision",
		"graph --format png":                   "use text, mermaid or dot",
		"state pull a --version 0":             "--version must be at least 1",
		"state pull a --version 1 --errored x": "--version and --errored cannot",
		"serve":                                "deployment.yaml",
		"serve --server http://127.0.0.1:1":    "does not take --server",
		"token ops@example.com --ttl 0s":       "--ttl must be a positive",
		"completion tcsh":                      "bash, zsh, fish",
	} {
		o := u.run(1, append(strings.Fields(line), "--json")...)
		if got := document[api.Error](o).Message; !strings.Contains(got, want) || !strings.Contains(o.stderr, want) {
			t.Errorf("stepform %s: want %q, got %q and %q", line, want, got, o.stderr)
		}
	}
	if o := u.run(1, "cancel", "last", ""); o.has("an argument is empty").stdout != "" {
		t.Errorf("an error went to standard output: %q", o.stdout)
	}
	u.storedNothing()
}

func TestOutsideARepositoryOrBeforeACommit(t *testing.T) {
	u := newUser(t, nil)
	for _, command := range []string{"run", "drift", "stacks", "graph", "validate"} {
		u.in(t.TempDir()).run(1, command).has("not a Git repository")
		u.run(1, command).has("no commits")
	}
	u.storedNothing()
}

func TestEmptyListsAreNotNull(t *testing.T) {
	u := newUser(t, map[string]string{"README.md": "Nothing yet."})
	u.run(0, "stacks", "--json").equalsJSON(`{"stacks": [], "left_out": [], "warnings": []}`)
	u.run(0, "affected", "--base", "HEAD", "--json").equalsJSON(`{"stacks": []}`)
	u.run(0, "runs", "--json").equalsJSON(`{"runs": []}`)
	u.run(0, "resume", "--json").equalsJSON(`{"runs": []}`)
	u.run(0, "audit", "--json").equalsJSON(`{"events": []}`)
	u.run(1, "show", "last").has("no runs yet")
	u.run(1, "module", "show", "acme/vpc/aws").has("--server")
	u.run(0, "run", "--json").has(`"stacks": []`, "Nothing to do", "--all")
}

func TestAResultThatCannotBeWrittenFails(t *testing.T) {
	u := newUser(t, monorepo())
	readOnly, err := os.Open(os.DevNull)
	if err != nil {
		t.Fatal(err)
	}
	defer readOnly.Close()
	for _, args := range [][]string{{"graph"}, {"stacks", "--json"}} {
		cmd := u.command(args...)
		cmd.Stdout = readOnly
		u.start(cmd).exits(1).has("writing the result")
	}
}

func TestVersionAndCompletion(t *testing.T) {
	u := newUser(t, nil)
	u.run(0, "--version").has("stepform 1.2.3 (go")
	if got := document[map[string]string](u.run(0, "version", "--json"))["version"]; got != "1.2.3" {
		t.Errorf("version = %q", got)
	}
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		if script := document[map[string]string](u.run(0, "completion", shell, "--json"))["script"]; !strings.Contains(script, "__complete") {
			t.Errorf("the script for %s does not call back", shell)
		}
	}
	u.run(0, "__complete", "appr").has("approve")
	u.storedNothing()
}

func TestTheReferenceHasEveryCommandAndFlag(t *testing.T) {
	u := newUser(t, nil)
	raw, err := os.ReadFile(filepath.Join(testkit.Root(), "docs", "commands.md"))
	if err != nil {
		t.Fatal(err)
	}
	reference := output{t: t, stdout: string(raw)}
	var walk func(path ...string) int
	walk = func(path ...string) int {
		help := document[map[string]string](u.run(0, append(path, "--help", "--json")...))["help"]
		for _, flag := range regexp.MustCompile(`(?m)^ +(?:-\w, )?(--[a-z-]+)`).FindAllStringSubmatch(help, -1) {
			if flag[1] != "--help" {
				reference.has(flag[1])
			}
		}
		found := 1
		for _, sub := range regexp.MustCompile(`(?m)^  ([a-z]+) +[A-Z]`).FindAllStringSubmatch(help, -1) {
			if name := append(path[:len(path):len(path)], sub[1]); sub[1] != "help" {
				reference.has("`" + strings.Join(name, " "))
				found += walk(name...)
			}
		}
		return found
	}
	if found := walk(); found < 26 {
		t.Errorf("the help lists only %d commands", found)
	}
}
