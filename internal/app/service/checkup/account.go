package checkup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambda"
	"github.com/aws/aws-sdk-go-v2/service/servicequotas"
	"github.com/aws/aws-sdk-go-v2/service/sesv2"
	"github.com/aws/aws-sdk-go-v2/service/sesv2/types"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/config/deployment"
)

// Account checks the limits with which a new AWS account starts.
func Account(ctx context.Context, cfg aws.Config, config *deployment.Config) []api.Check {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	checks := buildQuotas(ctx, cfg, config)
	if config.Runner.Deploy == deployment.Lambda || config.Runner.Drift == deployment.Lambda {
		checks = append(checks, concurrency(ctx, cfg, config.MaxJobs))
	}
	if !config.UsesSES() {
		return checks
	}
	cfg.Region = cmp.Or(config.Email.Region, cfg.Region)
	return append(checks, sandbox(ctx, cfg), sender(ctx, cfg, config.Email.Address()))
}

// concurrency checks that jobs on Lambda leave room for the broker, which they must call.
func concurrency(ctx context.Context, cfg aws.Config, jobs int) api.Check {
	const spare = 10
	check := api.Check{Name: "Lambda concurrency", Status: api.CheckWarning}
	settings, err := lambda.NewFromConfig(cfg).GetAccountSettings(ctx, &lambda.GetAccountSettingsInput{})
	if err != nil || settings.AccountLimit == nil {
		check.Detail = fmt.Sprint("could not read it: ", err)
		return check
	}
	limit := int(cmp.Or(aws.ToInt32(settings.AccountLimit.UnreservedConcurrentExecutions), settings.AccountLimit.ConcurrentExecutions))
	check.Status, check.Detail = api.CheckOK, fmt.Sprintf("%d at once", limit)
	if limit < jobs+spare {
		check.Status = api.CheckFailed
		check.Detail += fmt.Sprintf(", so jobs could leave the other functions none: raise it to %d in Service Quotas, or use another runner", jobs+spare)
	}
	return check
}

// sender looks for a verified identity: the address, or a domain above it.
func sender(ctx context.Context, cfg aws.Config, address string) api.Check {
	client, check := sesv2.NewFromConfig(cfg), api.Check{Name: "sender " + address, Status: api.CheckWarning}
	for name := address; strings.Contains(name, "."); {
		identity, err := client.GetEmailIdentity(ctx, &sesv2.GetEmailIdentityInput{EmailIdentity: &name})
		if _, absent := errors.AsType[*types.NotFoundException](err); err != nil && !absent {
			check.Detail = "could not read its status: " + err.Error()
			return check
		} else if err == nil && identity.VerifiedForSendingStatus {
			check.Status, check.Detail = api.CheckOK, "SES has verified "+name
			return check
		}
		if at := strings.LastIndex(name, "@"); at >= 0 {
			name = name[at+1:]
		} else {
			_, name, _ = strings.Cut(name, ".")
		}
	}
	check.Status, check.Detail = api.CheckFailed, "SES has verified neither it nor its domain in "+cfg.Region+", so no mail can be sent"
	return check
}

// sandbox only warns, since runs are approved without email too.
func sandbox(ctx context.Context, cfg aws.Config) api.Check {
	check := api.Check{Name: "SES", Status: api.CheckWarning}
	switch account, err := sesv2.NewFromConfig(cfg).GetAccount(ctx, &sesv2.GetAccountInput{}); {
	case err != nil:
		check.Detail = "could not read the account's status: " + err.Error()
	case !account.ProductionAccessEnabled:
		check.Detail = "it is in its sandbox in " + cfg.Region + ", where mail reaches verified addresses only: request production access"
	case !account.SendingEnabled:
		check.Detail = "sending is paused in " + cfg.Region
	default:
		check.Status, check.Detail = api.CheckOK, "it is out of its sandbox"
	}
	return check
}

// environments names the kinds of CodeBuild compute in use, as their quotas do.
func environments(config *deployment.Config) []string {
	family := "Linux"
	if config.Cloud.Architecture == "arm64" {
		family = "ARM"
	}
	var names []string
	if r := config.Runner; r.Deploy == deployment.CodeBuild || r.Preview == deployment.CodeBuild || r.Drift == deployment.CodeBuild {
		size := config.Cloud.CodeBuild.Size
		names = append(names, family+"/"+strings.ToUpper(size[:1])+size[1:])
	}
	if fast := config.Cloud.FastCheckout; config.Runner.Deploy == deployment.CodeBuild && config.Cloud.VPC == nil && (fast == nil || *fast) {
		names = append(names, family+" Lambda/2GB")
	}
	return names
}

func buildQuotas(ctx context.Context, cfg aws.Config, config *deployment.Config) []api.Check {
	names := environments(config)
	quotas := map[string]float64{}
	pages := servicequotas.NewListServiceQuotasPaginator(servicequotas.NewFromConfig(cfg),
		&servicequotas.ListServiceQuotasInput{ServiceCode: aws.String("codebuild"), MaxResults: aws.Int32(100)})
	for len(names) > 0 && pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return []api.Check{{Name: "CodeBuild quota", Status: api.CheckWarning, Detail: "could not read it: " + err.Error()}}
		}
		for _, quota := range page.Quotas {
			quotas[aws.ToString(quota.QuotaName)] = aws.ToFloat64(quota.Value)
		}
	}
	var checks []api.Check
	for _, name := range names {
		title := "Concurrently running builds for " + name + " environment"
		value, listed := quotas[title]
		check := api.Check{Name: "CodeBuild quota for " + name, Status: api.CheckOK, Detail: fmt.Sprintf("%.0f at once", value)}
		switch {
		case !listed:
			check.Status, check.Detail = api.CheckWarning, fmt.Sprintf("Service Quotas does not list %q", title)
		case value < 1:
			check.Status, check.Detail = api.CheckFailed, fmt.Sprintf("it is 0, so no job can start: raise %q in Service Quotas, or set runner: fargate", title)
		case value < float64(config.MaxJobs) && !strings.Contains(name, "Lambda"):
			check.Status = api.CheckWarning
			check.Detail += fmt.Sprintf(", while max_jobs is %d: raise %q, or lower max_jobs so that applies go first", config.MaxJobs, title)
		}
		checks = append(checks, check)
	}
	return checks
}
