package cli_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/charmbracelet/x/ansi"
	"github.com/creack/pty"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/testkit"
)

// patience bounds every wait, on a machine that may be busy.
const patience = 3 * time.Minute

var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "stepform-cli-")
	if err != nil {
		panic(err)
	}
	binary = filepath.Join(dir, "stepform")
	status := 1
	build := exec.Command("go", "build", "-o", binary, "-ldflags", "-s -X github.com/stepform/stepform/internal/cli.Version=1.2.3", "../../cmd/stepform")
	if out, err := build.CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "building stepform: %v\n%s", err, out)
	} else {
		status = m.Run()
	}
	os.RemoveAll(dir)
	os.Exit(status)
}

// user is someone with a repository, a data directory and a shell.
type user struct {
	*testkit.Repo
	t         *testing.T
	cwd, data string
	env       []string
	stdin     string
}

func newUser(t *testing.T, files map[string]string) user {
	t.Helper()
	t.Parallel()
	home := t.TempDir()
	u := user{Repo: testkit.NewRepo(t, "infra"), t: t, data: filepath.Join(home, "data")}
	u.cwd = u.Dir
	u.Git("config", "user.email", "ops@example.com")
	if files != nil {
		u.Commit(files)
	}
	u.env = []string{
		"PATH=" + filepath.Dir(testkit.Program(t, "terraform")) + ":" + os.Getenv("PATH"),
		"HOME=" + home, "STEPFORM_DATA=" + u.data, "TERM=xterm-256color", "GIT_CONFIG_NOSYSTEM=1",
		"AWS_EC2_METADATA_DISABLED=true", "CHECKPOINT_DISABLE=1",
	}
	return u
}

func (u user) in(dir string) user {
	if u.cwd = dir; !filepath.IsAbs(dir) {
		u.cwd = filepath.Join(u.Dir, dir)
	}
	return u
}

func (u user) with(env ...string) user {
	u.env = slices.Concat(u.env, env)
	return u
}

func (u user) piping(text string) user {
	u.stdin = text
	return u
}

func (u user) command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	u.t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, binary, args...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = u.cwd, u.env, time.Second
	return cmd
}

type output struct {
	t              *testing.T
	stdout, stderr string
}

// run requires an exit status, and plain text in a pipe.
func (u user) run(status int, args ...string) output {
	u.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd := u.command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(u.stdin), &stdout, &stderr
	err := cmd.Run()
	o := output{u.t, stdout.String(), stderr.String()}
	if cmd.ProcessState.ExitCode() != status {
		u.t.Fatalf("stepform %q: %v, want exit status %d\n%s\n%s", args, err, status, o.stdout, o.stderr)
	}
	return o.lacks("\x1b")
}

func (o output) has(texts ...string) output {
	o.t.Helper()
	for _, text := range texts {
		if !strings.Contains(o.stdout+o.stderr, text) {
			o.t.Errorf("%q is missing from:\n%s\n%s", text, o.stdout, o.stderr)
		}
	}
	return o
}

func (o output) lacks(text string) output {
	o.t.Helper()
	if strings.Contains(o.stdout+o.stderr, text) {
		o.t.Errorf("%q should not be in:\n%q\n%q", text, o.stdout, o.stderr)
	}
	return o
}

// document requires exactly one on standard output.
func document[T any](o output) T {
	o.t.Helper()
	var value T
	if err := json.Unmarshal([]byte(o.stdout), &value); err != nil {
		o.t.Fatalf("standard output is not one JSON document: %v\n%s", err, o.stdout)
	}
	return value
}

func (o output) equalsJSON(want string) {
	o.t.Helper()
	var got, wanted bytes.Buffer
	if json.Compact(&got, []byte(o.stdout)) != nil || json.Compact(&wanted, []byte(want)) != nil || got.String() != wanted.String() {
		o.t.Errorf("got  %s\nwant %s", o.stdout, want)
	}
}

// stands requires the last run to be as described: "failed: a=applied b=failed".
func (u user) stands(want string) api.Run {
	u.t.Helper()
	r := document[api.Run](u.run(0, "show", "last", "--json"))
	got := string(r.Status) + ":"
	for _, s := range r.Stacks {
		got += fmt.Sprintf(" %s=%s", s.Path, s.Status)
	}
	if got != want {
		u.t.Fatalf("the run is %q, want %q\n%+v", got, want, r)
	}
	return r
}

