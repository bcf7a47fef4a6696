package infra_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/jsii-runtime-go"

	"github.com/stepform/stepform/infra"
	"github.com/stepform/stepform/internal/testkit/cfn"
)

var functions = []string{"steps", "review", "broker", "web", "events"}

func TestCDKNagFindsNothing(t *testing.T) {
	eachVariant(t, func(t *testing.T, a *assembly) {
		for _, message := range a.messages {
			if !strings.Contains(message, "stepform:localSecret") && !strings.Contains(message, "stepform:unpolledRepository") {
				t.Error(message)
			}
		}
		report, err := os.ReadFile(filepath.Join(a.dir, "AwsSolutions--"+a.config.Name+"-NagReport.csv"))
		must(t, err)
		if text := string(report); !strings.Contains(text, `"Compliant"`) || strings.Contains(text, `"Non-Compliant"`) {
			t.Errorf("cdk-nag's report:\n%s", text)
		}
	})
}

func TestWarnsOfWhatWorksOnlyEmbedded(t *testing.T) {
	got := strings.Join(variant(t, "lambda").messages, "\n")
	if !strings.Contains(got, "env:API_TOKEN cannot be read on AWS") || !strings.Contains(got, "infra cannot be polled on AWS") {
		t.Errorf("messages: %s", got)
	}
}

func TestNoKeysAndNothingThatRunsIdle(t *testing.T) {
	eachVariant(t, func(t *testing.T, a *assembly) {
		for _, r := range a.Resources {
			for _, kind := range []string{"IAM::User", "IAM::AccessKey", "NatGateway", "EC2::EIP", "VPCEndpoint", "LoadBalanc", "ECS::Service", "RDS", "Custom::"} {
				if strings.Contains(r.Type, kind) {
					t.Errorf("%s is a %s", r.ID, r.Type)
				}
			}
		}
	})
}

// A job's session is kept from these by their prefix.
func TestNamesBeginWithTheDeployments(t *testing.T) {
	eachVariant(t, func(t *testing.T, a *assembly) {
		if got := a.only(t, "StepFunctions::StateMachine").Name; got != a.config.Name {
			t.Errorf("the state machine is named %s", got)
		}
		for _, kind := range []string{"Lambda::Function", "CodeBuild::Project", "ECS::Cluster", "SQS::Queue", "Logs::LogGroup"} {
			for _, r := range a.OfType("AWS::" + kind) {
				if !strings.HasPrefix(filepath.Base(r.Name), a.config.Name+"-") {
					t.Errorf("%s is named %s", r.ID, r.Name)
				}
			}
		}
		for _, role := range a.OfType("AWS::IAM::Role") {
			if name := role.Properties.At("RoleName").String(); len(name)-len(region)+len("ap-southeast-1") > 64 {
				t.Errorf("%s is too long in some regions", name)
			}
		}
	})
}

func TestOnlyDataSurvivesDestroy(t *testing.T) {
	// A new logical id would replace the resource, and docs/deploying.md imports by these.
	want := []string{"PipelineBucket5BC3F8EA", "PipelineKeyF48EE773", "PipelineTable0C1A5F45"}
	guide, err := os.ReadFile("../docs/deploying.md")
	must(t, err)
	eachVariant(t, func(t *testing.T, a *assembly) {
		var kept []string
		for _, r := range a.Resources {
			if strings.HasPrefix(r.DeletionPolicy, "Retain") && r.UpdateReplacePolicy == "Retain" && strings.Contains(string(guide), r.ID) {
				kept = append(kept, r.ID)
			} else if strings.HasPrefix(r.DeletionPolicy, "Retain") {
				t.Errorf("%s would block the next deployment", r.ID)
			}
		}
		if !slices.Equal(kept, want) {
			t.Errorf("kept %v, want %v", kept, want)
		}
	})
}

