package codecommit

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
)

// SessionName ends the ARN under which a role comments and approves. It is
// fixed, because only a comment's author can edit it and approval rules name it.
const SessionName = "stepform"

// assumeRole sets the signers for Git, and returns the API's credentials.
func (s *session) assumeRole() (aws.CredentialsProvider, error) {
	role, err := arn.Parse(s.Role)
	if err != nil {
		return nil, fmt.Errorf("the role %q: %w", s.Role, err)
	}
	repositories := arn.ARN{Partition: role.Partition, Service: "codecommit", Region: s.Region, AccountID: role.AccountID}.String()
	s.checkout = s.assume(SessionName+"-checkout", pullOnly(repositories+s.Name))
	// A list could outgrow a session policy, and each password is for one path anyway.
	s.modules = s.assume(SessionName+"-modules", pullOnly(repositories+"*"))
	return s.assume(SessionName, nil), nil
}

func (s *session) assume(name string, policy *string) aws.CredentialsProvider {
	provider := stscreds.NewAssumeRoleProvider(s.sts, s.Role, func(o *stscreds.AssumeRoleOptions) {
		// An hour is the most that one role gets from another.
		o.RoleSessionName, o.Policy, o.Duration = name, policy, time.Hour
	})
	// A password must not die early with the session that signed it.
	return aws.NewCredentialsCache(provider, func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = passwordLifetime + 5*time.Minute })
}

// pullOnly is a session policy. A password covers a repository's path but not
// what is done there, so it could push if its signer could.
func pullOnly(resource string) *string {
	type statement struct {
		Effect   string
		Action   []string
		Resource string
	}
	text, _ := json.Marshal(struct { // It holds only strings.
		Version   string
		Statement []statement
	}{"2012-10-17", []statement{
		{"Allow", []string{"codecommit:GitPull"}, resource},
		// CodeCommit uses the repository's key as the caller. The password cannot reach KMS itself.
		{"Allow", []string{"kms:Decrypt", "kms:DescribeKey", "kms:Encrypt", "kms:GenerateDataKey*", "kms:ReEncrypt*"}, "*"},
	}})
	return new(string(text))
}

// self is the ARN that CodeCommit records for this session's writes.
func (s *session) self(ctx context.Context) (string, error) {
	if role, err := arn.Parse(s.Role); err == nil {
		role.Service, role.Resource = "sts", "assumed-role/"+path.Base(role.Resource)+"/"+SessionName
		return role.String(), nil
	}
	caller, err := s.sts.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		return "", err
	}
	return aws.ToString(caller.Arn), nil
}

// splitSession parts an assumed role's ARN from its session's name. Any other ARN has none.
func splitSession(account string) (principal, name string) {
	if !strings.Contains(account, ":assumed-role/") {
		return account, ""
	}
	return path.Split(account)
}

// isStepform reports whether an account may be this deployment, now or before a
// restart that renamed its session, or another that follows the same repository.
func isStepform(account, self string) bool {
	principal, name := splitSession(account)
	own, _ := splitSession(self)
	return principal == own || name == SessionName
}

// CanWrite is true for any IAM identity. CodeCommit has no forks and no public
// side, and cannot say what someone may do: whoever opens a pull request or
// comments on one was allowed to by the repository's own account.
func (*Client) CanWrite(_ context.Context, account string) (bool, error) {
	parsed, err := arn.Parse(account)
	return err == nil && (parsed.Service == "iam" || parsed.Service == "sts"), nil
}

// passwordLifetime is how long CodeCommit takes a signature for.
const passwordLifetime = 15 * time.Minute

var errModulesNeedRole = errors.New("modules needs role: without one, the passwords that previews get could not be kept from pushing")

// Usable says what this process could not do for the repositories. It calls nothing.
func Usable(repositories []deployment.Repository) error {
	for _, r := range repositories {
		if r.Provider == deployment.ProviderCodeCommit && len(r.Modules) > 0 && r.ModulesToken == "" && roleOf(r) == "" {
			return fmt.Errorf("the repository %s: %w", r.Name, errModulesNeedRole)
		}
	}
	return nil
}

// Login signs a password for the repository alone. With a role it can only
// read. Without one it can do there whatever this process can.
func (c *Client) Login(ctx context.Context) (job.GitLogin, error) {
	return call(ctx, c, "signing a checkout", func(ctx context.Context, s *session) (job.GitLogin, error) {
		return s.login(ctx, s.checkout, s.URL)
	})
}

// ModuleLogins signs a password for each module, which can only read it.
func (c *Client) ModuleLogins(ctx context.Context) ([]job.GitLogin, error) {
	if len(c.repository.Modules) == 0 {
		return nil, nil
	}
	return call(ctx, c, "signing for modules", func(ctx context.Context, s *session) ([]job.GitLogin, error) {
		if s.modules == nil {
			return nil, errModulesNeedRole
		}
		return lo.MapErr(s.Modules, func(module string, _ int) (job.GitLogin, error) {
			return s.login(ctx, s.modules, s.ModuleURL(module))
		})
	})
}

func (s *session) login(ctx context.Context, signer aws.CredentialsProvider, address string) (job.GitLogin, error) {
	remote, err := url.Parse(address)
	if err != nil {
		return job.GitLogin{}, err
	}
	key, err := signer.Retrieve(ctx)
	if err != nil {
		return job.GitLogin{}, err
	}
	login := job.GitLogin{URL: address, Username: key.AccessKeyID, Token: password(key.SecretAccessKey, s.Region, remote, time.Now())}
	if key.SessionToken != "" {
		login.Username += "%" + key.SessionToken
	}
	return login, nil
}

// password is Signature Version 4 as CodeCommit bends it, which the SDK's signer
// cannot: the method is GIT, the time has no zone, and no payload is hashed.
func password(secret, region string, remote *url.URL, now time.Time) string {
	stamp := now.UTC().Format("20060102T150405")
	scope := []string{stamp[:8], region, "codecommit", "aws4_request"}
	request := sha256.Sum256(fmt.Appendf(nil, "GIT\n%s\n\nhost:%s\n\nhost\n", remote.EscapedPath(), remote.Hostname()))
	message := fmt.Sprintf("AWS4-HMAC-SHA256\n%s\n%s\n%x", stamp, strings.Join(scope, "/"), request)
	sum := []byte("AWS4" + secret)
	for _, part := range append(scope, message) {
		mac := hmac.New(sha256.New, sum)
		mac.Write([]byte(part))
		sum = mac.Sum(nil)
	}
	return fmt.Sprintf("%sZ%x", stamp, sum)
}
