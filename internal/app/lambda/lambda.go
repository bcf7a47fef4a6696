// Package lambda puts the pipeline together on AWS: DynamoDB for records, S3 for
// objects and Step Functions for the state machine. It has one handler for each
// Lambda function, and makes no call to AWS while a function starts.
package lambda

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-lambda-go/lambda"
	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/app/service"
	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/issuer"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/store/dynamo"
	"github.com/stepform/stepform/internal/store/s3"
)

// Deployment is what every function knows.
type Deployment struct {
	db      *records.DB
	access  *access.Authorizer
	control *control.Control
	service *service.Service
	wakeup  *wakeup
	aws     aws.Config
	// machine also says which account and partition are the deployment's.
	machine arn.ARN
	own     awsutil.OwnResources
	// address is where people reach the deployment. Only web and events know it.
	address atomic.Pointer[string]
	// runners maps the name of each runner's role to its kind of job.
	runners map[string]job.Kind
}

// Start runs the function whose handler build returns, and never returns.
func Start[In, Out any](build func(*Deployment) func(context.Context, In) (Out, error)) {
	slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, nil)))
	program, err := os.Executable()
	var d *Deployment
	if err == nil {
		d, err = open(context.Background(), filepath.Dir(program))
	}
	if err != nil {
		slog.Error("starting the function", "error", err)
		os.Exit(1)
	}
	lambda.Start(handler(d, build))
}

func handler[In, Out any](d *Deployment, build func(*Deployment) func(context.Context, In) (Out, error)) func(context.Context, In) (Out, error) {
	handle := build(d)
	return func(ctx context.Context, event In) (Out, error) {
		defer d.wakeup.flush(ctx)
		return handle(ctx, event)
	}
}

// open reads the environment, and deployment.json in dir.
func open(ctx context.Context, dir string) (*Deployment, error) {
	var missing []error
	need := func(name string) string {
		if os.Getenv(name) == "" {
			missing = append(missing, fmt.Errorf("%s is not set", name))
		}
		return os.Getenv(name)
	}
	d := &Deployment{wakeup: &wakeup{queue: need("STEPFORM_QUEUE")}, runners: map[string]job.Kind{}}
	d.own = awsutil.OwnResources{
		StateMachine: need("STEPFORM_STATE_MACHINE"), Table: need("STEPFORM_TABLE"), Bucket: need("STEPFORM_BUCKET"), Key: need("STEPFORM_KEY"),
	}
	for pair := range strings.SplitSeq(need("STEPFORM_RUNNER_ROLES"), ",") {
		if kind, role, ok := strings.Cut(pair, "="); ok {
			d.runners[role] = job.Kind(kind)
		}
	}
	err := errors.Join(missing...)
	if err != nil {
		return nil, err
	}
	if d.machine, err = arn.Parse(d.own.StateMachine); err != nil {
		return nil, fmt.Errorf("reading STEPFORM_STATE_MACHINE: %w", err)
	}
	config, err := readConfig(filepath.Join(dir, "deployment.json"))
	if err != nil {
		return nil, fmt.Errorf("reading the deployment's configuration: %w", err)
	}
	d.own.Name, d.own.Secrets, d.own.ApplyRoles = config.Name, config.Secrets(), config.ApplyRoles()
	if d.aws, err = awsutil.LoadConfig(ctx); err != nil {
		return nil, err
	}
	d.aws.Retryer = retryer
	db := records.Open(dynamo.New(d.aws, d.own.Table), s3.New(d.aws, d.own.Bucket), slog.Default())
	d.wakeup.client, d.wakeup.records, db.Outbox.Wakeup = sqs.NewFromConfig(d.aws), db.Records, d.wakeup.request
	db.Deploy(config.Repositories)
	d.db, d.access = db, &access.Authorizer{Config: config}
	d.control = control.New(d.db, d.access, newMachine(d.aws, d.own.StateMachine))
	d.address.Store(new(strings.TrimSuffix(cmp.Or(config.URL, os.Getenv("STEPFORM_URL")), "/")))
	d.service = &service.Service{DB: d.db, Access: d.access, Control: d.control, Secrets: awsutil.NewSecrets().Resolve, URL: d.url}
	d.control.Steps.Landed = d.service.Landed
	d.service.Scheduled, d.service.IssuerKeys = true, issuerKeys(d.aws)
	return d, nil
}

func (d *Deployment) url(context.Context) (string, error) {
	if address := *d.address.Load(); address != "" {
		return address, nil
	}
	return "", errors.New("STEPFORM_URL is not set")
}

// readConfig gives the deployment's own roles to the rules that name none.
// Their ARNs are not known when the file is written.
func readConfig(path string) (*deployment.Config, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	config := new(deployment.Config)
	if err := json.Unmarshal(data, config); err != nil {
		return nil, err
	}
	for i, rule := range config.Rules {
		if rule.Roles == (deployment.Roles{}) {
			config.Rules[i].Roles = deployment.Roles{PlanRole: os.Getenv("STEPFORM_PLAN_ROLE"), ApplyRole: os.Getenv("STEPFORM_APPLY_ROLE")}
		}
	}
	return config, nil
}

// retryer suits a run whose stacks share a partition, which DynamoDB throttles
// a second at a time. The SDK's own gives up after three tries, stops trying at
// all after a hundred failures, and can spend most of Slack's three seconds on
// its first pause. Every call that a function makes with it is safe to repeat.
func retryer() aws.Retryer {
	return retry.NewStandard(func(o *retry.StandardOptions) {
		o.MaxAttempts, o.RateLimiter = 8, ratelimit.None
		o.Backoff = retry.BackoffDelayerFunc(func(attempt int, _ error) (time.Duration, error) {
			return rand.N(min(25*time.Millisecond<<attempt, 2*time.Second)), nil
		})
	})
}

// issuerKeys never leaves the service to keep keys in the table, where every function could sign with them.
func issuerKeys(cfg aws.Config) func(context.Context) ([]issuer.Key, error) {
	keys := sync.OnceValues(func() ([]issuer.Key, error) {
		arns := os.Getenv("STEPFORM_ISSUER_KEYS")
		if arns == "" {
			return nil, errors.New("STEPFORM_ISSUER_KEYS is not set")
		}
		return issuer.KMSKeys(cfg, strings.Split(arns, ",")), nil
	})
	return func(context.Context) ([]issuer.Key, error) { return keys() }
}