func TestStorage(t *testing.T) {
	a := variant(t, "fargate")
	key := a.only(t, "KMS::Key").ARN
	expect(t, a.only(t, "S3::Bucket").Properties, map[string]string{
		"VersioningConfiguration.Status": "Enabled",
		"PublicAccessBlockConfiguration": `{"BlockPublicAcls":true,"BlockPublicPolicy":true,"IgnorePublicAcls":true,"RestrictPublicBuckets":true}`,
		"BucketEncryption.ServerSideEncryptionConfiguration.0.ServerSideEncryptionByDefault.KMSMasterKeyID": key,
		// State, exports and modules never expire. Of their old versions, only those that a purge has written over do.
		"LifecycleConfiguration.Rules": `[{"ExpirationInDays":120,"Id":"runs","NoncurrentVersionExpiration":{"NoncurrentDays":30},"Prefix":"runs/","Status":"Enabled"},` +
			`{"ExpiredObjectDeleteMarker":true,"Id":"sources","NoncurrentVersionExpiration":{"NoncurrentDays":30},"Prefix":"source/","Status":"Enabled"},` +
			`{"ExpirationInDays":365,"Id":"providers","NoncurrentVersionExpiration":{"NoncurrentDays":1},"Prefix":"providers/","Status":"Enabled"},` +
			`{"Id":"purged","NoncurrentVersionExpiration":{"NoncurrentDays":30},"Prefix":"state/","Status":"Enabled"},` +
			`{"AbortIncompleteMultipartUpload":{"DaysAfterInitiation":7},"Id":"uploads","Status":"Enabled"}]`,
	})
	expect(t, a.only(t, "DynamoDB::Table").Properties, map[string]string{
		"AttributeDefinitions":            `[{"AttributeName":"pk","AttributeType":"S"},{"AttributeName":"sk","AttributeType":"S"}]`,
		"BillingMode":                     "PAY_PER_REQUEST",
		"SSESpecification.KMSMasterKeyId": key,
		"TimeToLiveSpecification":         "",
		"PointInTimeRecoverySpecification.PointInTimeRecoveryEnabled": "true",
	})
	for _, group := range a.OfType("AWS::Logs::LogGroup") {
		expect(t, group.Properties, map[string]string{"RetentionInDays": "30"})
	}
}

func TestFunctionsGetTheirProgramAndSettings(t *testing.T) {
	a := variant(t, "fargate")
	var runners []string
	for _, kind := range kinds {
		runners = append(runners, kind+"="+filepath.Base(a.role(t, "job-"+kind)))
	}
	for _, name := range functions {
		function := a.named(t, "Lambda::Function", name).Properties
		expect(t, function, map[string]string{"Runtime": "provided.al2023", "Architectures": `["arm64"]`, "Role": a.role(t, name)})
		expect(t, function.At("Environment.Variables"), map[string]string{
			"STEPFORM_TABLE":         a.only(t, "DynamoDB::Table").Name,
			"STEPFORM_BUCKET":        a.only(t, "S3::Bucket").Name,
			"STEPFORM_KEY":           a.only(t, "KMS::Key").ARN,
			"STEPFORM_STATE_MACHINE": a.only(t, "StepFunctions::StateMachine").ARN,
			"STEPFORM_PLAN_ROLE":     a.role(t, "plan"),
			"STEPFORM_APPLY_ROLE":    a.role(t, "apply"),
			"STEPFORM_BROKER_ROLE":   a.role(t, "broker"),
			"STEPFORM_QUEUE":         a.named(t, "SQS::Queue", "events").Name,
			"STEPFORM_RUNNER_ROLES":  strings.Join(runners, ","),
		})

		zip := a.asset(function.At("Code.S3Key").String())
		if out, err := run(zip, nil, "./bootstrap"); err != nil || out != name {
			t.Errorf("%s's bootstrap prints %q: %v", name, out, err)
		}
		data, err := os.ReadFile(filepath.Join(zip, "deployment.json"))
		must(t, err)
		var config infra.Config
		if must(t, json.Unmarshal(data, &config)); !reflect.DeepEqual(&config, a.config) {
			t.Errorf("%s gets the configuration %s", name, data)
		}
	}
	expect(t, variant(t, "codebuild").named(t, "Lambda::Function", "broker").Properties, map[string]string{"Environment.Variables.STEPFORM_PLAN_ROLE": ""})

	auth := map[string]string{}
	for _, url := range a.OfType("AWS::Lambda::Url") {
		auth[a.Find("AWS::Lambda::Function", url.Properties.At("TargetFunctionArn").String()).Name] = url.Properties.At("AuthType").String()
	}
	if want := map[string]string{"stepform-broker": "AWS_IAM", "stepform-web": "NONE"}; !reflect.DeepEqual(auth, want) {
		t.Errorf("function URLs: %v", auth)
	}
}

