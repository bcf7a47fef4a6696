// Package infra is Stepform on AWS, as CDK constructs: Pipeline for the account
// that runs it, and TargetRoles for each account that it manages.
//
// Resources have fixed names, and policies refer to those names instead of to
// the resources. That keeps the template free of cycles, lets a job's session
// deny the deployment by prefix, and keeps the retained table and key usable by
// a later deployment.
package infra

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsdynamodb"
	"github.com/aws/aws-cdk-go/awscdk/v2/awskms"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
	"github.com/aws/aws-cdk-go/awscdk/v2/awss3"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssns"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssqs"
	sfn "github.com/aws/aws-cdk-go/awscdk/v2/awsstepfunctions"
	"github.com/aws/constructs-go/constructs/v10"
	"github.com/aws/jsii-runtime-go"
	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/statemachine"
)

// Config is a checked deployment.yaml.
type Config = deployment.Config

// LoadConfig reads a deployment.yaml. Its errors give the file and the line.
func LoadConfig(path string) (*Config, error) { return deployment.Load(path) }

// PipelineProps configures a Pipeline.
type PipelineProps struct {
	// Config comes from LoadConfig.
	Config *Config
	// Binaries is a directory with the programs steps, review, broker, web, events
	// and runner. Empty means $STEPFORM_BINARIES, and failing that a build from source.
	Binaries string
}

// Pipeline is one whole deployment.
type Pipeline struct {
	// Construct holds every resource.
	Construct constructs.Construct
	// URL is the address of the API, with a final slash.
	URL *string
	// BrokerRoleARN is the role that target accounts trust.
	BrokerRoleARN *string
	StateMachine  sfn.StateMachine
	Table         awsdynamodb.Table
	Bucket        awss3.Bucket
	Key           awskms.Key
	Alarms        awssns.Topic
	// Roles is nil unless the configuration has aws.create_roles.
	Roles *TargetRoles
	// CodeCommitRoleARN is the role for CodeCommit repositories that name none. It is nil if there are none.
	CodeCommitRoleARN *string
}

// builder carries what the parts of a Pipeline need from one another.
type builder struct {
	Pipeline
	names
	config    *Config
	files     *files
	functions map[string]awslambda.Function

	queue, deadLetters awssqs.Queue
}

// NewPipeline builds the programs and adds a deployment to scope.
func NewPipeline(scope constructs.Construct, id string, props PipelineProps) (*Pipeline, error) {
	if props.Config == nil || props.Config.Runner.Deploy == "" {
		return nil, errors.New("PipelineProps.Config must come from LoadConfig")
	}
	this := constructs.NewConstruct(scope, &id)
	// This also lets CDK move what a role's inline policy cannot hold into managed ones.
	this.Node().SetContext(jsii.String("@aws-cdk/aws-iam:minimizePolicies"), true)
	files, err := prepare(this, props)
	if err != nil {
		return nil, err
	}
	b := &builder{
		Pipeline:  Pipeline{Construct: this},
		names:     newNames(this, props.Config.Name),
		config:    props.Config,
		files:     files,
		functions: map[string]awslambda.Function{},
	}
	b.BrokerRoleARN = jsii.String(b.roleARN(broker))
	b.addStorage()
	b.addOwnRoles()
	b.addQueues()
	brokerURL := b.addFunctions()
	b.addStateMachine(b.addRunners(brokerURL))
	b.addEvents()
	b.addCodeCommit()
	b.addMonitoring()
	b.addDrift()
	b.addIssuer()
	b.addRegistry()
	b.warnOfLocalSettings()
	return &b.Pipeline, nil
}

func newStack(app constructs.Construct, config *Config) awscdk.Stack {
	return awscdk.NewStack(app, &config.Name, &awscdk.StackProps{
		Description: jsii.String("Stepform: runs Terraform and OpenTofu from Git"),
		Env:         &awscdk.Environment{Account: lo.EmptyableToPtr(config.Cloud.Account), Region: lo.EmptyableToPtr(config.Cloud.Region)},
	})
}

// NewEmptyStack adds NewStack's stack with only a placeholder in it, because
// cdk import can bring retained data into a stack that exists and no other.
func NewEmptyStack(app constructs.Construct, config *Config) awscdk.Stack {
	stack := newStack(app, config)
	awscdk.NewCfnWaitConditionHandle(stack, jsii.String("Placeholder"), nil)
	return stack
}

// NewStack adds a stack that has a Pipeline and its outputs.
func NewStack(app constructs.Construct, props PipelineProps) (awscdk.Stack, error) {
	config := props.Config
	stack := newStack(app, config)
	// CDK makes a function depend on its role as well as refer to it, which cfn-lint calls redundant.
	stack.AddMetadata(jsii.String("cfn-lint"), map[string]any{"config": map[string]any{"ignore_checks": []string{"W3005"}}})
	p, err := NewPipeline(stack, "Pipeline", props)
	if err != nil {
		return nil, err
	}
	output := func(name, description, value string) {
		awscdk.NewCfnOutput(stack, &name, &awscdk.CfnOutputProps{Description: &description, Value: &value})
	}
	output("URL", "The address of the console, and for stepform --server", *p.URL)
	// A domain of the operator's own stands in front of the function's.
	public := *p.URL
	if config.URL != "" {
		public = config.URL + "/"
	}
	output("WebhookURL", "The address for GitHub's webhooks", public+"webhooks/github")
	output("SlackURL", "The request URL for the Slack app's buttons", public+"slack/actions")
	output("SignInURL", "The redirect address to register with an identity provider", public+"auth/callback")
	if p.CodeCommitRoleARN != nil {
		output("CodeCommitRole", "The role that comments on and approves pull requests, in the session stepform", *p.CodeCommitRoleARN)
	}
	output("BrokerRole", "The role that plan and apply roles must trust", *p.BrokerRoleARN)
	output("Bucket", "Plans and state. Kept when the stack is destroyed", *p.Bucket.BucketName())
	output("Table", "Runs and decisions. Kept when the stack is destroyed", *p.Table.TableName())
	output("Key", "Encrypts the bucket and the table. Kept when the stack is destroyed", *p.Key.KeyId())
	output("NextStep", "What to do now", nextStep(config, *p.URL))
	return stack, nil
}

