package infra

import (
	"slices"
	"strconv"
	"time"

	"github.com/aws/aws-cdk-go/awscdk/v2/awsecr"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsiam"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
	"github.com/aws/aws-cdk-go/awscdk/v2/awss3assets"
	"github.com/aws/constructs-go/constructs/v10"
	"github.com/aws/jsii-runtime-go"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/statemachine"
)

// runner is the compute of one kind of job. Code from the repository can use its
// role, so the role can write its logs, read the runner and call the broker.
type runner struct {
	*builder
	scope     constructs.Construct
	kind      job.Kind
	role      awsiam.Role
	brokerURL *string
	// network is nil when no job runs in a VPC.
	network *network
	binary  awss3assets.Asset
}

func (b *builder) platform(kind job.Kind) deployment.Platform {
	switch kind {
	case job.Preview:
		return b.config.Runner.Preview
	case job.Drift:
		return b.config.Runner.Drift
	default:
		return b.config.Runner.Deploy
	}
}

func (b *builder) uses(platform deployment.Platform) bool {
	return slices.ContainsFunc(job.Kinds, func(kind job.Kind) bool { return b.platform(kind) == platform })
}

func (b *builder) runnerRoleName(kind job.Kind) string { return b.roleName("job-" + string(kind)) }

func (b *builder) addRunners(brokerURL awslambda.FunctionUrl) map[job.Kind]statemachine.Launcher {
	all := constructs.NewConstruct(b.Construct, jsii.String("Jobs"))
	network := b.addNetwork()
	binary := awss3assets.NewAsset(all, jsii.String("Runner"), &awss3assets.AssetProps{Path: jsii.String(b.files.runner())})

	launchers := map[job.Kind]statemachine.Launcher{}
	for _, kind := range job.Kinds {
		r := &runner{builder: b, kind: kind, brokerURL: brokerURL.Url(), network: network, binary: binary}
		r.scope = constructs.NewConstruct(all, jsii.String(text.Capitalize(string(kind))))
		switch b.platform(kind) {
		case deployment.CodeBuild:
			launchers[kind] = r.codeBuild()
		case deployment.Fargate:
			launchers[kind] = r.fargate()
		case deployment.Lambda:
			launchers[kind] = r.lambda()
		}
		// This allows the URL only. A direct invocation could forge its caller.
		brokerURL.GrantInvokeUrl(r.role)
		suppress(r.scope, waiver{"IAM5", "The wildcards cover the job's own log streams, and the actions for ECR's login and a VPC's interfaces, which take no resource."})
	}
	return launchers
}

func (r *runner) addRole(service string) {
	r.role = serviceRole(r.scope, r.runnerRoleName(r.kind), service)
}

func (r *runner) environment(timeout time.Duration) map[string]*string {
	return map[string]*string{job.EnvBroker: r.brokerURL, job.EnvTimeout: jsii.String(strconv.Itoa(int(timeout.Seconds())))}
}

// download lets the role read the runner, and returns the variables that say where it is.
func (r *runner) download() map[string]*string {
	// The asset's own grant would cover every asset of every stack in the account.
	grant(r.role, allow("s3:GetObject").on(*r.binary.Bucket().ArnForObjects(r.binary.S3ObjectKey())))
	return map[string]*string{"STEPFORM_RUNNER_URL": r.binary.S3ObjectUrl(), "STEPFORM_RUNNER_SHA256": &r.files.runnerSHA256}
}

func (r *runner) arm() bool { return r.config.Cloud.Architecture == "arm64" }

// privateImage returns the ECR repository and the tag or digest of an image, or
// nil for an image elsewhere.
func (r *runner) privateImage(image string) (awsecr.IRepository, *string) {
	match := deployment.PrivateImage.FindStringSubmatch(image)
	if match == nil {
		return nil, nil
	}
	registry := names{partition: r.partition, account: match[1], region: match[2]}
	return awsecr.Repository_FromRepositoryAttributes(r.scope, jsii.String("Images"), &awsecr.RepositoryAttributes{
		RepositoryName: &match[3], RepositoryArn: jsii.String(registry.arn("ecr", "repository/"+match[3])),
	}), jsii.String(match[4][1:])
}

// on reads a switch that is on unless the file turns it off.
func on(setting *bool) bool { return setting == nil || *setting }
