package runner

import (
	"context"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/testkit/brokertest"
)

// hangingApply offers an apply that makes one resource and then never ends by itself.
func (r *rig) hangingApply() *brokertest.Job {
	r.write("main.tf", `
		resource "terraform_data" "done" {}
		resource "terraform_data" "slow" {
		  input = terraform_data.done.id
		  provisioner "local-exec" { command = "echo $PPID > $SCRATCH/engine; echo half''way; while [ -d $SCRATCH ]; do sleep 0.2; done" }
		}`)
	return r.addApply(r.plan())
}

// stoppedCleanly checks for one interrupt, saved state and a free lock.
func (r *rig) stoppedCleanly(j *brokertest.Job) {
	r.Helper()
	r.has(j.Log(), "Interrupt received")
	r.lacks(j.Log(), "Two interrupts")
	r.has(string(r.Get().State), `"done"`)
	if holder := r.Get().Holder; holder != nil {
		r.Errorf("the state is still locked: %+v", holder)
	}
}

func TestCancelInterruptsOnceAndWaitsForTheState(t *testing.T) {
	eachEngine(t, func(r *rig) {
		j := r.hangingApply()
		ctx, end := context.WithCancel(r.Context())
		defer end()
		// A second reason to stop arrives while the engine saves its state.
		r.Set(func(s *brokertest.Shared) {
			s.Fault = func(req *http.Request) int {
				if req.URL.Path == job.RouteStateUpload && strings.Contains(j.Log(), "interrupting the engine") {
					end()
					time.Sleep(300 * time.Millisecond)
				}
				return 0
			}
		})
		wait := r.start(ctx, j)
		j.AwaitLog("halfway")
		j.Cancel()
		r.must(wait())
		r.stoppedCleanly(r.ended(j, job.Canceled))
	})
}

func TestTheEndOfTheContextInterrupts(t *testing.T) {
	r := oneEngine(t)
	j := r.hangingApply()
	ctx, end := context.WithCancel(r.Context())
	wait := r.start(ctx, j)
	j.AwaitLog("halfway")
	end()
	r.must(wait())
	r.stoppedCleanly(r.ended(j, job.Interrupted))

	r.provision("touch $SCRATCH/ran")
	j = r.addApply(r.plan())
	r.must(r.start(ctx, j)())
	r.ended(j, job.Interrupted)
	r.nothingRan()
}

func TestAJobStopsBeforeItsDeadline(t *testing.T) {
	r := oneEngine(t)
	j := r.hangingApply()
	r.opts.Deadline = time.Now().Add(4 * time.Second)
	r.has(r.run(j, job.Failed).Result().Error, "ran out of time")
}

func TestAJobStopsWhenTheBrokerStaysAwayOrDisownsIt(t *testing.T) {
	for want, status := range map[string]int{"could not be reached": http.StatusBadGateway, "no longer accepts": http.StatusGone} {
		t.Run(want, func(t *testing.T) {
			r := oneEngine(t)
			j := r.hangingApply()
			r.opts.lease = 2 * time.Second
			wait := r.start(r.Context(), j)
			j.AwaitLog("halfway")
			r.Set(failRoute(job.RouteHeartbeat, status))
			r.must(wait())
			r.has(r.ended(j, job.Interrupted).Result().Error, want)
			r.has(string(r.Get().State), `"done"`)
		})
	}
}

// The engine itself waits for a background child that keeps a provisioner's output.
func TestCancelEndsAWaitForABackgroundChild(t *testing.T) {
	r := oneEngine(t)
	r.provision("(echo half''way; while [ -d $SCRATCH ]; do sleep 0.2; done) &")
	j := r.addApply(r.plan())
	wait := r.start(r.Context(), j)
	j.AwaitLog("halfway")
	j.Cancel()
	r.must(wait())
	r.ended(j, job.Canceled)
}

// wrapEngine runs a script in place of the engine's apply. The real engine is $engine.
func (r *rig) wrapEngine(script string) {
	dir := r.TempDir()
	text := "#!/bin/sh\nengine='" + r.program + "'\n[ \"$1\" = apply ] || exec \"$engine\" \"$@\"\n" + script + "\n"
	// A child writes it, since a file that this process has open cannot be run by another test's fork.
	write := exec.Command("sh", "-c", `cat > "$0" && chmod +x "$0"`, filepath.Join(dir, filepath.Base(r.program)))
	write.Stdin = strings.NewReader(text)
	r.must(write.Run())
	r.opts.Environ = append(r.opts.Environ, "PATH="+dir+":"+os.Getenv("PATH"))
}

