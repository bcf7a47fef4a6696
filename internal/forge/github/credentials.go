package github

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/bradleyfalzon/ghinstallation/v2"
	rest "github.com/google/go-github/v88/github"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/text"
)

const (
	// sessionLifetime is well within an installation token's hour, and is how
	// long a replaced secret that still works may stay in use.
	sessionLifetime = 10 * time.Minute
	gitUsername     = "x-access-token"
)

// session is the repository's API with a credential.
type session struct {
	*rest.Client
	credential
	owner, name string
	user        expiring[string]
}

type credential struct {
	token string
	// appID and appLogin are zero for a plain token.
	appID    int64
	appLogin string
}

var (
	mayRead   = rest.InstallationPermissions{Contents: new("read")}
	mayReport = rest.InstallationPermissions{Contents: new("read"), PullRequests: new("write"), Issues: new("write"), Checks: new("write")}
)

func (c *Client) connect(ctx context.Context) (*session, error) {
	return c.session.get(ctx, sessionLifetime, func(ctx context.Context) (s *session, err error) {
		s = &session{owner: c.owner, name: c.name}
		if s.credential, err = c.credential(ctx, c.owner, []string{c.name}, mayReport); err != nil {
			return nil, err
		}
		s.Client, err = newAPI(c.repository.APIURL, http.DefaultTransport, rest.WithAuthToken(s.token))
		return s, err
	})
}

// self returns the login that the session writes as.
func (s *session) self(ctx context.Context) (string, error) {
	if s.appID != 0 {
		return s.appLogin, nil
	}
	return s.user.get(ctx, sessionLifetime, func(ctx context.Context) (string, error) {
		user, _, err := s.Users.Get(ctx, "")
		if err != nil {
			return "", fmt.Errorf("asking whose the token is (it must be a personal access token): %w", err)
		}
		return user.GetLogin(), nil
	})
}

// Login returns a new token that can only read this repository. A plain token
// cannot be narrowed, and is returned as it is.
func (c *Client) Login(ctx context.Context) (job.GitLogin, error) {
	reader, err := c.credential(ctx, c.owner, []string{c.name}, mayRead)
	if err != nil {
		return job.GitLogin{}, fmt.Errorf("getting a token to fetch %s: %w", c.repository.Name, passing(err))
	}
	return job.GitLogin{URL: c.repository.URL, Username: gitUsername, Token: reader.token}, nil
}

// ModuleLogins returns tokens that can only read the configured modules. Each
// owner has its own installation, and so its own token.
func (c *Client) ModuleLogins(ctx context.Context) ([]job.GitLogin, error) {
	if len(c.repository.Modules) > 0 && c.repository.App == "" {
		return nil, fmt.Errorf("the modules of %s need modules_token: its own token is never given to a plan", c.repository.Name)
	}
	names := map[string][]string{}
	for _, module := range c.repository.Modules {
		owner, name, _ := strings.Cut(strings.ToLower(module), "/")
		names[owner] = append(names[owner], name)
	}
	tokens := map[string]string{}
	var logins []job.GitLogin
	for _, module := range c.repository.Modules {
		owner, _, _ := strings.Cut(strings.ToLower(module), "/")
		if tokens[owner] == "" {
			reader, err := c.credential(ctx, owner, names[owner], mayRead)
			if err != nil {
				return nil, fmt.Errorf("getting a token for the modules of %s: %w", owner, passing(err))
			}
			tokens[owner] = reader.token
		}
		logins = append(logins, job.GitLogin{URL: c.repository.ModuleURL(module), Username: gitUsername, Token: tokens[owner]})
	}
	return logins, nil
}

// App is the JSON secret that a repository's app key names.
type App struct {
	// ID may be written as a number or as a string, as the AWS console saves it.
	ID            json.Number `json:"id"`
	PrivateKey    string      `json:"private_key"`
	WebhookSecret string      `json:"webhook_secret,omitempty"`
}

func readApp(ctx context.Context, secrets Secrets, name deployment.Secret) (App, error) {
	value, err := secrets(ctx, name)
	if err != nil {
		return App{}, err
	}
	var app App
	// The decoder's error could quote the secret.
	if json.Unmarshal([]byte(text.Decode(value)), &app) != nil {
		return App{}, fmt.Errorf(`the secret %s is not a GitHub App: write JSON with "id" (a number), "private_key" and "webhook_secret", or run stepform setup github`, name)
	}
	return app, nil
}

// app calls GitHub as the App itself, which can only find installations and mint their tokens.
func (c *Client) app(ctx context.Context) (*rest.Client, int64, error) {
	app, err := readApp(ctx, c.secrets, c.repository.App)
	if err != nil {
		return nil, 0, err
	}
	id, err := app.ID.Int64()
	if err != nil || id <= 0 {
		return nil, 0, fmt.Errorf(`the secret %s needs "id", the number that the App's settings call App ID`, c.repository.App)
	}
	signer, err := ghinstallation.NewAppsTransport(http.DefaultTransport, id, []byte(app.PrivateKey))
	if err != nil {
		return nil, 0, fmt.Errorf(`the secret %s needs "private_key", the App's whole .pem file with \n for each line end`, c.repository.App)
	}
	api, err := newAPI(c.repository.APIURL, signer)
	return api, id, err
}

// credential mints a token for some of one owner's repositories, or returns the plain token.
func (c *Client) credential(ctx context.Context, owner string, names []string, may rest.InstallationPermissions) (credential, error) {
	if c.repository.App == "" {
		token, err := c.secrets(ctx, c.repository.Token)
		return credential{token: strings.TrimSpace(token)}, err
	}
	app, id, err := c.app(ctx)
	if err != nil {
		return credential{}, err
	}
	installation, _, err := app.Apps.GetRepositoryInstallation(ctx, owner, names[0])
	if status(err) == http.StatusNotFound {
		return credential{}, fmt.Errorf("the GitHub App %d is not installed on %s/%s", id, owner, names[0])
	} else if err != nil {
		return credential{}, fmt.Errorf("finding the App's installation: %w", err)
	}
	minted, _, err := app.Apps.CreateInstallationToken(ctx, installation.GetID(), &rest.InstallationTokenOptions{Repositories: names, Permissions: &may})
	switch {
	case status(err) == http.StatusUnprocessableEntity:
		return credential{}, fmt.Errorf("the GitHub App %d must be installed on %s of %s, with its permissions accepted: %w", id, strings.Join(names, ", "), owner, err)
	case err != nil:
		return credential{}, fmt.Errorf("getting an installation token: %w", err)
	case minted.GetToken() == "":
		return credential{}, errors.New("getting an installation token: the answer has none")
	}
	return credential{token: minted.GetToken(), appID: id, appLogin: installation.GetAppSlug() + "[bot]"}, nil
}
