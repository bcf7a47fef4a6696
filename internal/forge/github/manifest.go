package github

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// Manifest describes an App for GitHub to create.
type Manifest struct {
	Name        string            `json:"name"`
	Description string            `json:"description"`
	URL         string            `json:"url"`
	RedirectURL string            `json:"redirect_url"`
	Hook        Hook              `json:"hook_attributes"`
	Public      bool              `json:"public"`
	Permissions map[string]string `json:"default_permissions"`
	Events      []string          `json:"default_events"`
}

type Hook struct {
	URL    string `json:"url"`
	Active bool   `json:"active"`
}

// NewManifest asks for what the client and the webhook handler use, and nothing else.
func NewManifest(name string) Manifest {
	return Manifest{
		Name: name, Description: "Plans pull requests and deploys merges with Terraform or OpenTofu.",
		Permissions: map[string]string{
			"metadata": "read", "contents": "read", "pull_requests": "write", "checks": "write",
			// Creating a label takes the first, whatever GitHub's reference says. It sends merge_group only with the second.
			"issues": "write", "merge_queues": "read",
		},
		Events: []string{"push", "pull_request", "issue_comment", "merge_group", "check_run", "check_suite"},
	}
}

// Registered is an App that GitHub has just created. Its key can be had only once.
type Registered struct {
	App App
	// URL is the App's public page.
	Name, Owner, URL string
}

// Register trades the code that ends the manifest flow for the new App.
func Register(ctx context.Context, apiURL, code string) (Registered, error) {
	api, err := newAPI(apiURL, http.DefaultTransport)
	if err != nil {
		return Registered{}, err
	}
	code = url.PathEscape(code)
	made, _, err := api.Apps.CompleteAppManifest(ctx, code)
	if err != nil {
		// Whoever has the code can have the key.
		return Registered{}, errors.New(strings.ReplaceAll(err.Error(), "/"+code+"/", "/CODE/"))
	}
	if made.GetID() == 0 || made.GetPEM() == "" {
		return Registered{}, errors.New("the answer has no App: check the API's address")
	}
	return Registered{
		App:  App{ID: json.Number(strconv.FormatInt(made.GetID(), 10)), PrivateKey: made.GetPEM(), WebhookSecret: made.GetWebhookSecret()},
		Name: made.GetName(), Owner: made.GetOwner().GetLogin(), URL: made.GetHTMLURL(),
	}, nil
}
