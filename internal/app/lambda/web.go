package lambda

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/stepform/stepform/internal/awsutil"
)

// Web handles the web function. Its environment cannot hold its own address,
// which would be a cycle, so it keeps the one by which AWS reached it.
func Web(d *Deployment) func(context.Context, HTTPRequest) (HTTPResponse, error) {
	verifier := new(awsutil.TokenVerifier)
	d.service.VerifyIAM = func(r *http.Request, token string) (string, error) { return d.verify(verifier, r, token) }
	d.service.Checks, d.control.Rehash = d.checks, d.askBrokerToLook()
	handler := d.service.Handler()
	return func(ctx context.Context, event HTTPRequest) (HTTPResponse, error) {
		d.address.Store(new(cmp.Or(d.access.Config.URL, "https://"+event.RequestContext.DomainName)))
		return serveHTTP(ctx, handler, event), nil
	}
}

func (d *Deployment) verify(verifier *awsutil.TokenVerifier, r *http.Request, token string) (string, error) {
	identity, err := verifier.Verify(r.Context(), token, r.Host)
	// Behind a custom domain, the caller signs for a name that the function does not see.
	if public, _ := url.Parse(d.access.Config.URL); errors.Is(err, awsutil.ErrTokenRefused) && public != nil && public.Host != "" {
		identity, err = verifier.Verify(r.Context(), token, public.Host)
	}
	if err != nil {
		return "", err
	}
	if _, err := d.runner(identity); err == nil {
		return "", fmt.Errorf("%w: a runner cannot sign in", awsutil.ErrTokenRefused)
	}
	return identity, nil
}
