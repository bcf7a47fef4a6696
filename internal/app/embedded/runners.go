package embedded

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stepform/stepform/internal/job"
)

const (
	// linger is how long a runner's process waits for another job. It spans the
	// steps between two jobs, and a run that waits for a person holds no process.
	linger = time.Second
	// mostJobs bounds what one process can accumulate.
	mostJobs = 100
	// startingGC spares a process the collections of its packages' initialisation.
	startingGC = "401"
	// noJob is the first job of a process that is to wait for a handoff.
	noJob = "none"
)

// runners are the processes that are between jobs. Starting this program costs
// as much as a small plan, for the sake of libraries that no job uses.
type runners struct {
	mu   sync.Mutex
	idle []*process
}

// process is one runner, which does one job at a time.
type process struct {
	cmd      *exec.Cmd
	lifeline *net.UnixConn
	stderr   said
	jobs     int
	expiry   *time.Timer
}

// said is a process's stderr since its last job ended. A job's failure quotes
// it, and must not quote another job, which may be another team's.
type said struct {
	mu   sync.Mutex
	text []byte
}

func (s *said) Write(text []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.text = append(s.text, text...)
	return len(text), nil
}

func (s *said) take() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	text := s.text
	s.text = nil
	return string(text)
}

// run has a process do a job whose lock is held, and waits for the job's end.
// When ctx ends the runner stops as if this process had died.
func (r *runners) run(ctx context.Context, h *Host, id string, lock *os.File) (err error) {
	p := r.take()
	for ; p != nil && !(handoff{id, lock}).send(p.lifeline); p = r.take() {
		_ = p.end()
	}
	if p == nil {
		if p, err = startRunner(h, id, lock); err != nil {
			return err
		}
	}
	stop := context.AfterFunc(ctx, func() { _ = p.lifeline.CloseWrite() })
	ready := answered(p.lifeline)
	if p.jobs++; !stop() || !ready || p.jobs == mostJobs {
		return p.end()
	}
	p.stderr.take()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.keep(p)
	return nil
}

// keep makes a process idle. The caller holds mu.
func (r *runners) keep(p *process) {
	r.idle, p.expiry = append(r.idle, p), time.AfterFunc(linger, func() { r.expire(p) })
}

// expect starts a process for a job that is likely to come, unless one is idle.
// If it cannot, the job itself will say why.
func (r *runners) expect(h *Host) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.idle) > 0 {
		return
	}
	noLock, err := os.Open(os.DevNull)
	if err != nil {
		return
	}
	defer noLock.Close()
	if p, err := startRunner(h, noJob, noLock); err == nil {
		r.keep(p)
	}
}

func startRunner(h *Host, id string, lock *os.File) (*process, error) {
	lifeline, theirs, err := newLifeline()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	p := &process{cmd: exec.Command(h.executable, "job", h.dir), lifeline: lifeline}
	p.cmd.Env = slices.Concat([]string{"GOGC=" + startingGC}, os.Environ(), []string{job.EnvID + "=" + id})
	p.cmd.Stderr, p.cmd.ExtraFiles, p.cmd.WaitDelay = &p.stderr, []*os.File{lock, theirs}, time.Second
	if err := p.cmd.Start(); err != nil {
		return nil, errors.Join(err, lifeline.Close())
	}
	return p, nil
}

// take returns the process that was busy last, or nil.
func (r *runners) take() (p *process) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n := len(r.idle); n > 0 {
		p, r.idle = r.idle[n-1], r.idle[:n-1]
		p.expiry.Stop()
	}
	return p
}

func (r *runners) expire(p *process) {
	r.mu.Lock()
	i := slices.Index(r.idle, p)
	if i >= 0 {
		r.idle = slices.Delete(r.idle, i, i+1)
	}
	r.mu.Unlock()
	if i >= 0 {
		_ = p.end()
	}
}

// end lets go of a process, and waits for it.
func (p *process) end() error {
	p.lifeline.Close()
	if err := p.cmd.Wait(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return errors.New(strings.TrimSpace(err.Error() + "\n" + p.stderr.take()))
	}
	return nil
}

// close ends the idle processes.
func (r *runners) close() {
	for p := r.take(); p != nil; p = r.take() {
		_ = p.end()
	}
}
