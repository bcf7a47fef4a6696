package embedded

import (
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

	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/broker"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/runner"
	"github.com/stepform/stepform/internal/store/files"
)

// RunJob is the main of a runner's process. Its argument is the data directory.
// The process serves its own broker on loopback, so that the runner can save
// its state and its result even after the parent has died. It does the job that
// its environment names, and then any that the parent sends.
func RunJob(args []string) int {
	id := os.Getenv(job.EnvID)
	if len(args) == 0 || id == "" {
		fmt.Fprintln(os.Stderr, "stepform starts this command itself")
		return 1
	}
	syscall.CloseOnExec(lockFD)
	syscall.CloseOnExec(lifelineFD)
	// A terminal's Ctrl-C is the parent's to turn into a cancel, and a dead
	// parent's stderr is no reason to die.
	signal.Notify(make(chan os.Signal, 1), os.Interrupt, syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	if os.Getenv("GOGC") == startingGC {
		debug.SetGCPercent(200)
	}
	ctx, orphaned := context.WithCancel(ctx)
	defer orphaned()
	lifeline := os.NewFile(lifelineFD, "lifeline")
	handoffs := receiveHandoffs(lifeline, orphaned)
	for next := (handoff{id, os.NewFile(lockFD, "lock")}); ; {
		if next.id != noJob {
			if err := runJob(ctx, args[len(args)-1], next.id); err != nil {
				fmt.Fprintln(os.Stderr, err)
				return 1
			}
			next.lock.Close()
			if ctx.Err() != nil || !answer(lifeline) {
				return 0
			}
		}
		select {
		case next = <-handoffs:
		case <-ctx.Done():
		}
		if ctx.Err() != nil || !answer(lifeline) {
			return 0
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

	mux := http.NewServeMux()
	mux.Handle(files.Route, d.objects)
	b := &broker.Broker{DB: d.db, Access: d.access, Secrets: d.service.Secrets, Inherited: d.inherited, Mint: awsutil.NewMinter(awsutil.OwnResources{}).Mint}
	d.service.Equip(b)
	mux.Handle("/", b)
	server := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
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
	if d.access.Config == nil {
		return environ
	}
	for _, name := range d.access.Config.Secrets() {
		if variable, ok := strings.CutPrefix(string(name), "env:"); ok {
			environ = slices.DeleteFunc(environ, func(entry string) bool { return strings.HasPrefix(entry, variable+"=") })
		}
	}
	return environ
}

// A runner's process inherits two files.
const (
	// lockFD holds its first job's lock until the job or the process ends, however that is.
	lockFD = 3
	// lifelineFD is a socket that closes when the parent goes. It carries handoffs
	// one way. The other way, one byte takes a handoff and one more ends a job.
	lifelineFD = 4
)

// handoff is a further job, with the file that holds its lock.
type handoff struct {
	id   string
	lock *os.File
}

func newLifeline() (parent *net.UnixConn, child *os.File, err error) {
	// No other child may inherit an end, and macOS cannot say so in the same call.
	syscall.ForkLock.RLock()
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(ends[0])
		syscall.CloseOnExec(ends[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, err
	}
	ours, child := os.NewFile(uintptr(ends[0]), "lifeline"), os.NewFile(uintptr(ends[1]), "lifeline")
	defer ours.Close()
	conn, err := net.FileConn(ours)
	if err != nil {
		return nil, nil, errors.Join(err, child.Close())
	}
	return conn.(*net.UnixConn), child, nil
}

// send reports whether the runner has taken the job. If not, it never will.
func (o handoff) send(lifeline *net.UnixConn) bool {
	_, _, err := lifeline.WriteMsgUnix([]byte(o.id), syscall.UnixRights(int(o.lock.Fd())), nil)
	return err == nil && answered(lifeline)
}

func answer(lifeline io.Writer) bool {
	_, err := lifeline.Write([]byte{1})
	return err == nil
}

func answered(lifeline io.Reader) bool {
	_, err := io.ReadFull(lifeline, make([]byte, 1))
	return err == nil
}

// receiveHandoffs passes on handoffs until the parent lets go, and then calls orphaned.
func receiveHandoffs(lifeline *os.File, orphaned func()) <-chan handoff {
	handoffs := make(chan handoff, 1)
	go func() {
		defer orphaned()
		conn, err := net.FileConn(lifeline)
		if err != nil {
			// A server that is older than this program gives a pipe.
			_, _ = io.Copy(io.Discard, lifeline)
			return
		}
		for id, rights := make([]byte, 256), make([]byte, syscall.CmsgSpace(4)); ; {
			n, size, _, _, err := conn.(*net.UnixConn).ReadMsgUnix(id, rights)
			if err != nil || n == 0 {
				return
			}
			messages, _ := syscall.ParseSocketControlMessage(rights[:size])
			if len(messages) != 1 {
				return
			}
			files, _ := syscall.ParseUnixRights(&messages[0])
			if len(files) != 1 {
				return
			}
			handoffs <- handoff{string(id[:n]), os.NewFile(uintptr(files[0]), "lock")}
		}
	}()
	return handoffs
}
