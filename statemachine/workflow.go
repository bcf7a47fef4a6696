// Package statemachine defines the pipeline's one workflow with CDK's own
// constructs. Step Functions runs it on AWS, and the embedded engine runs the
// copy in the package definition.
//
// Handlers decide and Choice states only follow their word, so a further gate
// or a new plan is a loop through the same states and never a new one.
package statemachine

//go:generate go test -run TestCommittedDefinitionIsFresh . -args -update

import (
	"time"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
	sfn "github.com/aws/aws-cdk-go/awscdk/v2/awsstepfunctions"
	tasks "github.com/aws/aws-cdk-go/awscdk/v2/awsstepfunctionstasks"
	"github.com/aws/constructs-go/constructs/v10"
	"github.com/aws/jsii-runtime-go"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/step"
)

// mostStacks is how many children a Distributed Map runs at once. Tolerating
// as many failures means that no stack ever stops another.
const mostStacks = 10_000

// Props are the workflow's handlers and runners.
type Props struct {
	Steps  awslambda.IFunction
	Review awslambda.IFunction
	// Launchers has one launcher for each kind of job.
	Launchers map[job.Kind]Launcher
}

// Define adds the workflow's states to scope, and returns a state machine's body.
func Define(scope constructs.Construct, props Props) sfn.DefinitionBody {
	w := workflow{scope, props}
	return sfn.DefinitionBody_FromChainable(w.run())
}

type workflow struct {
	scope constructs.Construct
	Props
}

// run is the top-level execution.
func (w workflow) run() sfn.IChainable {
	begin := w.call("Begin", w.Steps, step.Begin)
	checkout := w.job("Checkout", job.Checkout)
	selection := w.call("Select", w.Steps, step.Select)
	finish := w.call("Finish", w.Steps, step.Finish)

	// MaxConcurrency stays unset: children that wait would starve their upstreams.
	stacks := sfn.NewDistributedMap(w.scope, jsii.String("Stacks"), &sfn.DistributedMapProps{
		Label:            jsii.String("Stacks"),
		MapExecutionType: sfn.StateMachineType_STANDARD,
		ItemsPath:        jsii.String("$.stacks"),
		ItemSelector: &map[string]any{
			"format": sfn.JsonPath_NumberAt(jsii.String("$.format")),
			"run":    sfn.JsonPath_StringAt(jsii.String("$.run")),
			"stack":  sfn.JsonPath_NumberAt(jsii.String("$$.Map.Item.Value")),
			// Handlers set it from here on, since a wait for a condition has its own.
			"timeout": (24 * time.Hour).Seconds(),
		},
		ResultPath:            sfn.JsonPath_DISCARD(),
		ToleratedFailureCount: jsii.Number(mostStacks),
	})
	stacks.ItemProcessor(w.stack(), nil)

	link(begin, checkout, finish)
	// Select reads the job's record, so it also explains a failed checkout.
	link(checkout, selection, selection)
	link(selection, w.choice("AfterSelect", finish, route{step.ToCheckout, checkout}, route{step.ToStacks, stacks}), finish)
	stacks.AddCatch(finish, catchAll())
	stacks.Next(finish)
	w.insist(finish)
	return begin
}

// stack is the child execution that takes one stack from its turn to its end.
func (w workflow) stack() sfn.IChainable {
	turn := w.wait("Turn", step.Turn, sfn.Timeout_At(jsii.String("$.timeout")))
	plan := w.job("Plan", job.Plan)
	preview := w.job("Preview", job.Preview)
	drift := w.job("Drift", job.Drift)
	review := w.call("Review", w.Review, step.Review)
	approval := w.wait("Approval", step.Approval, sfn.Timeout_At(jsii.String("$.timeout")))
	apply := w.job("Apply", job.Apply)
	settle := w.call("Settle", w.Steps, step.Settle)
	// The Map gathers every child's output into one payload of 256 KiB.
	done := sfn.NewPass(w.scope, jsii.String("Done"), &sfn.PassProps{Result: sfn.Result_FromObject(&map[string]any{})})

	link(turn, w.choice("AfterTurn", settle, route{step.ToPlan, plan}, route{step.ToPreview, preview}, route{step.ToDrift, drift}), settle)
	for _, planning := range []sfn.TaskStateBase{plan, preview, drift} {
		link(planning, review, review)
	}
	link(review, w.choice("AfterReview", settle, route{step.ToApproval, approval}, route{step.ToTurn, turn}), settle)
	link(approval, w.choice("AfterApproval", settle, route{step.ToApply, apply}), settle)
	link(apply, settle, settle)
	settle.Next(w.choice("AfterSettle", done, route{step.ToTurn, turn}, route{step.ToApproval, approval}))
	w.insist(settle)
	return turn
}

