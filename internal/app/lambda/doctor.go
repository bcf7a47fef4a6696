package lambda

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/lambda"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/app/service"
)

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
