// Package recovery reads a deployment on AWS straight from its table and bucket,
// for when its functions are down. It writes nothing there.
package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/store/dynamo"
	"github.com/stepform/stepform/internal/store/s3"
)

const host = "recovery"

// Client answers the API's reads in process, with the caller's own credentials. So it finds
// a state as the deployment would, whatever has been moved, renamed or left uncommitted.
func Client(ctx context.Context, config *deployment.Config) (*api.Client, error) {
	cfg, err := awsutil.LoadConfig(ctx)
	if err != nil {
		return nil, err
	}
	if cfg.Region = cmp.Or(config.Cloud.Region, cfg.Region); cfg.Region == "" {
		return nil, errors.New("the deployment's region is not known: set AWS_REGION")
	}
	caller, err := sts.NewFromConfig(cfg).GetCallerIdentity(ctx, nil)
	if err != nil {
		return nil, fmt.Errorf("asking AWS who is calling: %w", err)
	}
	account := aws.ToString(caller.Account)
	if pinned := config.Cloud.Account; pinned != "" && pinned != account {
		return nil, fmt.Errorf("the deployment is in the account %s, and these credentials are of %s: assume a role that aws.recovery names", pinned, account)
	}
	db := records.Peek(unaudited{dynamo.New(cfg, awsutil.TableName(config.Name))}, s3.New(cfg, awsutil.BucketName(config.Name, account, cfg.Region)))
	db.Deploy(config.Repositories)
	rules := &access.Authorizer{Config: config}
	// Whoever can read the table itself is told why a call failed, as the owner of a data directory is.
	reader := access.Actor{Name: aws.ToString(caller.Arn), Admin: true, Local: true}
	server := &api.Server{DB: db, Access: rules, Control: control.New(db, rules, nil), Authenticate: func(*http.Request) (access.Actor, error) { return reader, nil }}
	return &api.Client{URL: "http://" + host, Transport: reads{server}}, nil
}

// unaudited drops the one commit that a read makes, since a recovery role need not be able to write.
type unaudited struct{ store.Reader }

func (unaudited) Commit(context.Context, ...store.Op) error { return nil }

// reads lets nothing through whose commit would matter.
type reads struct{ server http.Handler }

func (t reads) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Method != http.MethodGet {
		return nil, errors.New("a deployment that is down can only be read")
	} else if r.URL.Host != host {
		// It is the link to a large object.
		return bounded.Transfer.Transport(nil).RoundTrip(r)
	}
	recorder := httptest.NewRecorder()
	t.server.ServeHTTP(recorder, r)
	return recorder.Result(), nil
}