// link says where a task goes when it succeeds, and when it fails.
func link(task sfn.TaskStateBase, next, failed sfn.IChainable) {
	task.AddCatch(failed, catchAll())
	task.Next(next)
}

// insist repeats a last step until it succeeds. Giving up would leave a stack
// holding its slot and its dependants waiting, in an execution that still runs.
func (w workflow) insist(task sfn.TaskStateBase) {
	pause := sfn.NewWait(w.scope, jsii.String("Before"+*task.Id()+"Again"), &sfn.WaitProps{
		Time: sfn.WaitTime_Duration(awscdk.Duration_Minutes(jsii.Number(1))),
	})
	// The error is dropped, so that the step sees the failure that it came to settle.
	task.AddCatch(pause.Next(task), &sfn.CatchProps{Errors: &[]*string{sfn.Errors_ALL()}, ResultPath: sfn.JsonPath_DISCARD()})
}

func catchAll() *sfn.CatchProps {
	return &sfn.CatchProps{Errors: &[]*string{sfn.Errors_ALL()}, ResultPath: jsii.String("$.failure")}
}

type route struct {
	when step.Next
	to   sfn.IChainable
}

func (w workflow) choice(name string, otherwise sfn.IChainable, routes ...route) sfn.Choice {
	choice := sfn.NewChoice(w.scope, &name, nil)
	for _, r := range routes {
		choice.When(sfn.Condition_StringEquals(jsii.String("$.next"), jsii.String(string(r.when))), r.to, nil)
	}
	return choice.Otherwise(otherwise)
}

// call runs a handler, whose result becomes the state.
func (w workflow) call(name string, function awslambda.IFunction, handler step.Name) sfn.TaskStateBase {
	task := tasks.NewLambdaInvoke(w.scope, &name, &tasks.LambdaInvokeProps{
		LambdaFunction:           function,
		Payload:                  sfn.TaskInput_FromObject(&map[string]any{"step": string(handler), "state": sfn.JsonPath_EntirePayload()}),
		OutputPath:               jsii.String("$.Payload"),
		RetryOnServiceExceptions: jsii.Bool(false),
	})
	retryHandler(task)
	return task
}

// wait gives a handler the task's token. The output sent with it becomes the state.
func (w workflow) wait(name string, handler step.Name, timeout sfn.Timeout) sfn.TaskStateBase {
	task := tasks.NewLambdaInvoke(w.scope, &name, &tasks.LambdaInvokeProps{
		LambdaFunction:     w.Steps,
		IntegrationPattern: sfn.IntegrationPattern_WAIT_FOR_TASK_TOKEN,
		Payload: sfn.TaskInput_FromObject(&map[string]any{
			"step": string(handler), "state": sfn.JsonPath_EntirePayload(), "token": sfn.JsonPath_TaskToken(),
		}),
		TaskTimeout:              timeout,
		RetryOnServiceExceptions: jsii.Bool(false),
	})
	// The first retrier that matches decides, so this keeps an expiry from being retried.
	task.AddRetry(&sfn.RetryProps{Errors: &[]*string{sfn.Errors_TIMEOUT()}, MaxAttempts: jsii.Number(0)})
	retryHandler(task)
	return task
}

func (w workflow) job(name string, kind job.Kind) sfn.TaskStateBase {
	return w.Launchers[kind](w.scope, name)
}

// retryHandler retries every error, which is safe because handlers are idempotent.
func retryHandler(task sfn.TaskStateBase) {
	// No jitter here, so that the patience adds up to a known 20 minutes.
	task.AddRetry(backoff{first: 1, rate: 1.1, longest: 10, attempts: 140}.on("Busy"))
	// Every stack of a run calls at once, and a new account runs ten functions at a time.
	task.AddRetry(backoff{first: 2, rate: 1.5, longest: 60, attempts: 60, jitter: true}.on("Lambda.TooManyRequestsException"))
	task.AddRetry(backoff{first: 1, rate: 2, longest: 30, attempts: 8, jitter: true}.on(*sfn.Errors_ALL()))
}

// backoff grows a delay from first to longest seconds.
type backoff struct {
	first, rate, longest, attempts float64
	jitter                         bool
}

func (b backoff) on(errors ...string) *sfn.RetryProps {
	retry := &sfn.RetryProps{
		Errors:      jsii.Strings(errors...),
		Interval:    awscdk.Duration_Seconds(&b.first),
		MaxDelay:    awscdk.Duration_Seconds(&b.longest),
		MaxAttempts: &b.attempts,
		BackoffRate: &b.rate,
	}
	if b.jitter {
		retry.JitterStrategy = sfn.JitterType_FULL
	}
	return retry
}
