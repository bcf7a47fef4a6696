package infra

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsiam"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslogs"
	"github.com/aws/constructs-go/constructs/v10"
	"github.com/aws/jsii-runtime-go"
	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/text"
)

// The functions of the control plane, named as in functions/.
const (
	steps  = "steps"
	review = "review"
	broker = "broker"
	web    = "web"
	events = "events"
)

var functionNames = []string{steps, review, broker, web, events}

// eventsTimeout ends a sweep before the next one begins.
const eventsTimeout = 4 * time.Minute

type functionSpec struct {
	purpose string
	// memory is in MB. It also buys CPU, so it is above what the function uses.
	memory  int
	timeout time.Duration
	// writes objects, and starts executions.
	writes, starts bool
}

var functionSpecs = map[string]functionSpec{
	steps:  {purpose: "runs the workflow's steps", memory: 256, timeout: 5 * time.Minute, writes: true},
	review: {purpose: "reviews plans", memory: 1024, timeout: 5 * time.Minute},
	broker: {purpose: "gives jobs their work and credentials", memory: 256, timeout: time.Minute, writes: true},
	web:    {purpose: "serves the API, the console and webhooks", memory: 1024, timeout: time.Minute, writes: true, starts: true},
	events: {purpose: "polls, sweeps, and talks to forges, email and chat", memory: 256, timeout: eventsTimeout, starts: true},
}

// addFunctions creates the control plane, and returns the broker's URL.
func (b *builder) addFunctions() awslambda.FunctionUrl {
	for _, name := range functionNames {
		b.functions[name] = b.addFunction(name)
	}
	// Functions of format 1 wrote with UpdateItem, which no role has now. So all of
	// them have stopped writing before any new one can upgrade the records.
	for _, function := range b.functions {
		for _, other := range b.functions {
			function.Node().DefaultChild().Node().AddDependency(other.Role())
		}
	}
	b.grantNamed()
	b.grantMail()
	// Retention can reach neither state nor any version of what it deletes.
	grant(b.functions[events].Role(), allow("s3:DeleteObject").on(*b.Bucket.BucketArn()+"/runs/*", *b.Bucket.BucketArn()+"/source/*"))
	// Each function alone holds its roles and secrets, so doctor asks it to try them.
	grant(b.functions[web].Role(),
		allow("lambda:InvokeFunction").on(b.arn("lambda", "function:"+b.name(broker)), b.arn("lambda", "function:"+b.name(events))),
		allow("servicequotas:ListServiceQuotas", "lambda:GetAccountSettings").on("*"))

	// The API authenticates its callers itself, because webhooks cannot sign for IAM.
	b.URL = b.functions[web].AddFunctionUrl(&awslambda.FunctionUrlOptions{AuthType: awslambda.FunctionUrlAuthType_NONE}).Url()
	// This makes no cycle, because web refers to events by name alone.
	b.functions[events].AddEnvironment(jsii.String("STEPFORM_URL"), b.URL, nil)
	for _, name := range functionNames {
		suppress(b.functions[name].Role(), waiver{"IAM5", "The wildcards cover the deployment's own objects and executions, " +
			"a named secret's random suffix, SES's identities, and actions that take no resource, such as SendTaskSuccess."})
	}
	return b.functions[broker].AddFunctionUrl(&awslambda.FunctionUrlOptions{AuthType: awslambda.FunctionUrlAuthType_AWS_IAM})
}

func (b *builder) environment() *map[string]*string {
	runnerRoles := lo.Map(job.Kinds, func(kind job.Kind, _ int) string { return string(kind) + "=" + b.runnerRoleName(kind) })
	environment := map[string]*string{
		"STEPFORM_TABLE":         b.Table.TableName(),
		"STEPFORM_BUCKET":        b.Bucket.BucketName(),
		"STEPFORM_KEY":           b.Key.KeyArn(),
		"STEPFORM_STATE_MACHINE": jsii.String(b.machineARN()),
		"STEPFORM_BROKER_ROLE":   b.BrokerRoleARN,
		"STEPFORM_QUEUE":         b.queue.QueueUrl(),
		"STEPFORM_RUNNER_ROLES":  jsii.String(strings.Join(runnerRoles, ",")),
	}
	if b.Roles != nil {
		environment["STEPFORM_PLAN_ROLE"] = b.Roles.Plan.RoleArn()
		environment["STEPFORM_APPLY_ROLE"] = b.Roles.Apply.RoleArn()
	}
	return &environment
}

