package lambda

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/arn"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/app/service"
	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/broker"
	"github.com/stepform/stepform/internal/variables"
)

// BrokerEvent is a request to the broker's URL, or the web function's direct
// request. Lambda writes a URL's event itself, so no client of the URL can set
// Doctor or Look.
type BrokerEvent struct {
	Doctor bool `json:"doctor"`
	// Look names a repository whose secrets may have been rotated.
	Look string `json:"look"`
	HTTPRequest
}

// BrokerAnswer has the part that the event asked for.
type BrokerAnswer struct {
	Checks []api.Check `json:"checks,omitempty"`
	*HTTPResponse
}

// Broker handles the broker function, which alone has the jobs' roles and secrets.
func Broker(d *Deployment) func(context.Context, BrokerEvent) (BrokerAnswer, error) {
	handler := &broker.Broker{
		DB: d.db, Access: d.access,
		Secrets: d.service.Secrets,
		Mint:    awsutil.NewMinter(d.own).Mint,
		Caller:  func(r *http.Request) (broker.Caller, error) { return d.runner(callerARN(r)) },
		// Runners on AWS share no disk.
		SharesProviders: true,
	}
	d.service.Equip(handler)
	return func(ctx context.Context, event BrokerEvent) (BrokerAnswer, error) {
		if event.Doctor && event.RequestContext.HTTP.Method == "" {
			return BrokerAnswer{Checks: append(d.checkSecrets(ctx, "broker"), service.CheckRoles(ctx, d.access.Config)...)}, nil
		}
		if event.Look != "" && event.RequestContext.HTTP.Method == "" {
			_, _, err := variables.Hasher{DB: d.db, Access: d.access}.ReadSources(ctx, event.Look, handler.Sources())
			return BrokerAnswer{}, err
		}
		response := serveHTTP(ctx, handler, event.HTTPRequest)
		return BrokerAnswer{HTTPResponse: &response}, nil
	}
}

// runner maps an identity to its kind of job. The service names the session,
// so a runner cannot choose it: AWSCodeBuild-UUID for a build, the task's id on
// ECS, and the function's name on Lambda.
func (d *Deployment) runner(identity string) (broker.Caller, error) {
	who, err := arn.Parse(identity)
	parts := strings.Split(who.Resource, "/")
	if err == nil && who.Partition == d.machine.Partition && who.Service == "sts" && who.AccountID == d.machine.AccountID &&
		len(parts) == 3 && parts[0] == "assumed-role" {
		if kind, ok := d.runners[parts[1]]; ok {
			return broker.Caller{Kind: kind, Session: parts[2]}, nil
		}
	}
	return broker.Caller{}, errors.New("the caller is not one of this deployment's runners")
}
