package embedded

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"

	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/signin"
	"github.com/stepform/stepform/internal/store"
)

// Operator returns the power to make tokens and links for the deployment that is served here.
func (h *Host) Operator() (signin.Owner, error) {
	if h.access.Config == nil {
		return signin.Owner{}, fmt.Errorf("no deployment has been served from %s: run `stepform serve` with the same --data first", h.dir)
	}
	return (&signin.Authority{DB: h.db, Access: h.access, URL: h.servedAddress}).Operator(), nil
}

func (h *Host) servedAddress(ctx context.Context) (string, error) {
	if !served(h.dir) {
		return "", errors.New("no server is running on " + h.dir + ": start `stepform serve`")
	}
	return store.Get[string](ctx, h.db.Records, records.AddressKey)
}

// publicAddress is where browsers reach the server.
func publicAddress(config *deployment.Config, listening net.Addr) string {
	if config.URL != "" {
		return config.URL
	}
	return "http://" + Reachable(listening)
}

// Reachable returns a host and port at which this machine reaches a listener.
func Reachable(listening net.Addr) string {
	if tcp, ok := listening.(*net.TCPAddr); ok && tcp.IP.IsUnspecified() {
		return "127.0.0.1:" + strconv.Itoa(tcp.Port)
	}
	return listening.String()
}

// iamVerifier never takes the audience from the request's own Host, which a replayed token could choose.
func iamVerifier(address string) func(*http.Request, string) (string, error) {
	var verifier awsutil.TokenVerifier
	return func(r *http.Request, token string) (string, error) {
		u, err := url.Parse(address)
		if err != nil {
			return "", err
		}
		return verifier.Verify(r.Context(), token, u.Host)
	}
}