func (b *builder) addFunction(name string) awslambda.Function {
	spec := functionSpecs[name]
	scope := constructs.NewConstruct(b.Construct, jsii.String(text.Capitalize(name)))
	role := serviceRole(scope, b.roleName(name), "lambda")
	logs := b.logGroup(scope, "lambda", name)
	logs.GrantWrite(role)

	// CDK's own grants would add scans, deletions of objects and direct use of the key.
	// Whichever function first needs the key for hashes makes it.
	writable := "/" + records.HashKeyPrefix + "*"
	if spec.writes {
		writable = "/*"
	}
	grant(role,
		// IAM judges a transaction by its parts.
		allow("dynamodb:GetItem", "dynamodb:Query", "dynamodb:PutItem", "dynamodb:DeleteItem", "dynamodb:ConditionCheckItem").on(*b.Table.TableArn()),
		allow("s3:GetObject").on(*b.Bucket.BucketArn()+"/*"),
		allow("s3:PutObject").on(*b.Bucket.BucketArn()+writable),
		// Without this S3 reports a missing object as forbidden.
		allow("s3:ListBucket").on(*b.Bucket.BucketArn()),
		allow("kms:Decrypt", "kms:GenerateDataKey").when("StringEquals", "kms:ViaService", b.via("s3"), b.via("dynamodb")).on(*b.Key.KeyArn()),
		allow("states:SendTaskSuccess").on("*"),
		allow("sqs:SendMessage").on(*b.queue.QueueArn()))
	if spec.starts {
		grant(role,
			allow("states:StartExecution").on(b.machineARN()),
			allow("states:DescribeExecution").on(b.arn("states", "execution:"+b.prefix+":*")))
	}

	// A put-off task has events send itself a message. Lambda would cut that off
	// at the sixteenth, although only one is ever on its way.
	var loops awslambda.RecursiveLoop
	if name == events {
		loops = awslambda.RecursiveLoop_ALLOW
	}
	return awslambda.NewFunction(scope, jsii.String("Function"), &awslambda.FunctionProps{
		FunctionName:  jsii.String(b.name(name)),
		Description:   jsii.String("Stepform: " + spec.purpose),
		Runtime:       awslambda.Runtime_PROVIDED_AL2023(),
		Architecture:  awslambda.Architecture_ARM_64(),
		Handler:       jsii.String("bootstrap"),
		Code:          awslambda.Code_FromAsset(jsii.String(b.files.function(name)), nil),
		MemorySize:    jsii.Number(spec.memory),
		Timeout:       duration(spec.timeout),
		Role:          role,
		LogGroup:      logs,
		Environment:   b.environment(),
		RecursiveLoop: loops,
	})
}

// grantNamed gives each function the roles and secrets of the file that it uses, and no others.
func (b *builder) grantNamed() {
	roles := b.config.RoleARNs()
	if b.Roles != nil {
		roles = append(roles, *b.Roles.Plan.RoleArn(), *b.Roles.Apply.RoleArn())
	}
	grantEach(b.functions[broker].Role(), allow(sessionActions...), roles)

	for _, name := range functionNames {
		b.grantSecrets(name, b.config.FunctionSecrets()[name])
	}
}

// grantMail lets events send from the one address, and doctor see whether it can.
func (b *builder) grantMail() {
	if !b.config.UsesSES() {
		return
	}
	ses := b.names
	ses.region = cmp.Or(b.config.Email.Region, b.region)
	// In its sandbox SES also checks the recipient's identity, and any identity may have a configuration set.
	grant(b.functions[events].Role(), allow("ses:SendEmail", "ses:SendRawEmail").when("StringEquals", "ses:FromAddress", b.config.Email.Address()).
		on(ses.arn("ses", "identity/*"), ses.arn("ses", "configuration-set/*")))
	grant(b.functions[web].Role(), allow("ses:GetAccount").on("*"), allow("ses:GetEmailIdentity").on(ses.arn("ses", "identity/*")))
}

func (b *builder) grantSecrets(function string, named []deployment.Secret) {
	role := b.functions[function].Role()
	secrets, parameters := b.secretARNs(named)
	grantEach(role, allow("secretsmanager:GetSecretValue"), secrets)
	grantEach(role, allow("ssm:GetParameter"), parameters)
	// A secret's key is unknown here, so the grant is tied to the secret instead.
	for some := range slices.Chunk(secrets, perStatement) {
		grant(role, allow("kms:Decrypt").when("StringLike", "kms:EncryptionContext:SecretARN", some...).on("*"))
	}
	for some := range slices.Chunk(parameters, perStatement) {
		grant(role, allow("kms:Decrypt").when("StringLike", "kms:EncryptionContext:PARAMETER_ARN", some...).on("*"))
	}
}

// secretARNs returns patterns for those of the secrets that are in Secrets Manager and in SSM.
func (b *builder) secretARNs(named []deployment.Secret) (secrets, parameters []string) {
	for _, secret := range named {
		scheme, id, _ := secret.Parts()
		isARN := strings.HasPrefix(id, "arn:")
		switch {
		case scheme == deployment.SchemeSecretsManager && isARN:
			// The ARN may or may not end in the six random characters.
			secrets = append(secrets, id, id+"-??????")
		case scheme == deployment.SchemeSecretsManager:
			secrets = append(secrets, b.arn("secretsmanager", "secret:"+id+"-??????"))
		case scheme == deployment.SchemeSSM && isARN:
			parameters = append(parameters, id)
		case scheme == deployment.SchemeSSM:
			parameters = append(parameters, b.arn("ssm", "parameter/"+strings.TrimPrefix(id, "/")))
		}
	}
	// Sorting CDK's tokens would make their order vary.
	return lo.Uniq(secrets), lo.Uniq(parameters)
}

// logGroup goes with the stack, since a leftover would block the next deployment.
func (b *builder) logGroup(scope constructs.Construct, service, part string) awslogs.LogGroup {
	group := awslogs.NewLogGroup(scope, jsii.String("Logs"), &awslogs.LogGroupProps{
		LogGroupName:  jsii.String("/aws/" + service + "/" + b.name(part)),
		RemovalPolicy: awscdk.RemovalPolicy_DESTROY,
	})
	// CDK takes an enumeration, and the file has a checked number.
	group.Node().DefaultChild().(awslogs.CfnLogGroup).SetRetentionInDays(jsii.Number(b.config.Cloud.LogDays))
	return group
}

func serviceRole(scope constructs.Construct, name, service string) awsiam.Role {
	return awsiam.NewRole(scope, jsii.String("Role"), &awsiam.RoleProps{
		RoleName:  &name,
		AssumedBy: awsiam.NewServicePrincipal(jsii.String(service+".amazonaws.com"), nil),
	})
}

func duration(d time.Duration) awscdk.Duration {
	return awscdk.Duration_Seconds(jsii.Number(d.Seconds()))
}
