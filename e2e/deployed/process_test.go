//go:build deployed

package deployed

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/testkit"
)

// patience bounds every wait. Nothing comes near it on an idle machine.
const patience = 4 * time.Minute

// processes owns what the rig starts, and ends it all with the test.
type processes struct {
	dir     string
	ctx     context.Context
	running sync.WaitGroup
}

func newProcesses(t *testing.T) *processes {
	p := &processes{dir: t.TempDir(), ctx: t.Context()}
	t.Cleanup(func() {
		p.running.Wait()
		if t.Failed() {
			p.showLogs(t)
		}
	})
	return p
}

var routine = regexp.MustCompile(` RequestId: | HTTP/1.1|runner: OK|ToleratedFailureCount|Unsupported Optimised|: (start|success): `)

func (p *processes) showLogs(t *testing.T) {
	logs, _ := filepath.Glob(filepath.Join(p.dir, "*.log"))
	for _, path := range logs {
		text, _ := os.ReadFile(path)
		var kept []string
		for line := range strings.Lines(string(text)) {
			if !routine.MatchString(line) {
				kept = append(kept, line)
			}
		}
		if len(kept) > 0 {
			t.Logf("the end of %s:\n%s", filepath.Base(path), strings.Join(kept[max(0, len(kept)-40):], ""))
		}
	}
}

// start runs a program in a process group of its own, and returns how it ended.
// The group is killed when the program ends, or the test does.
func (p *processes) start(log, dir string, env, argv []string) <-chan error {
	ended := make(chan error, 1)
	p.running.Go(func() { ended <- p.run(log, dir, env, argv) })
	return ended
}

// watchdog ends the group if the test's process dies, which closes descriptor 3.
const watchdog = `(read -r _ <&3; kill -KILL 0) & exec "$@" 3<&-`

func (p *processes) run(log, dir string, env, argv []string) error {
	output, err := os.OpenFile(filepath.Join(p.dir, log+".log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer output.Close()
	lifeline, held, err := os.Pipe()
	if err != nil {
		return err
	}
	defer lifeline.Close()
	defer held.Close()
	cmd := exec.CommandContext(p.ctx, "sh", append([]string{"-c", watchdog, "sh"}, argv...)...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = dir, env, output, output, []*os.File{lifeline}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// On SIGTERM, aws-lambda-rie and the runner first end their own children.
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 10*time.Second
	start := (*exec.Cmd).Start
	if filepath.Base(argv[0]) == lambdaEmulator {
		start = testkit.StartAsOnLambda
	}
	if err = start(cmd); err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", log, err)
	}
	return nil
}

// serve starts a server, and returns once address accepts connections.
func (p *processes) serve(log, dir, address string, env, argv []string) error {
	ended := p.start(log, dir, env, argv)
	for began := time.Now(); time.Since(began) < patience; {
		if conn, err := net.Dial("tcp", address); err == nil {
			return conn.Close()
		}
		select {
		case err := <-ended:
			return fmt.Errorf("%s ended before it listened: %w", log, err)
		case <-time.After(20 * time.Millisecond):
		}
	}
	return fmt.Errorf("%s does not listen on %s", log, address)
}

var nextPort = struct {
	sync.Mutex
	offset int
}{offset: os.Getpid() * 61}

// freeAddress is for programs that cannot pick a port themselves. It stays below
// the kernel's own range, where any connection could take the port first.
func freeAddress() string {
	nextPort.Lock()
	defer nextPort.Unlock()
	for {
		nextPort.offset++
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", 12000+nextPort.offset%20000)); err == nil {
			listener.Close()
			return listener.Addr().String()
		}
	}
}

// output runs a command to its end, and returns what it printed and its exit status.
func output(t *testing.T, cmd *exec.Cmd) (stdout []byte, stderr string, status int) {
	t.Helper()
	var errs bytes.Buffer
	cmd.Stderr = &errs
	stdout, err := cmd.Output()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return stdout, errs.String(), cmd.ProcessState.ExitCode()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for began := time.Now(); !done(); time.Sleep(500 * time.Millisecond) {
		if time.Since(began) > patience {
			t.Fatal("still waiting for " + what)
		}
	}
}
