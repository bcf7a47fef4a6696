package infra

import (
	"cmp"
	"time"

	"github.com/aws/aws-cdk-go/awscdk/v2/awsecs"
	"github.com/aws/jsii-runtime-go"

	"github.com/stepform/stepform/statemachine"
)

const (
	// fargateImage has git. fetchImage has the AWS CLI, which the job's image then does not need.
	fargateImage = "public.ecr.aws/docker/library/buildpack-deps:trixie-scm"
	fetchImage   = "public.ecr.aws/aws-cli/aws-cli:2.32.9"

	runnerDir   = "/opt/stepform"
	fetchScript = `aws s3 cp --only-show-errors "$STEPFORM_RUNNER_URL" runner && ` +
		`echo "$STEPFORM_RUNNER_SHA256  runner" | sha256sum -c - && chmod 755 runner`
)

// fargateSizes are in vCPUs, with 4 GB for each.
var fargateSizes = map[string]int{"small": 1, "medium": 2, "large": 4}

func (r *runner) fargate() statemachine.Launcher {
	r.addRole("ecs-tasks")
	settings := r.config.Cloud.Fargate
	architecture := awsecs.CpuArchitecture_X86_64()
	if r.arm() {
		architecture = awsecs.CpuArchitecture_ARM64()
	}
	volume := jsii.String("runner")
	task := awsecs.NewFargateTaskDefinition(r.scope, jsii.String("Task"), &awsecs.FargateTaskDefinitionProps{
		Family:          jsii.String(r.name(string(r.kind))),
		TaskRole:        r.role,
		Cpu:             jsii.Number(1024 * fargateSizes[settings.Size]),
		MemoryLimitMiB:  jsii.Number(4096 * fargateSizes[settings.Size]),
		RuntimePlatform: &awsecs.RuntimePlatform{CpuArchitecture: architecture, OperatingSystemFamily: awsecs.OperatingSystemFamily_LINUX()},
		Volumes:         &[]*awsecs.Volume{{Name: volume}},
	})
	logs := awsecs.LogDrivers_AwsLogs(&awsecs.AwsLogDriverProps{
		LogGroup: r.logGroup(r.scope, "ecs", string(r.kind)), StreamPrefix: jsii.String("job"),
	})

	var image awsecs.ContainerImage
	if repository, tag := r.privateImage(settings.Image); repository != nil {
		image = awsecs.ContainerImage_FromEcrRepository(repository, tag)
	} else {
		image = awsecs.ContainerImage_FromRegistry(jsii.String(cmp.Or(settings.Image, fargateImage)), nil)
	}
	environment, download := r.environment(settings.Timeout), r.download()
	main := task.AddContainer(jsii.String("runner"), &awsecs.ContainerDefinitionOptions{
		Image: image,
		// With no shell between, the runner gets SIGTERM, and then all the time that Fargate allows.
		EntryPoint:  jsii.Strings(runnerDir + "/runner"),
		StopTimeout: duration(2 * time.Minute),
		// Providers and provisioners leave orphans, which need a parent to reap them.
		LinuxParameters: awsecs.NewLinuxParameters(r.scope, jsii.String("Linux"), &awsecs.LinuxParametersProps{InitProcessEnabled: jsii.Bool(true)}),
		Environment:     &environment,
		Logging:         logs,
	})
	fetch := task.AddContainer(jsii.String("fetch"), &awsecs.ContainerDefinitionOptions{
		Image:            awsecs.ContainerImage_FromRegistry(jsii.String(fetchImage), nil),
		Essential:        jsii.Bool(false),
		WorkingDirectory: jsii.String(runnerDir),
		EntryPoint:       jsii.Strings("sh", "-c"),
		Command:          jsii.Strings(fetchScript),
		Environment:      &download,
		Logging:          logs,
	})
	fetch.AddMountPoints(&awsecs.MountPoint{SourceVolume: volume, ContainerPath: jsii.String(runnerDir), ReadOnly: jsii.Bool(false)})
	main.AddMountPoints(&awsecs.MountPoint{SourceVolume: volume, ContainerPath: jsii.String(runnerDir), ReadOnly: jsii.Bool(true)})
	main.AddContainerDependencies(&awsecs.ContainerDependency{Container: fetch, Condition: awsecs.ContainerDependencyCondition_SUCCESS})
	suppress(task, waiver{"ECS2", "The variables are addresses, a hash and a timeout. Secrets come from the broker."})

	return statemachine.Fargate(statemachine.FargateTask{
		Cluster:        r.network.cluster,
		Definition:     task,
		Subnets:        r.network.subnets,
		SecurityGroups: r.network.groups,
		PublicIP:       r.network.publicIP,
		// The runner's own deadline must come first, even after a slow pull.
		Timeout: settings.Timeout + 15*time.Minute,
	})
}
