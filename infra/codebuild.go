package infra

import (
	"strings"
	"time"

	codebuild "github.com/aws/aws-cdk-go/awscdk/v2/awscodebuild"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsiam"
	"github.com/aws/jsii-runtime-go"
	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/statemachine"
)

var codeBuildSizes = map[string]codebuild.ComputeType{
	"small": codebuild.ComputeType_SMALL, "medium": codebuild.ComputeType_MEDIUM, "large": codebuild.ComputeType_LARGE,
}

func (r *runner) codeBuild() statemachine.Launcher {
	r.addRole("codebuild")
	cloud := r.config.Cloud
	props := &codebuild.ProjectProps{
		ProjectName: jsii.String(r.name(string(r.kind))),
		Description: jsii.String("Stepform: " + string(r.kind) + " jobs"),
		Role:        r.role,
		BuildSpec:   codebuild.BuildSpec_FromObject(&r.files.buildspec),
		Logging: &codebuild.LoggingOptions{
			CloudWatch: &codebuild.CloudWatchLoggingOptions{LogGroup: r.logGroup(r.scope, "codebuild", string(r.kind))},
		},
		GrantReportGroupPermissions: jsii.Bool(false),
	}
	timeout := cloud.CodeBuild.Timeout
	if r.kind == job.Checkout && cloud.VPC == nil && on(cloud.FastCheckout) {
		// Lambda compute starts in seconds, and takes neither a VPC nor a timeout.
		timeout = 15 * time.Minute
		props.Environment = &codebuild.BuildEnvironment{BuildImage: r.lambdaBuildImage(), ComputeType: codebuild.ComputeType_LAMBDA_2GB}
	} else {
		props.Timeout, props.QueuedTimeout = duration(timeout), duration(time.Hour)
		props.Environment = &codebuild.BuildEnvironment{BuildImage: r.buildImage(), ComputeType: codeBuildSizes[cloud.CodeBuild.Size]}
	}
	if cloud.VPC != nil {
		props.Vpc, props.SubnetSelection, props.SecurityGroups = r.network.vpc, r.network.subnets, r.network.groups
	}
	environment := lo.Assign(r.environment(timeout), r.download())
	props.EnvironmentVariables = new(lo.MapValues(environment, func(value *string, _ string) *codebuild.BuildEnvironmentVariable {
		return &codebuild.BuildEnvironmentVariable{Value: value}
	}))

	project := codebuild.NewProject(r.scope, jsii.String("Project"), props)
	suppress(project, waiver{"CB4", "The project has no artifacts to encrypt, and naming the key would grant it to the runner."},
		waiver{"CB5", "An image that is not AWS's own is the operator's choice."})
	return statemachine.CodeBuild(project)
}

func (r *runner) lambdaBuildImage() codebuild.IBuildImage {
	if r.arm() {
		return codebuild.LinuxArmLambdaBuildImage_AMAZON_LINUX_2023_PYTHON_3_13()
	}
	return codebuild.LinuxLambdaBuildImage_AMAZON_LINUX_2023_PYTHON_3_13()
}

func (r *runner) buildImage() codebuild.IBuildImage {
	image := r.config.Cloud.CodeBuild.Image
	repository, tag := r.privateImage(image)
	stock, fromStock := "aws/codebuild/amazonlinux-x86_64-standard:5.0", codebuild.LinuxBuildImage_FromCodeBuildImageId
	fromECR, fromRegistry := codebuild.LinuxBuildImage_FromEcrRepository, codebuild.LinuxBuildImage_FromDockerRegistry
	if r.arm() {
		stock, fromStock = "aws/codebuild/amazonlinux-aarch64-standard:3.0", codebuild.LinuxArmBuildImage_FromCodeBuildImageId
		fromECR, fromRegistry = codebuild.LinuxArmBuildImage_FromEcrRepository, codebuild.LinuxArmBuildImage_FromDockerRegistry
	}
	switch {
	case image == "":
		return fromStock(&stock)
	case strings.HasPrefix(image, "aws/codebuild/"):
		return fromStock(&image)
	case repository != nil:
		return fromECR(repository, tag)
	default:
		return fromRegistry(&image, nil)
	}
}

// overrideLimits leave StartBuild's caller the job's id and no say in what runs.
// Each key needs its own statement, since the conditions of one must all hold.
func overrideLimits() []awsiam.PolicyStatement {
	start := deny("codebuild:StartBuild")
	limits := []awsiam.PolicyStatement{
		start.when("ForAnyValue:StringNotEquals", "codebuild:environment.environmentVariables.name", job.EnvID).on("*"),
		start.when("Bool", "codebuild:environment.privilegedMode", "true").on("*"),
	}
	for _, key := range []string{"source.buildspec", "source.location", "environment.image", "serviceRole"} {
		limits = append(limits, start.when("Null", "codebuild:"+key, "false").on("*"))
	}
	return limits
}