func nextStep(config *Config, url string) string {
	var missing []string
	if len(config.Admins) == 0 && len(config.People) == 0 {
		missing = append(missing, "admins")
	}
	if len(config.Repositories) == 0 {
		missing = append(missing, "repositories")
	}
	if len(config.Rules) == 0 {
		missing = append(missing, "rules")
	}
	if config.Cloud.CreateRoles == nil && len(config.RoleARNs()) == 0 {
		missing = append(missing, "aws.create_roles")
	}
	if len(missing) > 0 {
		return "Fill in " + strings.Join(missing, ", ") + " in deployment.yaml, then run cdk deploy again. See docs/deploying.md."
	}
	return "stepform --server " + url + " doctor, and then stepform --server " + url + " console"
}

func (b *builder) addStateMachine(launchers map[job.Kind]statemachine.Launcher) {
	states := constructs.NewConstruct(b.Construct, jsii.String("States"))
	b.StateMachine = sfn.NewStateMachine(b.Construct, jsii.String("StateMachine"), &sfn.StateMachineProps{
		StateMachineName: &b.prefix,
		DefinitionBody: statemachine.Define(states, statemachine.Props{
			Steps: b.functions[steps], Review: b.functions[review], Launchers: launchers,
		}),
	})
	// CDK's grants leave out the Map's children.
	b.StateMachine.AddToRolePolicy(allow("states:DescribeExecution", "states:StopExecution").on(b.arn("states", "execution:"+b.prefix+"/*")))
	if b.uses(deployment.CodeBuild) {
		for _, limit := range overrideLimits() {
			b.StateMachine.AddToRolePolicy(limit)
		}
	}
	suppress(b.StateMachine,
		waiver{"SF1", "Step Functions keeps each execution's history for 90 days, and the table keeps every run. Logs would copy task tokens."},
		waiver{"SF2", "An execution waits for hours or days, which a trace does not explain."},
		waiver{"IAM5", "The wildcards cover this machine's own executions, its functions' versions, and its own builds and tasks."})
}

// warnOfLocalSettings points out what works under stepform serve only. One file
// serves both engines, so it is no error.
func (b *builder) warnOfLocalSettings() {
	notes := awscdk.Annotations_Of(b.Construct)
	for _, secret := range b.config.Secrets() {
		if scheme, _, _ := secret.Parts(); scheme == deployment.SchemeEnv || scheme == deployment.SchemeFile {
			notes.AddWarningV2(jsii.String("stepform:localSecret"), jsii.String(fmt.Sprintf(
				"%s cannot be read on AWS, so whatever needs it will fail: name it as secretsmanager:ID or ssm:NAME", secret)), nil)
		}
	}
	for _, repository := range b.config.Repositories {
		if strings.HasPrefix(repository.URL, "/") || strings.HasPrefix(repository.URL, "file:") {
			notes.AddWarningV2(jsii.String("stepform:localRepository"), jsii.String(fmt.Sprintf(
				"the repository %s is a local path, which jobs on AWS cannot reach: give it an https URL", repository.Name)), nil)
		} else if polled := repository.Poll == nil || *repository.Poll > 0; polled && repository.URL != "" && !strings.HasPrefix(repository.URL, "http") {
			notes.AddWarningV2(jsii.String("stepform:unpolledRepository"), jsii.String(fmt.Sprintf(
				"the repository %s cannot be polled on AWS, where functions have no git program: give it an https URL", repository.Name)), nil)
		}
	}
}

// addOwnRoles creates the roles for rules that name none.
func (b *builder) addOwnRoles() {
	own := b.config.Cloud.CreateRoles
	if own == nil {
		return
	}
	b.Roles = NewTargetRoles(b.Construct, "Roles", TargetRolesProps{
		BrokerRoleARN: *b.BrokerRoleARN,
		Name:          b.prefix + "-" + b.region,
		ApplyPolicies: own.ApplyPolicies,
		Buckets:       own.Buckets,
		Keys:          own.Keys,
		Secrets:       own.Secrets,
	})
	// A session's policy says this too, but has no room for every secret and role.
	secrets, parameters := b.secretARNs(b.config.Secrets())
	executions := []string{b.arn("states", "execution:"+b.prefix+":*"), b.arn("states", "execution:"+b.prefix+"/*")}
	assets := []string{"arn:" + b.partition + ":s3:::cdk-*-assets-" + b.account + "-" + b.region + "/*"}
	grantEach(b.Roles.Plan, deny("*"), slices.Concat(executions, assets, secrets, parameters))
	if len(parameters) > 0 {
		// IAM judges this by the path alone, whatever lies below it.
		grant(b.Roles.Plan, deny("ssm:GetParametersByPath").on(b.arn("ssm", "*")))
	}
	grantEach(b.Roles.Plan, deny("sts:AssumeRole"), append(b.config.ApplyRoles(), b.roleARN("apply")))
}
