package simulation

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/step"
	"github.com/stepform/stepform/internal/steps"
	"github.com/stepform/stepform/statemachine/definition"
)

// workflow is as much of the generated definition as decides where an
// execution goes. Package asl executes all of it, but on a database and a real clock.
type workflow struct {
	StartAt string
	States  map[string]struct {
		Type, Next, Default, Resource string
		Seconds                       int
		Choices                       []struct{ StringEquals, Next string }
		ItemProcessor                 *workflow
		ItemSelector                  struct{ Timeout int }
		Parameters                    struct {
			ProjectName job.Kind
			Payload     struct{ Step step.Name }
		}
		Retry []retrier
		Catch []struct{ ResultPath, Next string }
	}
}

type retrier struct {
	ErrorEquals                                   []string
	MaxAttempts                                   int
	IntervalSeconds, BackoffRate, MaxDelaySeconds float64
}

var loadWorkflow = sync.OnceValue(func() (top workflow) {
	if err := json.Unmarshal(definition.JSON, &top); err != nil {
		panic(err)
	}
	return top
})

// machine stands for Step Functions.
type machine struct{ *site }

type execution struct {
	*world
	name           string
	ended, aborted bool
}

// task is a state that waits for a token.
type task struct {
	*execution
	done chan outcome
}

type outcome struct {
	state   step.State
	failure *step.Failure
}

func (m machine) Start(ctx context.Context, name string, input []byte) error {
	return m.call(ctx, "execution start", name, func() error {
		var state step.State
		if err := json.Unmarshal(input, &state); err != nil || m.executions[name] != nil {
			return err
		}
		e := &execution{name: name, world: m.worlds[record[run.Run](m.site, records.RunKey(name)).Request.Repository]}
		m.executions[name], e.runs = e, append(e.runs, name)
		m.after(0, name, func() {
			m.walk(e, loadWorkflow(), state)
			e.ended = true
		})
		return nil
	})
}

func (m machine) Running(ctx context.Context, name string) (bool, error) {
	return ask(ctx, m.site, "execution status", name, func() (bool, error) {
		if e := m.executions[name]; e != nil {
			return !e.ended, nil
		}
		return false, steps.ErrNoExecution
	})
}

func (m machine) Wake(ctx context.Context, token string, output []byte) error {
	return m.call(ctx, "token", token, func() error {
		var state step.State
		if err := json.Unmarshal(output, &state); err != nil || m.answer(token, outcome{state: state}) {
			return err
		}
		return steps.ErrTokenGone
	})
}

func (m machine) answer(token string, o outcome) bool {
	t, waits := m.tokens[token]
	if delete(m.tokens, token); waits {
		t.done <- o
	}
	return waits
}

// abort stops an execution. Its handlers and runners carry on.
func (m machine) abort(e *execution) {
	e.aborted, e.ended = true, true
	for token, t := range m.tokens {
		if t.execution == e {
			m.answer(token, outcome{})
		}
	}
}

func (m machine) walk(e *execution, flow workflow, in step.State) {
	thread := e.name + "/" + strconv.Itoa(in.Stack)
	for name := flow.StartAt; name != "" && !e.aborted && !m.over; {
		state := flow.States[name]
		name = state.Next
		switch state.Type {
		case "Pass":
		case "Wait":
			m.sleep(time.Duration(state.Seconds)*time.Second, thread)
		case "Choice":
			name = state.Default
			for _, choice := range state.Choices {
				if choice.StringEquals == string(in.Next) {
					name = choice.Next
				}
			}
		case "Map":
			var children sync.WaitGroup
			for _, index := range in.Stacks {
				children.Go(func() {
					m.sleep(0, thread, strconv.Itoa(index))
					m.walk(e, *state.ItemProcessor, step.State{Format: in.Format, Run: in.Run, Stack: index, Timeout: state.ItemSelector.Timeout})
				})
			}
			children.Wait()
			m.sleep(0, thread)
		case "Task":
			o := m.retry(e, thread, state.Retry, func() outcome {
				request := step.Request{Step: state.Parameters.Payload.Step, State: in}
				if kind := state.Parameters.ProjectName; kind != "" {
					return outcome{in, m.build(e, kind, in.Job)}
				} else if strings.HasSuffix(state.Resource, ".waitForTaskToken") {
					return m.await(e, thread, request)
				}
				return m.handle(thread, request)
			})
			if o.failure == nil {
				in = o.state
			} else if name = state.Catch[0].Next; state.Catch[0].ResultPath != "" {
				in.Failure = o.failure
			}
		default:
			panic("the simulation has no state of type " + state.Type)
		}
	}
}

func (m machine) retry(e *execution, thread string, retriers []retrier, try func() outcome) outcome {
	for tries := make([]int, len(retriers)); ; {
		o := try()
		i := slices.IndexFunc(retriers, func(r retrier) bool {
			return o.failure != nil && (r.ErrorEquals[0] == "States.ALL" || slices.Contains(r.ErrorEquals, o.failure.Error))
		})
		if i < 0 || tries[i] >= retriers[i].MaxAttempts {
			return o
		}
		r := retriers[i]
		m.sleep(time.Duration(min(r.IntervalSeconds*math.Pow(r.BackoffRate, float64(tries[i])), r.MaxDelaySeconds)*float64(time.Second)), thread)
		if tries[i]++; e.aborted || m.over {
			return o
		}
	}
}

// handle invokes a step. Now and then the invocation seems to fail while its
// handler goes on, so that the step runs twice at once.
func (m machine) handle(thread string, request step.Request) (o outcome) {
	run := func() (out step.State, err error) {
		err = m.invoke("step", func(ctx context.Context) (err error) {
			out, err = m.control.Steps.Handle(ctx, request)
			return err
		})
		m.note("%s %s: %s %v", thread, request.Step, out.Next, err)
		return out, err
	}
	if m.odds > 0 && m.roll(m.odds, "twice", thread) == 0 {
		m.seen["step run twice at once"]++
		m.after(time.Duration(m.roll(1<<m.roll(17, "late", thread), thread))*time.Millisecond, thread, func() { _, _ = run() })
		return outcome{failure: &step.Failure{Error: "Lambda.Unknown"}}
	}
	out, err := run()
	if _, busy := errors.AsType[*step.Busy](err); busy {
		return outcome{failure: &step.Failure{Error: "Busy"}}
	} else if err != nil {
		return outcome{failure: &step.Failure{Error: "Error", Cause: err.Error()}}
	}
	return outcome{state: out}
}

// await ends with whichever comes first: the token, the handler's failure, or the timeout.
func (m machine) await(e *execution, thread string, request step.Request) (o outcome) {
	m.processes++
	request.Token = "token " + strconv.Itoa(m.processes)
	t := task{e, make(chan outcome, 1)}
	m.tokens[request.Token] = t
	m.after(0, request.Token, func() {
		if o := m.handle(thread, request); o.failure != nil {
			m.answer(request.Token, o)
		}
	})
	select {
	case o = <-t.done:
	case <-time.After(m.alarm(time.Duration(request.State.Timeout)*time.Second, thread)):
		delete(m.tokens, request.Token)
		o.failure = &step.Failure{Error: "States.Timeout"}
	}
	m.sleep(0, thread)
	return o
}