func TestAnApplyThatOutrunsItsCancelSucceeded(t *testing.T) {
	r := oneEngine(t)
	r.provision("true")
	r.wrapEngine(`trap 'exit 0' INT; "$engine" "$@"; echo lingering; while :; do sleep 0.1; done`)
	j := r.addApply(r.plan())
	wait := r.start(r.Context(), j)
	j.AwaitLog("lingering")
	j.Cancel()
	r.must(wait())
	if got := r.ended(j, job.Succeeded).Result(); got.Outputs == "" {
		r.Errorf("result %+v", got)
	}
}

func TestAnEngineThatIgnoresItsInterruptIsReportedInTime(t *testing.T) {
	r := oneEngine(t)
	r.provision("true")
	r.wrapEngine(`trap '' INT; (while [ -d "$SCRATCH" ]; do sleep 0.2; done) & wait`)
	j := r.addApply(r.plan())
	r.opts.Deadline = time.Now().Add(5 * time.Second)
	r.has(r.run(j, job.Failed).Result().Error, "ran out of time")
}

func TestAnApplyOutlivesItsRunnerLongEnoughToLeaveItsState(t *testing.T) {
	r := oneEngine(t)
	j := r.hangingApply()
	settings, err := json.Marshal(hosted{Job: j.ID, Broker: r.URL, WorkDir: r.opts.WorkDir, CacheDir: r.opts.CacheDir})
	r.must(err)
	host := exec.Command(os.Args[0], "runner", string(settings))
	host.Env, host.Stderr = r.opts.Environ, os.Stderr
	r.must(host.Start())
	j.AwaitLog("halfway")
	engine, err := strconv.Atoi(strings.TrimSpace(r.read(r.scratch, "engine")))
	r.must(err)
	if group, err := syscall.Getpgid(engine); err != nil || group == syscall.Getpgrp() {
		r.Errorf("the engine is in the terminal's process group: %d, %v", group, err)
	}
	r.must(host.Process.Kill())
	_ = host.Wait()

	// The next job waits for the engine and clears the directory, but keeps state that was never saved.
	r.has(r.plan().Log(), "an earlier apply left state")
	r.await("the engine to end", func() bool { return dead(engine) })
	file, err := Unsaved(r.Context(), r.opts.WorkDir, "infra", r.work.Stack.Name, "run-1")
	r.must(err)
	r.has(r.read(file), `"done"`)
	if file, err := Unsaved(r.Context(), r.opts.WorkDir, "infra", r.work.Stack.Name, "run-2"); file != "" || err != nil {
		r.Errorf("another run left %q, %v", file, err)
	}
}

// dead is true of a zombie too, since nothing may be there to reap it.
func dead(pid int) bool {
	state, _ := exec.Command("ps", "-o", "stat=", "-p", strconv.Itoa(pid)).Output()
	return len(strings.TrimSpace(string(state))) == 0 || strings.Contains(string(state), "Z")
}

func TestJobsOfOneStackTakeTurnsAndPreviewsDoNot(t *testing.T) {
	r := oneEngine(t)
	first := r.hangingApply()
	waitFirst := r.start(r.Context(), first)
	first.AwaitLog("halfway")
	r.run(r.add(job.Preview), job.Succeeded)
	second := r.add(job.Drift)
	waitSecond := r.start(r.Context(), second)
	second.AwaitLog("waiting for another job")
	first.Cancel()
	r.must(waitFirst())
	r.must(waitSecond())
	r.ended(second, job.Succeeded)
}

func TestRunFailsOnlyWhenNobodyWasTold(t *testing.T) {
	r := oneEngine(t)
	r.must(r.start(r.Context(), &brokertest.Job{ID: "no longer wanted"})())
	r.has(r.run(r.Add(job.Description{Kind: "future"}, nil), job.Failed).Result().Error, `"future"`)
	for route, want := range map[string]string{job.RouteClaim: "claiming the job", job.RouteFinish: "reporting the job's result"} {
		r.Set(failRoute(route, http.StatusForbidden))
		if err := r.start(r.Context(), r.Add(job.Description{}, nil))(); err == nil || !strings.Contains(err.Error(), want) {
			r.Errorf("%s refused: %v", route, err)
		}
	}
}
