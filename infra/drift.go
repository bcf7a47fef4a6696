package infra

import (
	"encoding/json"
	"fmt"
	"time"

	cloudwatch "github.com/aws/aws-cdk-go/awscdk/v2/awscloudwatch"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsiam"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsscheduler"
	"github.com/aws/aws-cdk-go/awscdk/v2/interfaces/interfacesawscloudwatch"
	"github.com/aws/constructs-go/constructs/v10"
	"github.com/aws/jsii-runtime-go"
	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/text"
)

// addDrift gives each rule with a schedule one in EventBridge Scheduler. CDK's
// own target would let the role invoke every version, from any group of the account.
func (b *builder) addDrift() {
	schedules := b.config.DriftSchedules()
	if len(schedules) == 0 {
		return
	}
	scope, name := constructs.NewConstruct(b.Construct, jsii.String("Drift")), b.name("drift")
	group := awsscheduler.NewCfnScheduleGroup(scope, jsii.String("Group"), &awsscheduler.CfnScheduleGroupProps{Name: &name})
	role := awsiam.NewRole(scope, jsii.String("Role"), &awsiam.RoleProps{
		RoleName: jsii.String(b.roleName("scheduler")),
		AssumedBy: awsiam.NewServicePrincipal(jsii.String("scheduler.amazonaws.com"), &awsiam.ServicePrincipalOpts{
			// Scheduler names the group as its source, never the schedule.
			Conditions: &map[string]any{"StringEquals": map[string]string{
				"aws:SourceAccount": b.account, "aws:SourceArn": b.arn("scheduler", "schedule-group/"+name),
			}},
		}),
	})
	function := b.functions[events].FunctionArn()
	grant(role, allow("lambda:InvokeFunction").on(*function), allow("sqs:SendMessage").on(*b.deadLetters.QueueArn()))
	for _, s := range schedules {
		// A rate is first due as soon as it is made, so the role's policy must be there before it.
		awsscheduler.NewCfnSchedule(scope, jsii.String("Schedule"+s.ID()), &awsscheduler.CfnScheduleProps{
			Name: jsii.String(name + "-" + s.ID()), GroupName: group.Ref(),
			Description:        jsii.String(text.Cut(fmt.Sprintf("Stepform: checks %s in %s for drift", s.Match, s.Repository), 400)),
			ScheduleExpression: &s.Schedule, ScheduleExpressionTimezone: lo.EmptyableToPtr(s.TimeZone),
			FlexibleTimeWindow: &awsscheduler.CfnSchedule_FlexibleTimeWindowProperty{Mode: jsii.String("OFF")},
			Target: &awsscheduler.CfnSchedule_TargetProperty{
				Arn: function, RoleArn: role.RoleArn(), Input: jsii.String(driftEvent(s)),
				DeadLetterConfig: &awsscheduler.CfnSchedule_DeadLetterConfigProperty{Arn: b.deadLetters.QueueArn()},
				RetryPolicy: &awsscheduler.CfnSchedule_RetryPolicyProperty{
					MaximumEventAgeInSeconds: jsii.Number(time.Hour.Seconds()), MaximumRetryAttempts: jsii.Number(20),
				},
			},
		}).Node().AddDependency(role)
	}
}

// driftEvent is a DriftEvent of app/lambda. Scheduler fills in the time only if its
// brackets are left as they are, which encoding/json would not do.
func driftEvent(s deployment.DriftSchedule) string {
	match, _ := json.Marshal(s.Match) // A string always can be encoded.
	return fmt.Sprintf(`{"drift":{"repository":%q,"rule":%s,"time":"<aws.scheduler.scheduled-time>"}}`, s.Repository, match)
}

// driftAlarms watch what each sweep writes to its log, and so last as long as the drift does.
func (b *builder) driftAlarms() []interfacesawscloudwatch.IAlarmRef {
	if len(b.config.DriftSchedules()) == 0 {
		return nil
	}
	alarm := func(name, metric, description string) cloudwatch.Alarm {
		return b.alarm(name, &cloudwatch.AlarmProps{
			AlarmDescription: &description,
			Metric: cloudwatch.NewMetric(&cloudwatch.MetricProps{
				Namespace: jsii.String(api.MetricNamespace), MetricName: &metric, DimensionsMap: &map[string]*string{api.MetricDimension: &b.prefix},
				Statistic: cloudwatch.Stats_MAXIMUM(), Period: duration(2 * sweepEvery),
			}),
			EvaluationPeriods: jsii.Number(1),
			// Silence says nothing about drift, and has an alarm of its own.
			TreatMissingData: cloudwatch.TreatMissingData_IGNORE,
		})
	}
	return []interfacesawscloudwatch.IAlarmRef{
		alarm("drift", api.MetricDriftedStacks, "A stack has changed outside Git. See the console's Drift page, or stepform drift --status."),
		alarm("drift-checks-failing", api.MetricFailedChecks, "A stack's last drift check failed, so it may have drifted unseen. See the console's Drift page."),
	}
}
