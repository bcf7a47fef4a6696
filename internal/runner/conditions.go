package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"github.com/aws/smithy-go"

	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
)

// The exit statuses of a shell that could not run a command.
const notExecutable, notFound = 126, 127

// tryConditions tries each once. It fails outright where waiting would mend nothing.
func (f *flowJob) tryConditions(ctx context.Context) error {
	for i, condition := range f.Work.WaitFor {
		var unmet string
		var err error
		switch {
		case condition.Probe != nil:
			unmet, err = f.probe(ctx, *condition.Probe)
		case condition.ECSService != nil:
			unmet, err = f.askECS(ctx, *condition.ECSService)
		default:
			err = errors.New("this runner does not know the condition: it may be older than the broker")
		}
		if err != nil {
			return fmt.Errorf("checking %s: %w", condition, err)
		} else if unmet != "" {
			f.session.result.Unmet = i
			return &ending{job.Unready, f.session.secrecy.hide(unmet, anyText)}
		}
		f.log.Say("%s is ready", condition)
	}
	return nil
}

// probe returns the last words of a probe that fails.
func (f *flowJob) probe(ctx context.Context, script flow.Script) (unmet string, err error) {
	err = f.runScript(ctx, script)
	failed, ok := errors.AsType[*scriptError](err)
	switch {
	case !ok || failed.status == 0 || failed.status == notExecutable || failed.status == notFound:
		return "", err
	case failed.output == "" || failed.status < 0:
		return "it " + failed.how, nil
	}
	return cutMiddle(failed.output[strings.LastIndex(failed.output, "\n")+1:], 200), nil
}

func (f *flowJob) askECS(ctx context.Context, service flow.ECSService) (unmet string, err error) {
	expand := func(text string) string {
		return os.Expand(text, func(name string) string { return asText(f.inputs[name].Value) })
	}
	caller, err := f.awsCaller(ctx)
	if err != nil {
		return "", err
	}
	return ecsQuery{
		Cluster: expand(service.Cluster), Service: expand(service.Service), Region: expand(service.Region),
		DefaultRegion: cmp.Or(f.session.env["AWS_REGION"], f.session.env["AWS_DEFAULT_REGION"], caller.Region),
		Endpoint:      cmp.Or(f.session.env["AWS_ENDPOINT_URL_ECS"], f.session.env["AWS_ENDPOINT_URL"]),
		Credentials:   caller.Credentials,
	}.Inactive(ctx)
}

// awsCaller has the credentials that the engine would use.
func (f *flowJob) awsCaller(ctx context.Context) (aws.Config, error) {
	static := func(id, secret, token string) aws.Config {
		return aws.Config{Credentials: credentials.NewStaticCredentialsProvider(id, secret, token)}
	}
	switch {
	case f.Work.Role:
		var session job.Credentials
		err := f.broker.Call(ctx, job.RouteCredentials, job.CredentialsRequest{}, &session)
		f.secrets.Add(session.SecretAccessKey, session.SessionToken)
		return static(session.AccessKeyID, session.SecretAccessKey, session.SessionToken), err
	case !f.Inherit || f.hasRoles():
		return aws.Config{}, errors.New("the stack's rule in deployment.yaml has no plan_role to ask with")
	case f.session.env["AWS_ACCESS_KEY_ID"] != "" && f.session.env["AWS_PROFILE"] == "" && f.session.env["AWS_REGION"] != "":
		return static(f.session.env["AWS_ACCESS_KEY_ID"], f.session.env["AWS_SECRET_ACCESS_KEY"], f.session.env["AWS_SESSION_TOKEN"]), nil
	}
	return awsutil.LoadConfig(ctx)
}

const ecsTimeout = 30 * time.Second

// ecsQuery names a service, and who asks.
type ecsQuery struct {
	// Cluster and Service are names or ARNs.
	Cluster, Service string
	// Region comes before that of an ARN, and DefaultRegion after.
	Region, DefaultRegion string
	// Endpoint is the region's own when empty.
	Endpoint    string
	Credentials aws.CredentialsProvider
}

// Inactive says why the service is not active yet, or "" when it is. Its
// errors are those that asking again would not mend, such as a refusal.
func (q ecsQuery) Inactive(ctx context.Context) (string, error) {
	limited, cancel := context.WithTimeout(ctx, ecsTimeout)
	defer cancel()
	client, err := q.client(limited)
	if err != nil {
		return "", err
	}
	out, err := client.DescribeServices(limited, &ecs.DescribeServicesInput{Cluster: &q.Cluster, Services: []string{q.Service}})
	refusal, refused := errors.AsType[smithy.APIError](err)
	response, answered := errors.AsType[*awshttp.ResponseError](err)
	switch {
	case err == nil && len(out.Services) == 0:
		return fmt.Sprintf("%s has no service %s", q.Cluster, q.Service), nil
	case err == nil:
		// A service that was deleted and made again may be listed twice.
		if slices.ContainsFunc(out.Services, func(s types.Service) bool { return aws.ToString(s.Status) == "ACTIVE" }) {
			return "", nil
		}
		return fmt.Sprintf("%s is %s", q.Service, aws.ToString(out.Services[0].Status)), nil
	case !answered || response.HTTPStatusCode() <= http.StatusOK:
		return fmt.Sprintf("ECS could not be reached: %v", err), ctx.Err()
	}
	kind, message := response.Response.Status, ""
	if refused && refusal.ErrorCode() != "UnknownError" {
		kind, message = refusal.ErrorCode(), refusal.ErrorMessage()
	}
	switch status := response.HTTPStatusCode(); {
	case kind == "ClusterNotFoundException":
		return fmt.Sprintf("the cluster %s does not exist", q.Cluster), nil
	case kind == "AccessDeniedException":
		return "", fmt.Errorf("the plan role needs ecs:DescribeServices: %s", message)
	case status >= 500 || status == http.StatusTooManyRequests || kind == "ThrottlingException" || kind == "ServerException":
		return "ECS answered " + kind, nil
	}
	return "", fmt.Errorf("ECS answered %s: %s", kind, message)
}

// client makes one try at a call, since the condition itself is tried again.
func (q ecsQuery) client(ctx context.Context) (*ecs.Client, error) {
	service, _ := arn.Parse(q.Service)
	cluster, _ := arn.Parse(q.Cluster)
	region := cmp.Or(q.Region, service.Region, cluster.Region, q.DefaultRegion)
	switch {
	case q.Cluster == "" || q.Service == "":
		return nil, errors.New("an input leaves the cluster or the service empty")
	case region == "":
		return nil, errors.New("no region is set: give ecs_service a region, or set the rule's")
	case strings.Trim(region, "abcdefghijklmnopqrstuvwxyz0123456789-") != "":
		return nil, fmt.Errorf("%q is not a region", region)
	}
	// Within the call, missing credentials would look like an outage.
	if _, err := q.Credentials.Retrieve(ctx); err != nil {
		return nil, fmt.Errorf("getting AWS credentials: %w", err)
	}
	options := ecs.Options{Region: region, Credentials: q.Credentials, Retryer: aws.NopRetryer{}, HTTPClient: &http.Client{Transport: bounded.Transport{Limit: 8 << 20}}}
	if q.Endpoint != "" {
		options.BaseEndpoint = &q.Endpoint
	}
	return ecs.New(options), nil
}
