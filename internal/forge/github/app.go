package github

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/bradleyfalzon/ghinstallation/v2"
	rest "github.com/google/go-github/v88/github"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/text"
)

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

// appAPI calls GitHub as the App itself, which can only find installations and mint their tokens.
type appAPI struct {
	id  int64
	api *rest.Client
}

func (c *Client) app(ctx context.Context) (appAPI, error) {
	app, err := readApp(ctx, c.secrets, c.repository.App)
	if err != nil {
		return appAPI{}, err
	}
	id, err := app.ID.Int64()
	if err != nil || id <= 0 {
		return appAPI{}, fmt.Errorf(`the secret %s needs "id", the number that the App's settings call App ID`, c.repository.App)
	}
	signer, err := ghinstallation.NewAppsTransport(http.DefaultTransport, id, []byte(app.PrivateKey))
	if err != nil {
		return appAPI{}, fmt.Errorf(`the secret %s needs "private_key", the App's whole .pem file with \n for each line end`, c.repository.App)
	}
	api, err := newAPI(c.repository.APIURL, signer)
	return appAPI{id: id, api: api}, err
}

// mint returns a token for some of one owner's repositories, and the App's own login.
func (a appAPI) mint(ctx context.Context, owner string, names []string, may rest.InstallationPermissions) (token, login string, err error) {
	installation, _, err := a.api.Apps.GetRepositoryInstallation(ctx, owner, names[0])
	if status(err) == http.StatusNotFound {
		return "", "", fmt.Errorf("the GitHub App %d is not installed on %s/%s", a.id, owner, names[0])
	} else if err != nil {
		return "", "", fmt.Errorf("finding the App's installation: %w", err)
	}
	minted, _, err := a.api.Apps.CreateInstallationToken(ctx, installation.GetID(), &rest.InstallationTokenOptions{Repositories: names, Permissions: &may})
	switch {
	case status(err) == http.StatusUnprocessableEntity:
		return "", "", fmt.Errorf("the GitHub App %d must be installed on %s of %s, with its permissions accepted: %w", a.id, strings.Join(names, ", "), owner, err)
	case err != nil:
		return "", "", fmt.Errorf("getting an installation token: %w", err)
	case minted.GetToken() == "":
		return "", "", errors.New("getting an installation token: the answer has none")
	}
	return minted.GetToken(), installation.GetAppSlug() + "[bot]", nil
}
