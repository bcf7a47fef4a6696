package awsutil

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/aws-sdk-go-v2/service/sts/types"
	"github.com/aws/smithy-go"

	"github.com/stepform/stepform/internal/job"
)

// SessionLifetime is the most that STS gives a role assumed from another role.
const SessionLifetime = time.Hour

// Session says which role to assume, and on whose behalf.
type Session struct {
	Role, Run, Repository, Stack string
	Kind                         job.Kind
	// Approver is empty for a job that needed no approval.
	Approver string
}

// Minter assumes jobs' roles with the process's own credentials. A session says in
// CloudTrail which run, stack and approver it serves, and carries a policy that
// keeps it away from the deployment's own resources.
type Minter struct {
	own OwnResources
	aws LazyConfig
}

// NewMinter returns a Minter that turns to AWS at its first session.
func NewMinter(own OwnResources) *Minter { return &Minter{own: own} }

// Mint returns a fresh session.
func (m *Minter) Mint(ctx context.Context, s Session) (job.Credentials, error) {
	cfg, err := m.aws.ForSTS(ctx)
	if err != nil {
		return job.Credentials{}, err
	}
	client := sts.NewFromConfig(cfg)
	input := &sts.AssumeRoleInput{
		RoleArn:         &s.Role,
		RoleSessionName: aws.String(s.name()),
		SourceIdentity:  aws.String(s.sourceIdentity()),
		Tags:            s.tags(),
		DurationSeconds: aws.Int32(int32(SessionLifetime.Seconds())),
	}
	var out *sts.AssumeRoleOutput
	// Policy and tags also share a limit after a compression that STS does not
	// document, so only STS can say whether they fit.
	for _, limit := range []int{MaxSessionPolicy, 0} {
		if policy := m.own.Policy(s.Kind, limit); policy != "" {
			input.Policy = &policy
		}
		out, err = client.AssumeRole(ctx, input)
		if _, tooLarge := errors.AsType[*types.PackedPolicyTooLargeException](err); !tooLarge {
			break
		}
		slog.Warn("STS cannot pack the session's policy, so it goes without its apply roles and secrets", "role", s.Role, "run", s.Run)
	}
	if err != nil {
		return job.Credentials{}, fmt.Errorf("assuming %s, which must trust sts:AssumeRole, sts:TagSession and sts:SetSourceIdentity: %w", s.Role, err)
	}
	if out.Credentials == nil {
		return job.Credentials{}, fmt.Errorf("assuming %s: STS returned no credentials", s.Role)
	}
	return job.Credentials{
		AccessKeyID:     aws.ToString(out.Credentials.AccessKeyId),
		SecretAccessKey: aws.ToString(out.Credentials.SecretAccessKey),
		SessionToken:    aws.ToString(out.Credentials.SessionToken),
		Expiration:      aws.ToTime(out.Credentials.Expiration),
	}, nil
}

// CanAssume reports whether the holder of credentials can go on to assume role.
func (m *Minter) CanAssume(ctx context.Context, from job.Credentials, role string) (bool, error) {
	cfg, err := m.aws.ForSTS(ctx)
	if err != nil {
		return false, err
	}
	cfg.Credentials = credentials.NewStaticCredentialsProvider(from.AccessKeyID, from.SecretAccessKey, from.SessionToken)
	_, err = sts.NewFromConfig(cfg).AssumeRole(ctx, &sts.AssumeRoleInput{
		RoleArn: &role, RoleSessionName: aws.String(SessionPrefix + "doctor"), DurationSeconds: aws.Int32(900),
	})
	if refusal, ok := errors.AsType[smithy.APIError](err); ok && refusal.ErrorCode() == "AccessDenied" {
		return false, nil
	}
	return err == nil, err
}