func TestEvents(t *testing.T) {
	a := variant(t, "codebuild")
	queue, dead, function := a.named(t, "SQS::Queue", "events"), a.named(t, "SQS::Queue", "dead-letters"), a.named(t, "Lambda::Function", "events")
	expect(t, a.named(t, "Events::Rule", "ended").Properties, map[string]string{
		"EventPattern.detail":            `{"stateMachineArn":["` + a.only(t, "StepFunctions::StateMachine").ARN + `"],"status":["FAILED","TIMED_OUT","ABORTED"]}`,
		"Targets.0.Arn":                  queue.ARN,
		"Targets.0.DeadLetterConfig.Arn": dead.ARN,
	})
	expect(t, queue.Properties, map[string]string{"RedrivePolicy.deadLetterTargetArn": dead.ARN})
	expect(t, a.only(t, "Lambda::EventSourceMapping").Properties, map[string]string{
		"EventSourceArn": queue.ARN, "FunctionName": function.Name, "FunctionResponseTypes": `["ReportBatchItemFailures"]`,
	})
	for name, rate := range map[string]string{"sweep": "rate(5 minutes)", "tick": "rate(1 minute)"} {
		expect(t, a.named(t, "Events::Rule", name).Properties, map[string]string{
			"ScheduleExpression": rate, "Targets.0.Arn": function.ARN, "Targets.0.Input": `{"` + name + `":true}`,
		})
	}
	expect(t, function.Properties, map[string]string{"Environment.Variables.STEPFORM_URL": a.Outputs["URL"], "RecursiveLoop": "Allow"})
}

func TestCodeCommit(t *testing.T) {
	a := variant(t, "fargate")
	for rule, repository := range map[string]string{"own": account + ":dns", "222222222222": "222222222222:network"} {
		expect(t, a.named(t, "Events::Rule", "codecommit-"+rule+"-1").Properties, map[string]string{
			"EventPattern.source": `["aws.codecommit"]`, "EventPattern.account": `["` + repository[:12] + `"]`,
			"EventPattern.resources": `["arn:aws:codecommit:` + region + ":" + repository + `"]`,
			"Targets.0.Arn":          a.named(t, "SQS::Queue", "events").ARN, "Targets.0.DeadLetterConfig.Arn": a.named(t, "SQS::Queue", "dead-letters").ARN,
		})
	}
	for _, policy := range a.OfType("AWS::SQS::QueuePolicy") {
		if !strings.Contains(policy.Properties.String(), ":rule/stepform-codecommit-*") {
			t.Errorf("the rules may not send to %s", policy.Properties.At("Queues"))
		}
	}
	expect(t, a.only(t, "Events::EventBusPolicy").Properties.At("Statement"), map[string]string{
		"Action": "events:PutEvents", "Principal.AWS": "arn:aws:iam::222222222222:root", "Resource": "arn:aws:events:" + region + ":" + account + ":event-bus/default",
	})
	for _, name := range []string{"steps", "broker", "events"} {
		expect(t, a.named(t, "Lambda::Function", name).Properties, map[string]string{"Environment.Variables.STEPFORM_CODECOMMIT_ROLE": a.role(t, "codecommit")})
	}
	if got := variant(t, "codebuild").Outputs["CodeCommitRole"]; got != "" || a.Outputs["CodeCommitRole"] != a.role(t, "codecommit") {
		t.Errorf("the outputs are %q and %q", got, a.Outputs["CodeCommitRole"])
	}
}

