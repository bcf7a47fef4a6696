package process

import (
	"bufio"
	"context"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/gofrs/flock"
)

// TestMain can be the process that is killed. SIGTERM ends its context.
func TestMain(m *testing.M) {
	script := os.Getenv("GUARDED")
	if script == "" {
		os.Exit(m.Run())
	}
	hold, err := os.Create("hold")
	if err != nil || syscall.Flock(int(hold.Fd()), syscall.LOCK_EX) != nil {
		os.Exit(1)
	}
	if os.Getenv("NO_HOLD") != "" {
		hold = nil
	}
	grace, _ := time.ParseDuration(os.Getenv("GRACE"))
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	_ = Command{Path: "/bin/sh", Args: []string{"-c", script}, Env: os.Environ(), Stdout: os.Stdout, Stderr: os.Stdout, Grace: grace, Hold: hold}.Run(ctx)
}

func TestAGuardedProgramOutlivesAKill(t *testing.T) {
	// It says far more than a pipe holds once it is alone, and then saves.
	const saves = `trap 'echo interrupt >>saved; echo heard' INT; echo started
		until [ -e saved ] && [ -e alone ]; do sleep 0.05; done
		trap 'echo interrupt >>saved' INT; seq 100000 && seq 100000 >&2 && sleep 0.2; echo state >>saved`
	for name, c := range map[string]struct {
		script, grace string
		canceled      bool
		want          string
	}{
		"it is interrupted":          {saves, "10m", false, "interrupt\nstate\n"},
		"it was already interrupted": {saves, "10m", true, "interrupt\nstate\n"},
		"it ignores the interrupt":   {`trap '' INT; echo started; sleep 600; echo late >saved`, "1s", false, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			must := func(err error) {
				t.Helper()
				if err != nil {
					t.Fatal(err)
				}
			}
			self, err := os.Executable()
			must(err)
			host := exec.Command(self)
			host.Dir, host.Env = t.TempDir(), append(os.Environ(), "GUARDED="+c.script, "GRACE="+c.grace)
			out, err := host.StdoutPipe()
			must(err)
			must(host.Start())
			lines := bufio.NewScanner(out)
			lines.Scan()
			if c.canceled {
				must(host.Process.Signal(syscall.SIGTERM))
				lines.Scan()
			}
			must(host.Process.Kill())
			_ = host.Wait()
			must(os.WriteFile(filepath.Join(host.Dir, "alone"), nil, 0o600))

			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			hold := flock.New(filepath.Join(host.Dir, "hold"))
			_, err = hold.TryLockContext(ctx, 10*time.Millisecond)
			must(errors.Join(err, hold.Close()))
			if saved, _ := os.ReadFile(filepath.Join(host.Dir, "saved")); string(saved) != c.want {
				t.Errorf("when the lock was free, the program had saved %q, not %q", saved, c.want)
			}
		})
	}
}