func resource(input string) string {
	return fmt.Sprintf("resource \"terraform_data\" \"x\" {\n  triggers_replace = %q\n}\n", input)
}

// latch holds an apply inside the engine until it is opened.
type latch struct {
	t   *testing.T
	dir string
}

func newLatch(t *testing.T) latch { return latch{t, t.TempDir()} }

// stack gives up when the test's directory is removed.
func (l latch) stack() string {
	script := fmt.Sprintf("cd '%s'; touch entered; while [ -e entered ] && [ ! -e open ]; do sleep 0.1; done", l.dir)
	return fmt.Sprintf("resource \"terraform_data\" \"slow\" {\n  provisioner \"local-exec\" {\n    command = %q\n  }\n}\n", script)
}

func (l latch) awaitEngine() {
	l.t.Helper()
	if !eventually(func() bool { _, err := os.Stat(filepath.Join(l.dir, "entered")); return err == nil }) {
		l.t.Fatal("the engine never began")
	}
}

func (l latch) open() {
	l.t.Helper()
	if err := os.WriteFile(filepath.Join(l.dir, "open"), nil, 0o600); err != nil {
		l.t.Fatal(err)
	}
}

func eventually(holds func() bool) bool {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if holds() {
			return true
		}
	}
	return false
}

// process is a command that is still running, on a terminal or not.
type process struct {
	t    *testing.T
	cmd  *exec.Cmd
	keys io.Writer
	done chan struct{}

	mu   sync.Mutex
	raw  bytes.Buffer
	seen int
}

func (p *process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.raw.Write(b)
}

func (p *process) written() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.raw.String()
}

func (u user) start(cmd *exec.Cmd) *process {
	u.t.Helper()
	p := &process{t: u.t, cmd: cmd, done: make(chan struct{})}
	if cmd.Stderr = p; cmd.Stdout == nil {
		cmd.Stdout = p
	}
	if err := cmd.Start(); err != nil {
		u.t.Fatal(err)
	}
	go func() { _ = cmd.Wait(); close(p.done) }()
	return p
}

func (u user) terminal(args ...string) *process { return u.onTerminal(u.command(args...)) }

func (u user) onTerminal(cmd *exec.Cmd) *process {
	u.t.Helper()
	tty, err := pty.StartWithSize(cmd, &pty.Winsize{Cols: 100, Rows: 30})
	if err != nil {
		u.t.Fatal(err)
	}
	u.t.Cleanup(func() { tty.Close() })
	p := &process{t: u.t, cmd: cmd, keys: tty, done: make(chan struct{})}
	go func() {
		_, _ = io.Copy(p, tty) // It ends in an error when the terminal closes.
		_ = cmd.Wait()
		close(p.done)
	}()
	return p
}

// sees waits for text, after whatever was seen before.
func (p *process) sees(text string) *process {
	p.t.Helper()
	at := -1
	eventually(func() (ended bool) {
		select {
		case <-p.done:
			ended = true
		default:
		}
		plain := ansi.Strip(p.written())
		at = strings.Index(plain[min(p.seen, len(plain)):], text)
		return at >= 0 || ended
	})
	if at < 0 {
		p.t.Fatalf("%q never came:\n%s", text, ansi.Strip(p.written()))
	}
	p.seen += at + len(text)
	return p
}

func (p *process) types(keys string) *process {
	p.t.Helper()
	if _, err := io.WriteString(p.keys, keys); err != nil {
		p.t.Fatal(err)
	}
	return p
}

func (p *process) signal(signal os.Signal) *process {
	p.t.Helper()
	if err := p.cmd.Process.Signal(signal); err != nil {
		p.t.Fatal(err)
	}
	return p
}

func (p *process) exits(status int) output {
	p.t.Helper()
	if <-p.done; p.cmd.ProcessState.ExitCode() != status {
		p.t.Fatalf("%v, want exit status %d\n%s", p.cmd.ProcessState, status, ansi.Strip(p.written()))
	}
	return output{t: p.t, stdout: p.written()}
}
