package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/git"
)

// remoteClient checks a deployment's address before any token is made for it.
func remoteClient(address string) (*api.Client, error) {
	u, err := url.Parse(strings.TrimSpace(address))
	switch {
	case err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https":
		return nil, errors.New("the server's address is not a URL such as https://stepform.example.com or http://127.0.0.1:8080")
	case u.User != nil || u.RawQuery != "" || u.Fragment != "":
		return nil, fmt.Errorf("the server's address may hold no user, query or fragment: a token goes in %s", envToken)
	case u.Scheme == "http" && !deployment.Loopback(u.Hostname()):
		return nil, fmt.Errorf("refusing to send a token to %s over plain http: use https", u.Host)
	}
	u.Path = strings.TrimSuffix(strings.TrimRight(u.Path, "/"), api.Prefix)
	return &api.Client{URL: u.String(), Transport: bounded.Transfer.Transport(nil), Token: tokenSource(u)}, nil
}

// refusal returns the status with which the server answered, or 0 if it did not.
func refusal(err error) int {
	if refused, ok := errors.AsType[*api.Error](err); ok {
		return refused.Status
	}
	return 0
}

// outage is how long a watcher goes on trying a server that does not answer.
const outage = 2 * time.Minute

// patiently repeats a read through a brief failure of the network or the server.
func patiently[T any](ctx context.Context, s *session, read func() (T, error)) (T, error) {
	began := time.Now()
	for pause := 250 * time.Millisecond; ; pause = min(2*pause, 8*time.Second) {
		value, err := read()
		status := refusal(err)
		passing := status == 0 || status == http.StatusTooManyRequests || status >= http.StatusInternalServerError
		if err == nil || s.host != nil || !passing || ctx.Err() != nil || time.Since(began) > outage {
			return value, err
		}
		if pause == time.Second {
			s.warnf("%v: trying again", err)
		}
		select {
		case <-ctx.Done():
			return value, ctx.Err()
		case <-time.After(pause):
		}
	}
}

// sameRemote reports whether two Git URLs name one repository, whatever their protocols.
func sameRemote(a, b string) bool {
	return a != "" && b != "" && git.RemoteKey(a) == git.RemoteKey(b)
}
