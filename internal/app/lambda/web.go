package lambda

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/lambda"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/app/service"
	"github.com/stepform/stepform/internal/awsutil"
)

// Web handles the web function. Its environment cannot hold its own address,
// which would be a cycle, so it keeps the one by which AWS reached it.
func Web(d *Deployment) func(context.Context, HTTPRequest) (HTTPResponse, error) {
	verifier := new(awsutil.TokenVerifier)
	d.service.VerifyIAM = func(r *http.Request, token string) (string, error) { return d.verify(verifier, r, token) }
	d.service.Checks, d.control.Rehash = d.checks, d.askBrokerToLook()
	handler := d.service.Handler()
	return func(ctx context.Context, event HTTPRequest) (HTTPResponse, error) {
		d.address.Store(new(cmp.Or(d.access.Config.URL, "https://"+event.RequestContext.DomainName)))
		return serveHTTP(ctx, handler, event), nil
	}
}

func (d *Deployment) verify(verifier *awsutil.TokenVerifier, r *http.Request, token string) (string, error) {
	identity, err := verifier.Verify(r.Context(), token, r.Host)
	// Behind a custom domain, the caller signs for a name that the function does not see.
	if public, _ := url.Parse(d.access.Config.URL); errors.Is(err, awsutil.ErrTokenRefused) && public != nil && public.Host != "" {
		identity, err = verifier.Verify(r.Context(), token, public.Host)
	}
	if err != nil {
		return "", err
	}
	if _, err := d.runner(identity); err == nil {
		return "", fmt.Errorf("%w: a runner cannot sign in", awsutil.ErrTokenRefused)
	}
	return identity, nil
}

// lookEvery keeps a page that is left open from paying for every secret at each reload.
const lookEvery = time.Minute

// askBrokerToLook is the web function's LookAgain, since it may read no rule's secret itself.
func (d *Deployment) askBrokerToLook() func(context.Context, string) error {
	var asked sync.Map
	return func(ctx context.Context, repository string) error {
		now := d.db.Now()
		if last, ok := asked.Load(repository); ok && now.Sub(last.(time.Time)) < lookEvery || len(d.access.Config.VariableSecrets(repository)) == 0 {
			return nil
		}
		asked.Store(repository, now)
		name, _ := json.Marshal(repository) // A string always can be encoded.
		out, err := lambda.NewFromConfig(d.aws).Invoke(ctx, &lambda.InvokeInput{
			FunctionName: new(d.own.Name + "-broker"), Payload: fmt.Appendf(nil, `{"look":%s}`, name),
		})
		if err == nil && out.FunctionError != nil {
			err = fmt.Errorf("the broker failed: %.500s", out.Payload)
		}
		return err
	}
}

// checks has each function try its own roles and secrets, so that web needs no right to them.
func (d *Deployment) checks(ctx context.Context) []api.Check {
	var (
		parts [4][]api.Check
		all   sync.WaitGroup
	)
	all.Go(func() { parts[0] = d.ask(ctx, "broker") })
	all.Go(func() { parts[1] = d.ask(ctx, "events") })
	all.Go(func() { parts[2] = d.checkSecrets(ctx, "web") })
	all.Go(func() { parts[3] = service.CheckAccount(ctx, d.aws, d.access.Config) })
	all.Wait()
	// A secret that several functions read is listed once, and fails if any cannot.
	var checks []api.Check
	for _, check := range slices.Concat(parts[:]...) {
		if i := slices.IndexFunc(checks, func(c api.Check) bool { return c.Name == check.Name }); i < 0 {
			checks = append(checks, check)
		} else if checks[i].Status == api.CheckOK {
			checks[i] = check
		}
	}
	return checks
}

func (d *Deployment) checkSecrets(ctx context.Context, function string) []api.Check {
	return service.CheckSecrets(ctx, d.access.Config.FunctionSecrets()[function])
}

// ask returns whether a function answers, and then its checks.
func (d *Deployment) ask(ctx context.Context, function string) []api.Check {
	var answer struct{ Checks []api.Check }
	out, err := lambda.NewFromConfig(d.aws).Invoke(ctx, &lambda.InvokeInput{
		FunctionName: new(d.own.Name + "-" + function), Payload: []byte(`{"doctor":true}`),
	})
	if err == nil && (out.FunctionError != nil || json.Unmarshal(out.Payload, &answer) != nil) {
		err = fmt.Errorf("it failed: %.500s", out.Payload)
	}
	if err != nil {
		return []api.Check{{Name: function, Status: api.CheckFailed, Detail: err.Error()}}
	}
	return append([]api.Check{{Name: function, Status: api.CheckOK, Detail: "it answers"}}, answer.Checks...)
}
