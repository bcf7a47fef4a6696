//go:build deployed

package infra_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/testkit/iamsim"
)

const (
	local    = ":" + region + ":" + account + ":"
	outsider = "arn:aws:iam::" + account + ":role/Outsider"
)

// readOnly is a superset of what ReadOnlyAccess allows on these services.
var readOnly = json.RawMessage(`{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Resource": "*", "Action": [
	"s3:Get*", "s3:List*", "dynamodb:Get*", "dynamodb:BatchGet*", "dynamodb:Query", "dynamodb:Scan", "dynamodb:PartiQLSelect",
	"dynamodb:Describe*", "dynamodb:Export*", "kms:Decrypt", "kms:ReEncrypt*", "states:Describe*", "states:Get*", "ssm:Get*", "secretsmanager:Get*"]}]}`)

var administrator = json.RawMessage(`{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}]}`)

// caller makes the requests of one role, which may hold managed policies beyond the template's.
type caller struct {
	*assembly
	arn     string
	managed []json.RawMessage
}

func (c caller) ask(action, resource string, context ...any) iamsim.Request {
	request := iamsim.From(c.Template, c.arn, action, resource)
	request.Policies = append(request.Policies, c.managed...)
	request.Context = map[string]any{}
	for i := 0; i < len(context); i += 2 {
		request.Context[context[i].(string)] = context[i+1]
	}
	return request
}

// reads are the ways to plans, state and records.
func (c caller) reads(t *testing.T) []iamsim.Request {
	bucket, table, key := c.only(t, "S3::Bucket").ARN, c.only(t, "DynamoDB::Table").ARN, c.only(t, "KMS::Key").ARN
	requests := []iamsim.Request{
		c.ask("s3:GetObject", bucket+"/runs/1/plan.json.gz"), c.ask("s3:GetObjectVersion", bucket+"/state/1"),
		c.ask("kms:Decrypt", key), c.ask("kms:Decrypt", key, "kms:ViaService", "s3."+region+".amazonaws.com"), c.ask("kms:ReEncryptFrom", key),
	}
	for _, action := range []string{"GetItem", "BatchGetItem", "Query", "Scan", "PartiQLSelect", "ExportTableToPointInTime"} {
		requests = append(requests, c.ask("dynamodb:"+action, table))
	}
	return requests
}

func TestRunnersReachOnlyTheBroker(t *testing.T) {
	eachVariant(t, func(t *testing.T, a *assembly) {
		var allowed, refused []iamsim.Request
		broker := a.named(t, "Lambda::Function", "broker").ARN
		for _, kind := range kinds {
			c := caller{assembly: a, arn: a.role(t, "job-"+kind)}
			allowed = append(allowed,
				c.ask("lambda:InvokeFunctionUrl", broker, "lambda:FunctionUrlAuthType", "AWS_IAM"),
				c.ask("lambda:InvokeFunction", broker, "lambda:InvokedViaFunctionUrl", "true"))
			refused = append(append(refused, c.reads(t)...),
				c.ask("lambda:InvokeFunction", broker),
				c.ask("lambda:InvokeFunction", a.named(t, "Lambda::Function", "steps").ARN),
				c.ask("s3:PutObject", a.only(t, "S3::Bucket").ARN+"/state/1"),
				c.ask("s3:GetObject", "arn:aws:s3:::cdk-hnb659fds-assets-"+account+"-"+region+"/another.zip"),
				c.ask("dynamodb:PutItem", a.only(t, "DynamoDB::Table").ARN),
				c.ask("codebuild:StartBuild", "arn:aws:codebuild"+local+"project/"+a.config.Name+"-apply"),
				c.ask("ecs:RunTask", "arn:aws:ecs"+local+"task-definition/"+a.config.Name+"-apply:1"),
				c.ask("states:StartExecution", a.only(t, "StepFunctions::StateMachine").ARN),
				c.ask("sqs:SendMessage", a.named(t, "SQS::Queue", "events").ARN),
				c.ask("states:SendTaskSuccess", "*"), c.ask("states:SendTaskFailure", "*"))
			for _, role := range a.OfType("AWS::IAM::Role") {
				refused = append(refused, c.ask("sts:AssumeRole", role.ARN))
			}
		}
		iamsim.Expect(t, allowed, refused)
	})
}

