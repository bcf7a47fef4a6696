package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/lambda"
	"github.com/aws/aws-sdk-go-v2/service/servicequotas"
	"github.com/aws/aws-sdk-go-v2/service/sesv2"
	"github.com/aws/aws-sdk-go-v2/service/sesv2/types"
	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/job"
)

// The checks that stepform doctor runs each try the real thing, and no finding holds a secret's value.

const (
	// checkTimeout ends the checks before the function that runs them is ended.
	checkTimeout = 20 * time.Second
	checksAtOnce = 16
)

// CheckAccess checks every secret and role with this process's credentials.
func CheckAccess(ctx context.Context, config *deployment.Config) []api.Check {
	return append(CheckSecrets(ctx, config.Secrets()), CheckRoles(ctx, config)...)
}

func CheckSecrets(ctx context.Context, secrets []deployment.Secret) []api.Check {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	resolver := awsutil.NewSecrets()
	return bounded.Map(checksAtOnce, secrets, func(name deployment.Secret) api.Check {
		_, err := resolver.Resolve(ctx, name)
		return outcome("secret "+string(name), "it has a value", err)
	})
}

// CheckRoles checks that every role can be assumed, and that no plan role can assume an apply role.
func CheckRoles(ctx context.Context, config *deployment.Config) []api.Check {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	// These sessions carry no policy, which would hide what the role itself allows.
	minter, arns, applyRoles := awsutil.NewMinter(awsutil.OwnResources{}), config.RoleARNs(), config.ApplyRoles()
	checks := make([]api.Check, len(arns))
	sessions := make([]job.Credentials, len(arns))
	_ = bounded.Each(ctx, checksAtOnce, arns, func(ctx context.Context, i int, arn string) error {
		session := awsutil.Session{Role: arn, Run: "doctor", Repository: "doctor", Stack: "doctor", Kind: job.Plan}
		if slices.Contains(applyRoles, arn) {
			session.Kind = job.Apply
		}
		var err error
		sessions[i], err = minter.Mint(ctx, session)
		checks[i] = outcome("role "+arn, "it can be assumed", err)
		return nil
	})
	for i, role := range arns {
		if sessions[i].AccessKeyID != "" && !slices.Contains(applyRoles, role) {
			checks = append(checks, reach(ctx, minter, role, sessions[i], applyRoles))
		}
	}
	return checks
}

func reach(ctx context.Context, minter *awsutil.Minter, planRole string, session job.Credentials, applyRoles []string) api.Check {
	can, failures := make([]bool, len(applyRoles)), make([]error, len(applyRoles))
	_ = bounded.Each(ctx, checksAtOnce, applyRoles, func(ctx context.Context, i int, role string) (err error) {
		if can[i], err = minter.CanAssume(ctx, session, role); err != nil {
			failures[i] = fmt.Errorf("could not try %s: %w", role, err)
		}
		return nil
	})
	reached, untried := lo.Filter(applyRoles, func(_ string, i int) bool { return can[i] }), cmp.Or(failures...)
	check := api.Check{Name: "reach of " + planRole, Status: api.CheckOK, Detail: "it cannot assume an apply role"}
	if len(reached) > 0 {
		slices.Sort(reached)
		check.Status = api.CheckFailed
		check.Detail = "it can assume " + strings.Join(reached, ", ") + ", and unreviewed code runs with it: let apply roles trust the broker alone"
	} else if untried != nil {
		check.Status, check.Detail = api.CheckWarning, untried.Error()
	}
	return check
}

func outcome(name, fine string, err error) api.Check {
	if err != nil {
		return api.Check{Name: name, Status: api.CheckFailed, Detail: err.Error()}
	}
	return api.Check{Name: name, Status: api.CheckOK, Detail: fine}
}

// CheckRepositories checks that each repository's host answers with the head of its branch.
func CheckRepositories(ctx context.Context, repositories []deployment.Repository, remote func(deployment.Repository) forge.Remote) []api.Check {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	return bounded.Map(checksAtOnce, repositories, func(repository deployment.Repository) api.Check {
		branch, err := remote(repository).Head(ctx)
		check := outcome("repository "+repository.Name, fmt.Sprintf("%s is at %.7s", branch.Name, branch.Commit), err)
		if errors.Is(err, forge.ErrNotFound) {
			check.Status, check.Detail = api.CheckWarning, "it answers, but the branch does not exist yet: "+err.Error()
		}
		return check
	})
}

// CheckAccount checks the limits with which a new AWS account starts.
func CheckAccount(ctx context.Context, cfg aws.Config, config *deployment.Config) []api.Check {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	checks := buildQuotas(ctx, cfg, config)
	if config.Runner.Deploy == deployment.Lambda || config.Runner.Drift == deployment.Lambda {
		checks = append(checks, checkConcurrency(ctx, cfg, config.MaxJobs))
	}
	if !config.UsesSES() {
		return checks
	}
	cfg.Region = cmp.Or(config.Email.Region, cfg.Region)
	return append(checks, checkSandbox(ctx, cfg), checkSender(ctx, cfg, config.Email.Address()))
}

// checkConcurrency checks that jobs on Lambda leave room for the broker, which they must call.
func checkConcurrency(ctx context.Context, cfg aws.Config, jobs int) api.Check {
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

// checkSender looks for a verified identity: the address, or a domain above it.
func checkSender(ctx context.Context, cfg aws.Config, address string) api.Check {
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

// checkSandbox only warns, since runs are approved without email too.
func checkSandbox(ctx context.Context, cfg aws.Config) api.Check {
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
