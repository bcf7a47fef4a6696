package infra

import (
	"time"

	"github.com/aws/aws-cdk-go/awscdk/v2/awsevents"
	"github.com/aws/aws-cdk-go/awscdk/v2/awseventstargets"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambdaeventsources"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssqs"
	"github.com/aws/jsii-runtime-go"
)

const sweepEvery = 5 * time.Minute

// addEvents feeds the events function, and returns the queue of dead letters.
func (b *builder) addEvents() awssqs.Queue {
	queue := func(id, name string, props awssqs.QueueProps) awssqs.Queue {
		props.QueueName, props.RetentionPeriod = jsii.String(b.name(name)), days(14)
		props.Encryption, props.EnforceSSL = awssqs.QueueEncryption_SQS_MANAGED, jsii.Bool(true)
		return awssqs.NewQueue(b.Construct, &id, &props)
	}
	dead := queue("DeadLetters", "dead-letters", awssqs.QueueProps{})
	pending := queue("Queue", "events", awssqs.QueueProps{
		VisibilityTimeout: duration(2 * eventsTimeout),
		DeadLetterQueue:   &awssqs.DeadLetterQueue{Queue: dead, MaxReceiveCount: jsii.Number(5)},
	})
	function := b.functions[events]
	function.AddEventSource(awslambdaeventsources.NewSqsEventSource(pending, &awslambdaeventsources.SqsEventSourceProps{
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
		Targets: &[]awsevents.IRuleTarget{awseventstargets.NewSqsQueue(pending, &awseventstargets.SqsQueueProps{DeadLetterQueue: dead})},
	})
	awsevents.NewRule(b.Construct, jsii.String("Sweep"), &awsevents.RuleProps{
		RuleName:    jsii.String(b.name("sweep")),
		Description: jsii.String("Stepform: wakes what is ready and settles what was lost"),
		Schedule:    awsevents.Schedule_Rate(duration(sweepEvery)),
		Targets: &[]awsevents.IRuleTarget{awseventstargets.NewLambdaFunction(function, &awseventstargets.LambdaFunctionProps{
			Event: awsevents.RuleTargetInput_FromObject(map[string]any{"sweep": true}),
			// The next sweep does the same work.
			MaxEventAge: duration(sweepEvery),
		})},
	})
	return dead
}
