package embedded

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gofrs/flock"

	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/broker"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/runner"
)

// A runner's process inherits two pipes.
const (
	// handoffFD has a job's id on each line. It closes when the parent goes, or wants the job stopped.
	handoffFD = 3
	// answerFD has one byte for a job that is taken, and one more when it ends.
	answerFD = 4
)

// byHandoff stands for the job's id in the environment of a runner's process.
const byHandoff = "handoff"

// RunJob is the main of a runner's process. Its argument is the data directory.
// The process serves its own broker on loopback, so that the runner can save
// its state and its result even after the parent has died. It does the jobs that
// the parent hands it, one at a time.
func RunJob(args []string) int {
	if len(args) == 0 || os.Getenv(job.EnvID) != byHandoff {
		fmt.Fprintln(os.Stderr, "stepform starts this command itself")
		return 1
	}
	syscall.CloseOnExec(handoffFD)
	syscall.CloseOnExec(answerFD)
	// A terminal's Ctrl-C is the parent's to turn into a cancel, and a dead
	// parent's stderr is no reason to die.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt, syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if os.Getenv("GOGC") == startingGC {
		debug.SetGCPercent(200)
	}
	dir := args[len(args)-1]
	err := takeJobs(ctx, dir, os.NewFile(handoffFD, "handoffs"), os.NewFile(answerFD, "answers"), runJob)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// takeJobs does each job that is handed over, until ctx ends or the parent lets go.
func takeJobs(ctx context.Context, dir string, handoffs io.Reader, answers io.Writer, do func(ctx context.Context, dir, id string) error) error {
	ctx, orphaned := context.WithCancel(ctx)
	defer orphaned()
	ids := make(chan string, 1)
	go func() {
		defer orphaned()
		for lines := bufio.NewScanner(handoffs); lines.Scan(); {
			ids <- lines.Text()
		}
	}()
	answer := func() bool {
		if ctx.Err() != nil {
			return false
		}
		_, err := answers.Write([]byte{1})
		return err == nil
	}
	for {
		select {
		case <-ctx.Done():
			return nil
		case id := <-ids:
			// The parent shares the lock, and only a live one can be answered. So the job is never running and unlocked.
			lock := flock.New(lockPath(dir, id), flock.SetFlag(os.O_RDONLY))
			err := lock.RLock()
			taken := err == nil && answer()
			if taken {
				err = do(ctx, dir, id)
			}
			if err = errors.Join(err, lock.Close()); err != nil || !taken || !answer() {
				return err
			}
		}
	}
}

func runJob(ctx context.Context, dir, id string) error {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer listener.Close()
	address := "http://" + listener.Addr().String()
	d, err := openData(dir, address, slog.New(slog.NewTextHandler(os.Stderr, nil)))
	if err != nil {
		return err
	}
	defer d.table.Close()

	b := &broker.Broker{DB: d.db, Access: d.wired().access, Secrets: d.wired().service.Secrets, Inherited: d.inherited, Mint: awsutil.NewMinter(awsutil.OwnResources{}).Mint}
	b.Neighbours = d.neighbours
	d.wired().service.Equip(b)
	server := &http.Server{Handler: d.withObjects(b), ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	defer server.Close()

	install, err := d.mayInstall(context.WithoutCancel(ctx), id)
	if err != nil {
		return err
	}
	return runner.Run(ctx, runner.Options{
		Job: id, Broker: address, WorkDir: d.workDir(), CacheDir: filepath.Join(dir, "cache"),
		Shared: true, Inherit: true, Environ: d.environ(), Install: install, Heartbeat: time.Second, Stderr: os.Stderr,
	})
}

// mayInstall downloads nothing onto someone's own machine unless their code
// asks for a version.
func (d *data) mayInstall(ctx context.Context, id string) (bool, error) {
	j, err := d.db.Job(ctx, id)
	if err != nil || j.Kind == job.Checkout {
		return false, err
	}
	r, runErr := d.db.Run(ctx, j.Ref.Run)
	s, err := d.db.Stack(ctx, j.Ref)
	return !r.Local() || s.Source.Spec.Version != "", errors.Join(runErr, err)
}

// environ leaves out the variables that hold the deployment's secrets, which
// reach a job only as its rule says.
func (d *data) environ() []string {
	environ := os.Environ()
	if d.config() == nil {
		return environ
	}
	for _, name := range d.config().Secrets() {
		if variable, ok := strings.CutPrefix(string(name), "env:"); ok {
			environ = slices.DeleteFunc(environ, func(entry string) bool { return strings.HasPrefix(entry, variable+"=") })
		}
	}
	return environ
}
