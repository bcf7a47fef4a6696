// Package appsetup creates a GitHub App from a manifest, by way of a page on
// loopback, and stores its key as one secret.
//
// GitHub hands the key over once. So the secret's place is written to before the
// App is made, and a key that cannot be stored there after all goes to a file.
package appsetup

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge/github"
)

// maxName is GitHub's limit for an App's name.
const maxName = 34

// Options are named in errors by the flags of `stepform setup github`.
type Options struct {
	// Org owns the App. Without one, the person who confirms it does.
	Org string
	// Name can still be changed on GitHub's page.
	Name string
	// APIURL is github.com's when empty.
	APIURL string
	// URL is the deployment's. Without one the webhook is left off.
	URL string
	// Listen is the page's address, by default any free port of 127.0.0.1.
	Listen    string
	Secret    deployment.Secret
	Overwrite bool
	// RescueDirs are tried in turn for a key that Secret would not take.
	RescueDirs []string

	// Ready is given the page's address, and Warn what a person should know meanwhile.
	Ready func(address string)
	Warn  func(text string)
}

// Check fills in the defaults, and says what is wrong.
func (o *Options) Check() error {
	api, err := webAddress("--api-url", cmp.Or(o.APIURL, deployment.GitHubAPI))
	if err != nil {
		return err
	}
	if o.APIURL = api.String(); !strings.HasSuffix(api.Path, "/api/v3") && (api.Path != "" || !strings.HasPrefix(api.Host, "api.")) {
		return fmt.Errorf("--api-url takes the API's address: for Enterprise Server, %s://%s/api/v3. Leave it out for github.com", api.Scheme, api.Host)
	}
	if o.URL != "" {
		own, err := webAddress("--url", o.URL)
		if err != nil {
			return err
		}
		if o.URL = strings.TrimSuffix(own.String(), hookPath); deployment.Loopback(own.Hostname()) && !deployment.Loopback(api.Hostname()) {
			return fmt.Errorf("GitHub cannot deliver webhooks to %s: give --url a public address, or leave it out", own.Host)
		}
	}
	if o.Org = strings.TrimSpace(o.Org); o.Org != "" && !regexp.MustCompile(`^[A-Za-z0-9][\w-]*$`).MatchString(o.Org) {
		return fmt.Errorf("--org takes an organization's login, such as acme, and not %q", o.Org)
	}
	if o.Name = strings.TrimSpace(o.Name); utf8.RuneCountInString(o.Name) > maxName {
		return fmt.Errorf("--name takes at most %d characters", maxName)
	}
	suggested := strings.TrimSpace("Stepform " + o.Org)
	o.Name, o.Listen = cmp.Or(o.Name, suggested[:min(len(suggested), maxName)]), cmp.Or(o.Listen, "127.0.0.1:0")
	if host, _, err := net.SplitHostPort(o.Listen); err != nil || !deployment.Loopback(host) {
		return fmt.Errorf("--listen takes a loopback address, such as 127.0.0.1:8765, and not %q", o.Listen)
	}
	return checkSecret(o.Secret)
}

func webAddress(flag, text string) (*url.URL, error) {
	text = strings.TrimRight(strings.TrimSpace(text), "/")
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" || u.User != nil || strings.ContainsAny(text, "?# ") {
		return nil, fmt.Errorf("%s takes a plain web address, such as https://host.example.com", flag)
	}
	return u, nil
}

const hookPath = "/webhooks/github"

// site is where GitHub's pages are: above Enterprise Server's API, and beside the others.
func (o *Options) site() string {
	if site, below := strings.CutSuffix(o.APIURL, "/api/v3"); below {
		return site
	}
	return strings.Replace(o.APIURL, "://api.", "://", 1)
}

func (o *Options) formURL(state string) string {
	owner := ""
	if o.Org != "" {
		owner = "/organizations/" + o.Org
	}
	return o.site() + owner + "/settings/apps/new?state=" + state
}

func (o *Options) manifest(redirect string) github.Manifest {
	m := github.NewManifest(o.Name)
	m.URL, m.RedirectURL = cmp.Or(o.URL, o.site()+"/"+o.Org), redirect
	// Events need an address even while the webhook is off.
	m.Hook = github.Hook{URL: cmp.Or(o.URL, "https://example.com") + hookPath, Active: o.URL != ""}
	return m
}