func TestOutsidersCannotReadAndOperatorsAreNotLockedOut(t *testing.T) {
	a := variant(t, "fargate")
	reader := caller{a, outsider, []json.RawMessage{readOnly}}
	plan := caller{a, a.role(t, "plan"), []json.RawMessage{readOnly}}
	// CloudFormation's role is such an administrator.
	admin := caller{a, outsider, []json.RawMessage{administrator}}
	recovery := caller{a, a.config.Cloud.Recovery[0], []json.RawMessage{administrator}}
	bucket, table, key := a.only(t, "S3::Bucket").ARN, a.only(t, "DynamoDB::Table").ARN, a.only(t, "KMS::Key").ARN

	refused := append(append(reader.reads(t), plan.reads(t)...), admin.reads(t)...)
	refused = append(refused,
		admin.ask("dynamodb:PutItem", table), admin.ask("s3:DeleteObjectVersion", bucket+"/state/1"),
		// Histories hold task tokens.
		plan.ask("states:GetExecutionHistory", "arn:aws:states"+local+"execution:stepform:1"),
		plan.ask("states:GetExecutionHistory", "arn:aws:states"+local+"execution:stepform/Stacks:1"),
		plan.ask("ssm:GetParameter", "arn:aws:ssm"+local+"parameter/production/password"),
		plan.ask("ssm:GetParameter", "arn:aws:ssm"+local+"parameter/github/app"), plan.ask("ssm:GetParameter", "arn:aws:ssm"+local+"parameter/slack/token"),
		plan.ask("ssm:GetParameter", "arn:aws:ssm"+local+"parameter/slack/signing"), plan.ask("ssm:GetParameter", "arn:aws:ssm"+local+"parameter/oidc/secret"),
		plan.ask("ssm:GetParametersByPath", "arn:aws:ssm"+local+"parameter/github"),
		plan.ask("s3:GetObject", "arn:aws:s3:::cdk-hnb659fds-assets-"+account+"-"+region+"/function.zip"),
		// That role approves pull requests.
		plan.ask("sts:AssumeRole", a.role(t, "codecommit")), admin.ask("sts:AssumeRole", a.role(t, "codecommit")),
		plan.ask("sts:AssumeRole", a.role(t, "apply")))
	iamsim.Expect(t, append(recovery.reads(t),
		reader.ask("s3:GetObject", "arn:aws:s3:::another/object"),
		caller{assembly: a, arn: plan.arn}.ask("s3:GetObject", "arn:aws:s3:::team-state/prod.tfstate"),
		caller{assembly: a, arn: plan.arn}.ask("secretsmanager:GetSecretValue", "arn:aws:secretsmanager"+local+"secret:shared/db-AbCdEf"),
		admin.ask("s3:PutBucketPolicy", bucket), admin.ask("s3:PutLifecycleConfiguration", bucket),
		admin.ask("dynamodb:UpdateTable", table), admin.ask("dynamodb:PutResourcePolicy", table),
		admin.ask("kms:PutKeyPolicy", key), admin.ask("kms:CreateGrant", key),
		admin.ask("kms:Decrypt", key, "kms:ViaService", "dynamodb."+region+".amazonaws.com"),
	), refused)
}

