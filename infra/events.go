package infra

import (
	"time"

	"github.com/aws/aws-cdk-go/awscdk/v2/awsevents"
	"github.com/aws/aws-cdk-go/awscdk/v2/awseventstargets"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambdaeventsources"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssqs"
	"github.com/aws/jsii-runtime-go"

	"github.com/stepform/stepform/internal/text"
)

const (
	sweepEvery = 5 * time.Minute
	// tickEvery is the shortest that a schedule allows. Package app/lambda counts on it.
	tickEvery = time.Minute
	// mostWorkers leaves a new account, which may run only ten functions at once, room for the others.
	mostWorkers = 4
)

// addQueues creates the one queue that wakes the events function, for outbox tasks
// and for EventBridge's events alike: Lambda's idle polls of each would cost the same.
func (b *builder) addQueues() {
	queue := func(id, name string, props awssqs.QueueProps) awssqs.Queue {
		props.QueueName, props.RetentionPeriod = jsii.String(b.name(name)), days(14)
		props.Encryption, props.EnforceSSL = awssqs.QueueEncryption_SQS_MANAGED, jsii.Bool(true)
		return awssqs.NewQueue(b.Construct, &id, &props)
	}
	b.deadLetters = queue("DeadLetters", "dead-letters", awssqs.QueueProps{})
	b.queue = queue("Queue", "events", awssqs.QueueProps{
		VisibilityTimeout: duration(2 * eventsTimeout),
		DeadLetterQueue:   &awssqs.DeadLetterQueue{Queue: b.deadLetters, MaxReceiveCount: jsii.Number(5)},
	})
}

// addEvents feeds the events function.
func (b *builder) addEvents() {
	function := b.functions[events]
	function.AddEventSource(awslambdaeventsources.NewSqsEventSource(b.queue, &awslambdaeventsources.SqsEventSourceProps{
		MaxConcurrency:          jsii.Number(mostWorkers),
		ReportBatchItemFailures: jsii.Bool(true),
	}))

	awsevents.NewRule(b.Construct, jsii.String("Ended"), &awsevents.RuleProps{
		RuleName:    jsii.String(b.name("ended")),
		Description: jsii.String("Stepform: executions that ended without finishing their run"),
		EventPattern: &awsevents.EventPattern{
			Source:     jsii.Strings("aws.states"),
			DetailType: jsii.Strings("Step Functions Execution Status Change"),
			Detail: &map[string]any{
				// A child's machine has the Map's label after this, and so does not match.
				"stateMachineArn": []string{b.machineARN()},
				"status":          []string{"FAILED", "TIMED_OUT", "ABORTED"},
			},
		},
		Targets: &[]awsevents.IRuleTarget{awseventstargets.NewSqsQueue(b.queue, &awseventstargets.SqsQueueProps{DeadLetterQueue: b.deadLetters})},
	})
	b.schedule("sweep", sweepEvery, "wakes what is ready and settles what was lost")
	b.schedule("tick", tickEvery, "polls the repositories that are due, and does the chores that were put off")
}

func (b *builder) schedule(name string, every time.Duration, purpose string) {
	awsevents.NewRule(b.Construct, jsii.String(text.Capitalize(name)), &awsevents.RuleProps{
		RuleName:    jsii.String(b.name(name)),
		Description: jsii.String("Stepform: " + purpose),
		Schedule:    awsevents.Schedule_Rate(duration(every)),
		Targets: &[]awsevents.IRuleTarget{awseventstargets.NewLambdaFunction(b.functions[events], &awseventstargets.LambdaFunctionProps{
			Event: awsevents.RuleTargetInput_FromObject(map[string]any{name: true}),
			// The next call does the same work.
			MaxEventAge: duration(every),
		})},
	})
}