func TestAlarmsReachTheOperator(t *testing.T) {
	a := variant(t, "fargate")
	topic := a.only(t, "SNS::Topic").ARN
	expect(t, a.only(t, "SNS::Subscription").Properties, map[string]string{"TopicArn": topic, "Endpoint": "ops@example.com"})
	if policy := a.only(t, "SNS::TopicPolicy").Properties.String(); !strings.Contains(policy, "cloudwatch.amazonaws.com") {
		t.Errorf("CloudWatch may not publish: %s", policy)
	}
	for _, alarm := range a.OfType("AWS::CloudWatch::Alarm") {
		expect(t, alarm.Properties, map[string]string{"AlarmActions.0": topic})
	}
	filter := a.only(t, "Logs::MetricFilter").Properties
	expect(t, filter, map[string]string{"LogGroupName": "/aws/lambda/stepform-broker", "FilterPattern": `{ $.alarm = "second_claim" }`})
	expect(t, a.named(t, "CloudWatch::Alarm", "second-claim").Properties, map[string]string{
		"MetricName": filter.At("MetricTransformations.0.MetricName").String(), "Threshold": "1",
	})
	if got := variant(t, "lambda").OfType("AWS::CloudWatch::Dashboard"); len(got) != 0 {
		t.Error("dashboard: false leaves a dashboard")
	}
}

func TestOutputsSayWhatComesNext(t *testing.T) {
	starter, complete := variant(t, "codebuild"), variant(t, "fargate")
	url := complete.Outputs["URL"]
	for name, want := range map[string]string{
		"URL":        "https://stepform-web.invalid/",
		"WebhookURL": url + "webhooks/github",
		"BrokerRole": complete.role(t, "broker"),
		"SlackURL":   url + "slack/actions",
		"SignInURL":  url + "auth/callback",
		"NextStep":   "stepform --server " + url + " doctor, and then stepform --server " + url + " console",
	} {
		if got := complete.Outputs[name]; got != want {
			t.Errorf("%s = %q, want %q", name, got, want)
		}
	}
	if got := variant(t, "lambda").Outputs["WebhookURL"]; got != "https://stepform.example.com/webhooks/github" {
		t.Errorf("behind a domain, webhooks go to %s", got)
	}
	if got := starter.Outputs["NextStep"]; !strings.HasPrefix(got, "Fill in admins, repositories, rules, aws.create_roles in") {
		t.Errorf("the starter's next step is %q", got)
	}
}

func TestManyAccountsFitIAMsLimits(t *testing.T) {
	file := "version: 1\naws: {create_roles: {apply_policies: [PowerUserAccess]}}\nrules:\n"
	var wanted []string
	for i := range 100 {
		roles := fmt.Sprintf("arn:aws:iam::%012d:role/stepform-", i)
		file += fmt.Sprintf("  - {match: 'a%d/**', plan_role: '%splan', apply_role: '%[2]sapply', env: {KEY: {secret: 'ssm:/a%[1]d/key'}}}\n", i, roles)
		wanted = append(wanted, roles+"plan", roles+"apply", fmt.Sprintf(":parameter/a%d/key", i))
	}
	path := filepath.Join(t.TempDir(), "deployment.yaml")
	must(t, os.WriteFile(path, []byte(file), 0o600))
	a := synthesize(t, path, cfn.StandIns(t))

	managed := map[string]int{}
	for kind, limit := range map[string]int{"AWS::IAM::Policy": 10240, "AWS::IAM::ManagedPolicy": 6144} {
		for _, policy := range a.OfType(kind) {
			if size := len(policy.Properties.At("PolicyDocument").JSON()); size > limit {
				t.Errorf("%s has %d characters", policy.ID, size)
			}
			managed[policy.Properties.At("Roles.0").String()]++
		}
	}
	for role, count := range managed {
		if count > 10 {
			t.Errorf("%s has %d policies", role, count)
		}
	}
	granted := fmt.Sprintf("%s", a.RolePolicies(a.role(t, "broker")))
	for _, resource := range wanted {
		if !strings.Contains(granted, resource) {
			t.Errorf("the broker lacks %s", resource)
		}
	}
}

func TestRefusesBadProps(t *testing.T) {
	config, err := infra.LoadConfig(variants["codebuild"])
	must(t, err)
	for want, props := range map[string]infra.PipelineProps{
		"must come from LoadConfig": {Config: &infra.Config{}},
		"steps: no such file":       {Config: config, Binaries: t.TempDir()},
	} {
		stack := awscdk.NewStack(awscdk.NewApp(&awscdk.AppProps{Outdir: jsii.String(t.TempDir())}), nil, nil)
		if _, err := infra.NewPipeline(stack, "Pipeline", props); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
