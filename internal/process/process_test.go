package process

import (
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

type onLine func(string)

func (f onLine) Write(line []byte) (int, error) {
	f(string(line))
	return len(line), nil
}

func TestNothingOutlivesTheProgram(t *testing.T) {
	for name, last := range map[string]string{"it ends": "printf started", "it ignores a cancel": "echo started; sleep 600"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The pipe's reader sees the end only when every process that holds it has died.
			dir, ended := t.TempDir(), make(chan error, 1)
			if err := syscall.Mkfifo(filepath.Join(dir, "held"), 0o600); err != nil {
				t.Fatal(err)
			}
			go func() {
				_, err := os.ReadFile(filepath.Join(dir, "held"))
				ended <- err
			}()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			lingers, said := strings.Contains(last, "sleep"), ""
			err := Command{
				Script: true, Path: "/bin/sh", Args: []string{"-c", "trap '' TERM; exec 3>held; sleep 600 & " + last}, Dir: dir, Env: []string{"PATH=" + os.Getenv("PATH")}, Grace: time.Second,
				Stdout: onLine(func(line string) {
					if said += line; lingers {
						cancel()
					}
				}),
			}.Run(ctx)
			if (err != nil) != lingers || said != "started\n" {
				t.Errorf("got %v, and the output %q", err, said)
			}
			select {
			case err := <-ended:
				if err != nil {
					t.Error(err)
				}
			case <-time.After(2 * time.Minute):
				t.Error("a process is left")
			}
		})
	}
}

func TestAProgramDiesWithThisProcessUnlessItHasSomethingToSave(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	if err := syscall.Mkfifo(filepath.Join(dir, "held"), 0o600); err != nil {
		t.Fatal(err)
	}
	self, _ := os.Executable()
	host := exec.Command(self)
	host.Dir, host.Env = dir, append(os.Environ(), "GUARDED=trap '' INT; exec 3>held; sleep 3600", "GRACE=1h", "NO_HOLD=1")
	if err := host.Start(); err != nil {
		t.Fatal(err)
	}
	held, err := os.Open(filepath.Join(dir, "held"))
	if err != nil {
		t.Fatal(err)
	}
	defer held.Close()
	_, _ = host.Process.Kill(), host.Wait()
	defer time.AfterFunc(2*time.Minute, func() { panic("the program outlived its host") }).Stop()
	if _, err := io.ReadAll(held); err != nil {
		t.Error(err)
	}
}

func TestAProgramThatOutrunsItsInterruptSucceededAndAScriptDidNot(t *testing.T) {
	t.Parallel()
	for _, script := range []bool{false, true} {
		ctx, cancel := context.WithCancel(t.Context())
		err := Command{
			Path: "/bin/sh", Args: []string{"-c", "trap 'exit 0' INT TERM; echo started; while :; do sleep 0.05; done"},
			Env: []string{"PATH=" + os.Getenv("PATH")}, Grace: time.Minute, Script: script, Stdout: onLine(func(string) { cancel() }),
		}.Run(ctx)
		if cancel(); (err != nil) != script {
			t.Errorf("as a script: %t, got %v", script, err)
		}
	}
}
