package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"

	"github.com/stepform/stepform/internal/awsutil"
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
			f.result.Unmet = i
			return &ending{job.Unready, unmet}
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
		DefaultRegion: cmp.Or(f.env["AWS_REGION"], f.env["AWS_DEFAULT_REGION"], caller.Region),
		Endpoint:      cmp.Or(f.env["AWS_ENDPOINT_URL_ECS"], f.env["AWS_ENDPOINT_URL"]),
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
	case f.env["AWS_ACCESS_KEY_ID"] != "" && f.env["AWS_PROFILE"] == "" && f.env["AWS_REGION"] != "":
		return static(f.env["AWS_ACCESS_KEY_ID"], f.env["AWS_SECRET_ACCESS_KEY"], f.env["AWS_SESSION_TOKEN"]), nil
	}
	return awsutil.LoadConfig(ctx)
}
