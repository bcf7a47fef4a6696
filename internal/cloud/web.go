package cloud

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/lambda"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/checkup"
	"github.com/stepform/stepform/internal/iamauth"
	"github.com/stepform/stepform/internal/lambdahttp"
	"github.com/stepform/stepform/internal/pipeline"
)

// Web handles the web function.
func Web(d *Deployment) func(context.Context, lambdahttp.Request) (lambdahttp.Response, error) {
	verifier := new(iamauth.Verifier)
	server := &api.Server{
		Pipeline:     d.pipeline,
		Authenticate: func(r *http.Request) (pipeline.Actor, error) { return d.authenticate(verifier, r) },
		Checks:       d.checks,
	}
	return func(ctx context.Context, event lambdahttp.Request) (lambdahttp.Response, error) {
		return lambdahttp.Serve(ctx, server, event), nil
	}
}

func (d *Deployment) authenticate(verifier *iamauth.Verifier, r *http.Request) (pipeline.Actor, error) {
	token, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if !strings.HasPrefix(token, iamauth.Prefix) {
		return pipeline.Actor{}, errors.New("a deployment on AWS takes IAM sign-in: unset STEPFORM_TOKEN, and provide AWS credentials")
	}
	identity, err := verifier.Verify(r.Context(), token, r.Host)
	// Behind a custom domain, the caller signs for a name that the function does not see.
	if public, _ := url.Parse(d.pipeline.Config.URL); errors.Is(err, iamauth.ErrRefused) && public != nil && public.Host != "" {
		identity, err = verifier.Verify(r.Context(), token, public.Host)
	}
	if err != nil {
		return pipeline.Actor{}, err
	}
	if _, err := d.runner(identity); err == nil {
		return pipeline.Actor{}, errors.New("a runner cannot sign in")
	}
	actor, known := pipeline.ActorFor(d.pipeline.Config, identity)
	if !known {
		return pipeline.Actor{}, fmt.Errorf("the deployment does not know %s: add it to one person's iam, or to admins, in deployment.yaml", identity)
	}
	return actor, nil
}

// checks leaves roles and secrets to the broker, so that web needs no right to them.
func (d *Deployment) checks(ctx context.Context) []api.Check {
	broker := api.Check{Name: "broker", Status: api.CheckOK, Detail: "it answers"}
	access, err := d.askBroker(ctx)
	if err != nil {
		broker.Status, broker.Detail = api.CheckFailed, err.Error()
	}
	return append(append([]api.Check{broker}, access...), checkup.Account(ctx, d.aws, d.pipeline.Config)...)
}

func (d *Deployment) askBroker(ctx context.Context) ([]api.Check, error) {
	out, err := lambda.NewFromConfig(d.aws).Invoke(ctx, &lambda.InvokeInput{FunctionName: &d.brokerFunction, Payload: []byte(`{"doctor":true}`)})
	if err != nil {
		return nil, err
	}
	var answer BrokerAnswer
	if out.FunctionError != nil || json.Unmarshal(out.Payload, &answer) != nil {
		return nil, fmt.Errorf("it failed: %.500s", out.Payload)
	}
	return answer.Checks, nil
}
