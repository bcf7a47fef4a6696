package codecommit

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
)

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
		var logins []job.GitLogin
		for _, module := range s.Modules {
			login, err := s.login(ctx, s.modules, s.ModuleURL(module))
			if err != nil {
				return nil, err
			}
			logins = append(logins, login)
		}
		return logins, nil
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
