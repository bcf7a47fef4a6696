package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/service/ecs"
	"github.com/aws/aws-sdk-go-v2/service/ecs/types"
	"github.com/aws/smithy-go"

	"github.com/stepform/stepform/internal/bounded"
)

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
