package asl

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// TestMain also serves as another process, which prints the ID of each call
// that it starts and runs until its input is closed.
func TestMain(m *testing.M) {
	dir := os.Getenv("ASL_CHILD")
	if dir == "" {
		os.Exit(m.Run())
	}
	var e *Engine
	hang := func(ctx context.Context, call Call) (json.RawMessage, error) {
		if token := tokenOf(call); token != "" {
			if err := e.SendTaskSuccess(ctx, token, []byte(`"answered"`)); err != nil {
				return nil, err
			}
		}
		// This outlives a kill, and would keep the lock if it had inherited it.
		grandchild := exec.Command("cat")
		grandchild.Stdin = os.Stdin
		if err := grandchild.Start(); err != nil {
			return nil, err
		}
		fmt.Println(call.ID)
		<-ctx.Done()
		return nil, ctx.Err()
	}
	work := func(ctx context.Context, call Call) (json.RawMessage, error) {
		fmt.Println(call.ID)
		return echo(ctx, call)
	}
	e, err := Open(Options{Dir: dir, Integrations: integrations{
		"hang":                 {Start: hang},
		"ask.waitForTaskToken": {Start: hang},
		"work":                 {Start: work, Recover: echo, Limit: 2, Accept: func(Call) bool { return true }},
	}})
	if err == nil {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			e.close()
		}()
		fmt.Println("open")
		err = e.Run(context.Background())
	}
	if err != nil {
		panic(err)
	}
}

// spawn returns another process on dir, and the calls that it starts.
func spawn(t *testing.T, dir string) (kill func(), calls chan string) {
	t.Helper()
	stdin, keep, err := os.Pipe()
	must(t, err)
	defer stdin.Close()
	child := exec.Command(os.Args[0])
	child.Env = append(os.Environ(), "ASL_CHILD="+dir)
	child.Stdin, child.Stderr = stdin, os.Stderr
	stdout, err := child.StdoutPipe()
	must(t, err)
	must(t, child.Start())
	calls = make(chan string, 1000)
	go func() {
		defer close(calls)
		for lines := bufio.NewScanner(stdout); lines.Scan(); {
			calls <- lines.Text()
		}
	}()
	kill = func() { _ = child.Process.Kill() }
	t.Cleanup(func() {
		kill()
		_ = child.Wait()
		keep.Close()
	})
	if line := receive(t, calls); line != "open" {
		t.Fatalf("the child said %q", line)
	}
	return kill, calls
}

func TestAKilledOwnersTaskIsRecovered(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"watching", "later"} {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			kill, calls := spawn(t, dir)
			e := open(t, dir, nil)
			start(t, e, "x", machine(`"A": {"Type": "Task", "Resource": "hang", "End": true}`), "")
			start(t, e, "answered", machine(`"A": {`+tokenTask+`, "End": true}`), "")
			ids := []string{receive(t, calls), receive(t, calls)}
			heir := integrations{"work": {Start: echo}, "hang": {Start: echo, Recover: func(ctx context.Context, call Call) (json.RawMessage, error) {
				if !slices.Contains(ids, call.ID) {
					t.Errorf("recovering %s, which is not among %v", call.ID, ids)
				}
				return recovered(ctx, call)
			}}}
			if when == "watching" {
				serve(t, dir, heir)
				eventually(t, "the heir to watch", func() (watching bool) {
					for path := range watches.Range {
						watching = watching || strings.HasPrefix(path.(string), dir)
					}
					return watching
				})
			}
			reaches(t, e, "x", Activity{Elsewhere: 1})
			kill()
			if when == "later" {
				reaches(t, e, "x", Activity{Recovering: 1})
				serve(t, dir, heir)
				if locks, _ := os.ReadDir(filepath.Join(dir, "owners")); len(locks) != 1 {
					t.Errorf("the locks are %v", locks)
				}
			}
			succeeds(t, e, "x", `"recovered"`)
			succeeds(t, e, "answered", `"answered"`)
		})
	}
}

func TestRacingProcessesStartEachTaskOnce(t *testing.T) {
	t.Parallel()
	const items = 200
	for _, killed := range []int{0, 2} {
		dir := t.TempDir()
		var kills []func()
		var outputs []chan string
		for range 3 {
			kill, calls := spawn(t, dir)
			kills, outputs = append(kills, kill), append(outputs, calls)
		}
		e := open(t, dir, nil)
		start(t, e, "x", mapOf(workTask, ""), sequence(items))
		for i, kill := range kills[:killed] {
			eventually(t, "progress", func() bool { return count(t, e, "TaskStarted") > 20*(i+1) })
			kill()
		}
		succeeds(t, e, "x", sequence(items))

		started := map[string]bool{}
		for i, calls := range outputs {
			kills[i]()
			for id := range calls {
				if started[id] {
					t.Errorf("%s started twice", id)
				}
				started[id] = true
			}
		}
		recoveries := count(t, e, "TaskRecovering")
		if n := len(started); n > items || n+recoveries < items || count(t, e, "TaskStarted") != items || killed == 0 && recoveries > 0 {
			t.Errorf("with %d killed: %d starts and %d recoveries of %d tasks", killed, n, recoveries, items)
		}
	}
}
