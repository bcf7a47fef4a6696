package embedded

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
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
)

// runners are the processes that are between jobs. Starting this program costs
// as much as a small plan, for the sake of libraries that no job uses.
type runners struct {
	// idle has a sender for each of them.
	idle chan *process
}

// process is one runner, which does one job at a time.
type process struct {
	cmd               *exec.Cmd
	handoffs, answers *os.File
	stderr            said
	jobs              int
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
func (r *runners) run(ctx context.Context, h *Host, id string) (err error) {
	p := r.take()
	for ; p != nil && !p.handOff(id); p = r.take() {
		_ = p.end()
	}
	if p == nil {
		if p, err = startRunner(h); err != nil {
			return err
		} else if !p.handOff(id) {
			return p.end()
		}
	}
	stop := context.AfterFunc(ctx, func() { _ = p.handoffs.Close() })
	ready := p.answered()
	if p.jobs++; !stop() || !ready || p.jobs == mostJobs {
		return p.end()
	}
	p.stderr.take()
	r.keep(p)
	return nil
}

// take returns an idle process, or nil.
func (r *runners) take() *process {
	select {
	case p := <-r.idle:
		return p
	default:
		return nil
	}
}

// keep makes a process idle for a while.
func (r *runners) keep(p *process) {
	go func() {
		select {
		case r.idle <- p:
		case <-time.After(linger):
			_ = p.end()
		}
	}()
}

// expect has a process ready for a job that is likely to come. If none can start, the job itself will say why.
func (r *runners) expect(h *Host) {
	p := r.take()
	if p == nil {
		p, _ = startRunner(h)
	}
	if p != nil {
		r.keep(p)
	}
}

func (r *runners) close() {
	for p := r.take(); p != nil; p = r.take() {
		_ = p.end()
	}
}

func startRunner(h *Host) (*process, error) {
	theirHandoffs, handoffs, err := os.Pipe()
	answers, theirAnswers, answersErr := os.Pipe()
	defer theirHandoffs.Close()
	defer theirAnswers.Close()
	p := &process{cmd: exec.Command(h.executable, "job", h.dir), handoffs: handoffs, answers: answers}
	p.cmd.Env = slices.Concat([]string{"GOGC=" + startingGC}, os.Environ(), []string{job.EnvID + "=" + byHandoff})
	p.cmd.Stderr, p.cmd.ExtraFiles, p.cmd.WaitDelay = &p.stderr, []*os.File{theirHandoffs, theirAnswers}, time.Second
	if err = cmp.Or(err, answersErr); err == nil {
		err = p.cmd.Start()
	}
	if err != nil {
		_, _ = handoffs.Close(), answers.Close()
		return nil, err
	}
	return p, nil
}

// handOff reports whether the runner has taken the job. If not, it never will.
func (p *process) handOff(id string) bool {
	_, err := fmt.Fprintln(p.handoffs, id)
	return err == nil && p.answered()
}

func (p *process) answered() bool {
	_, err := io.ReadFull(p.answers, make([]byte, 1))
	return err == nil
}

// end lets go of a process, and waits for it.
func (p *process) end() error {
	_, _ = p.handoffs.Close(), p.answers.Close()
	if err := p.cmd.Wait(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return errors.New(strings.TrimSpace(err.Error() + "\n" + p.stderr.take()))
	}
	return nil
}