func TestEachFunctionHasOnlyItsOwnRights(t *testing.T) {
	a := variant(t, "fargate")
	object, machine := a.only(t, "S3::Bucket").ARN+"/state/1", a.only(t, "StepFunctions::StateMachine").ARN
	var allowed, refused []iamsim.Request
	for _, name := range functions {
		c := caller{assembly: a, arn: a.role(t, name)}
		onlyIf := func(entitled bool, requests ...iamsim.Request) {
			if entitled {
				allowed = append(allowed, requests...)
			} else {
				refused = append(refused, requests...)
			}
		}
		onlyIf(true, c.ask("s3:GetObject", object), c.ask("dynamodb:PutItem", a.only(t, "DynamoDB::Table").ARN), c.ask("states:SendTaskSuccess", "*"),
			c.ask("kms:Decrypt", a.only(t, "KMS::Key").ARN, "kms:ViaService", "s3."+region+".amazonaws.com"))
		onlyIf(name != "review" && name != "events", c.ask("s3:PutObject", object))
		onlyIf(true, c.ask("s3:PutObject", a.only(t, "S3::Bucket").ARN+"/keys/1"),
			c.ask("kms:GenerateDataKey", a.only(t, "KMS::Key").ARN, "kms:ViaService", "s3."+region+".amazonaws.com"),
			c.ask("dynamodb:DeleteItem", a.only(t, "DynamoDB::Table").ARN), c.ask("dynamodb:ConditionCheckItem", a.only(t, "DynamoDB::Table").ARN))
		// An upgrade relies on this to stop the writes of format 1.
		onlyIf(false, c.ask("dynamodb:UpdateItem", a.only(t, "DynamoDB::Table").ARN))
		onlyIf(name == "web" || name == "events", c.ask("states:StartExecution", machine))
		onlyIf(name == "web", c.ask("lambda:InvokeFunction", a.named(t, "Lambda::Function", "broker").ARN),
			c.ask("lambda:InvokeFunction", a.named(t, "Lambda::Function", "events").ARN))
		onlyIf(true, c.ask("sqs:SendMessage", a.named(t, "SQS::Queue", "events").ARN))
		onlyIf(name == "broker",
			c.ask("sts:AssumeRole", a.role(t, "apply")), c.ask("sts:TagSession", a.role(t, "apply")), c.ask("sts:SetSourceIdentity", a.role(t, "plan")))
		for parameter, readers := range map[string][]string{
			"production/password": {"broker"}, "github/modules": {"broker"}, "github/hook": {"web"}, "slack/signing": {"web"}, "oidc/secret": {"web"},
			"slack/token": {"events"}, "github/token": {"steps", "broker", "events"}, "github/app": {"steps", "broker", "events", "web"},
		} {
			onlyIf(slices.Contains(readers, name), c.ask("ssm:GetParameter", "arn:aws:ssm"+local+"parameter/"+parameter))
		}
		identity := "arn:aws:ses:eu-west-3:" + account + ":identity/example.com"
		onlyIf(name == "events", c.ask("ses:SendRawEmail", identity, "ses:FromAddress", "stepform@example.com"))
		onlyIf(false, c.ask("ses:SendRawEmail", identity, "ses:FromAddress", "ceo@example.com"), c.ask("codecommit:GitPull", "arn:aws:codecommit"+local+"dns"))
		source := c.ask("sts:AssumeRole", "arn:aws:iam::222222222222:role/source")
		source.ResourcePolicy = json.RawMessage(`{"Statement": [{"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": {"AWS": "` + account + `"}}]}`)
		onlyIf(name != "review" && name != "web", source, c.ask("sts:AssumeRole", a.role(t, "codecommit")))
		onlyIf(name == "broker" || name == "events",
			c.ask("secretsmanager:GetSecretValue", "arn:aws:secretsmanager"+local+"secret:stepform/git-AbCdEf"))
		onlyIf(false, c.ask("s3:DeleteObject", object), c.ask("s3:DeleteObjectVersion", object), c.ask("sts:AssumeRole", a.role(t, "job-apply")),
			c.ask("secretsmanager:GetSecretValue", "arn:aws:secretsmanager"+local+"secret:stepform/git-other-AbCdEf"))
	}
	refused = append(refused, caller{a, outsider, []json.RawMessage{administrator}}.ask("sts:AssumeRole", a.role(t, "apply")))
	forge, repository := caller{assembly: a, arn: a.role(t, "codecommit")}, "arn:aws:codecommit"+local
	allowed = append(allowed, forge.ask("codecommit:UpdatePullRequestApprovalState", repository+"dns"), forge.ask("codecommit:GitPull", repository+"modules"))
	refused = append(refused, forge.ask("codecommit:GitPush", repository+"dns"), forge.ask("codecommit:MergePullRequestBySquash", repository+"dns"),
		forge.ask("codecommit:PostCommentForPullRequest", repository+"modules"), forge.ask("codecommit:GitPull", repository+"another"))
	iamsim.Expect(t, allowed, refused)
}

func TestStateMachineChoosesOnlyTheJob(t *testing.T) {
	a := variant(t, "codebuild")
	c := caller{assembly: a, arn: a.only(t, "StepFunctions::StateMachine").Properties.At("RoleArn").String()}
	project, names := a.named(t, "CodeBuild::Project", "apply").ARN, "codebuild:environment.environmentVariables.name"
	refused := []iamsim.Request{c.ask("codebuild:StartBuild", project, names, []string{"STEPFORM_JOB", "STEPFORM_BROKER"})}
	for _, key := range []string{"source.buildspec", "source.location", "environment.image", "environment.privilegedMode", "serviceRole"} {
		refused = append(refused, c.ask("codebuild:StartBuild", project, names, []string{"STEPFORM_JOB"}, "codebuild:"+key, "true"))
	}
	iamsim.Expect(t, []iamsim.Request{
		c.ask("codebuild:StartBuild", project, names, []string{"STEPFORM_JOB"}),
		c.ask("states:StartExecution", a.only(t, "StepFunctions::StateMachine").ARN),
		c.ask("states:DescribeExecution", "arn:aws:states"+local+"execution:stepform/Stacks:1"),
	}, refused)
}

func TestEveryPolicyIsUpdatedBeforeAnyFunction(t *testing.T) {
	a := variant(t, "fargate")
	for _, policy := range a.OfType("AWS::IAM::Policy") {
		if !strings.Contains(policy.Properties.At("PolicyDocument").String(), "dynamodb:PutItem") {
			continue
		}
		for _, name := range functions {
			if !slices.Contains(a.named(t, "Lambda::Function", name).DependsOn, policy.ID) {
				t.Errorf("%s could upgrade the records while %s still allows the writes of format 1", name, policy.ID)
			}
		}
	}
}
