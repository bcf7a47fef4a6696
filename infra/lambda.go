package infra

import (
	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsecrassets"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
	"github.com/aws/jsii-runtime-go"

	"github.com/stepform/stepform/statemachine"
)

// lambdaSizes are in MB. Small is the most that a new account may have.
var lambdaSizes = map[string]int{"small": 3008, "medium": 6144, "large": 10240}

func (r *runner) lambda() statemachine.Launcher {
	r.addRole("lambda")
	settings := r.config.Cloud.Lambda
	architecture, platform := awslambda.Architecture_X86_64(), awsecrassets.Platform_LINUX_AMD64()
	if r.arm() {
		architecture, platform = awslambda.Architecture_ARM_64(), awsecrassets.Platform_LINUX_ARM64()
	}
	var code awslambda.DockerImageCode
	if repository, tag := r.privateImage(settings.Image); repository != nil {
		code = awslambda.DockerImageCode_FromEcr(repository, &awslambda.EcrImageCodeProps{TagOrDigest: tag})
	} else {
		code = awslambda.DockerImageCode_FromImageAsset(jsii.String(r.files.image()), &awslambda.AssetImageCodeProps{Platform: platform})
	}
	logs := r.logGroup(r.scope, "lambda", string(r.kind))
	logs.GrantWrite(r.role)

	environment := r.environment(settings.Timeout)
	props := &awslambda.DockerImageFunctionProps{
		FunctionName: jsii.String(r.name(string(r.kind))),
		Description:  jsii.String("Stepform: " + string(r.kind) + " jobs"),
		Code:         code,
		Architecture: architecture,
		MemorySize:   jsii.Number(lambdaSizes[settings.Size]),
		// The AWS provider alone overflows the default /tmp.
		EphemeralStorageSize: awscdk.Size_Gibibytes(jsii.Number(10)),
		Timeout:              duration(settings.Timeout),
		Role:                 r.role,
		LogGroup:             logs,
		Environment:          &environment,
	}
	if r.config.Cloud.VPC != nil {
		props.Vpc, props.VpcSubnets, props.SecurityGroups = r.network.vpc, r.network.subnets, r.network.groups
		// Lambda needs these to join the VPC. The condition is true only of the function's own code.
		interfaces := []string{
			"ec2:CreateNetworkInterface", "ec2:DeleteNetworkInterface", "ec2:DescribeNetworkInterfaces", "ec2:DescribeSubnets",
			"ec2:AssignPrivateIpAddresses", "ec2:UnassignPrivateIpAddresses",
		}
		grant(r.role, allow(interfaces...).on("*"), deny(interfaces...).when("Null", "lambda:SourceFunctionArn", "false").on("*"))
	}
	return statemachine.Lambda(awslambda.NewDockerImageFunction(r.scope, jsii.String("Function"), props))
}
