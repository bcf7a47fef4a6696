package runner

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/store"
)

const (
	callTimeout  = 45 * time.Second
	firstPause   = 50 * time.Millisecond
	longestPause = 3 * time.Second
	// hurriedPatience is how long an outage is borne after Hurry.
	hurriedPatience = 10 * time.Second
)

// brokerClient is one job's side of the protocol in package job: calls to the
// broker and transfers by presigned link, each tried again until the broker has
// been away for too long. It is safe for concurrent use once it has claimed.
type brokerClient struct {
	URL string
	Job string
	// HTTP makes the calls to the broker, and never follows a link. Nil means a plain client.
	HTTP *http.Client
	// Patience is how long one call is tried again.
	Patience time.Duration

	secret  string
	hurried atomic.Bool
	// outage is when calls began to fail, or nil while they work.
	outage atomic.Pointer[time.Time]
}

// errNoRoom is the answer of an embedded broker whose disk is full. It is borne
// for longer than Patience, since somebody can be expected to make room.
var errNoRoom = errors.New(store.NoRoom)

// Hurry shortens every wait for an absent broker, since this process is about to end.
func (c *brokerClient) Hurry() { c.hurried.Store(true) }

// Claim takes the job.
func (c *brokerClient) Claim(ctx context.Context) (job.Claim, error) {
	var claim job.Claim
	if u, err := url.Parse(c.URL); err != nil || u.Host == "" || (u.Scheme != "http" && u.Scheme != "https") {
		return claim, fmt.Errorf("the broker's address %q is not an HTTP URL", c.URL)
	}
	err := c.Call(ctx, job.RouteClaim, job.ClaimRequest{Nonce: rand.Text(), Format: job.Format}, &claim)
	c.secret = claim.Secret
	if format := claim.Description.Format; err == nil && format > job.Format {
		err = fmt.Errorf("the job has format %d, from a newer Stepform than this runner", format)
		err = errors.Join(err, c.Call(ctx, job.RouteFinish, job.Result{Outcome: job.Failed, Error: err.Error()}, nil))
	}
	return claim, err
}

// Call posts in to a route until it is answered. Either of in and out may be nil.
func (c *brokerClient) Call(ctx context.Context, route string, in, out any) error {
	return c.retry(ctx, func() error { return c.Try(ctx, route, in, out) })
}

// Try is Call with a single attempt.
func (c *brokerClient) Try(ctx context.Context, route string, in, out any) error {
	if in == nil {
		in = struct{}{}
	}
	body, err := json.Marshal(in)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimSuffix(c.URL, "/")+route, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set(job.HeaderID, c.Job)
	if c.secret != "" {
		req.Header.Set(job.HeaderSecret, c.secret)
	}
	resp, err := cmp.Or(c.HTTP, http.DefaultClient).Do(req)
	if err != nil {
		return fmt.Errorf("calling the broker: %w", err)
	}
	defer resp.Body.Close()
	answer, err := bounded.ReadAll(resp.Body, store.MaxRead)
	switch {
	case err != nil:
		return fmt.Errorf("reading the broker's answer: %w", err)
	case resp.StatusCode/100 != 2:
		return brokerFailure(resp, answer)
	case out == nil:
		return nil
	}
	if err := json.Unmarshal(answer, out); err != nil {
		return fmt.Errorf("reading the broker's answer: %w", err)
	}
	return nil
}

func brokerFailure(resp *http.Response, answer []byte) error {
	if resp.StatusCode == http.StatusInsufficientStorage {
		return errNoRoom
	}
	var refusal job.Refusal
	byBroker := json.Unmarshal(answer, &refusal) == nil && refusal.Error != ""
	if !byBroker {
		refusal.Error = strings.TrimSpace(fmt.Sprintf("the broker's address answered %s %.200s", resp.Status, answer))
	}
	if passing(resp.StatusCode) {
		return errors.New(refusal.Error)
	}
	return &job.Refused{Status: resp.StatusCode, Reason: refusal.Error, ByBroker: byBroker}
}

func passing(status int) bool {
	return status >= 500 || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout
}

func (c *brokerClient) retry(ctx context.Context, try func() error) error {
	began := time.Now()
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		err := try()
		if _, refused := errors.AsType[*job.Refused](err); err == nil || refused {
			c.outage.Store(nil)
			return err
		}
		now := time.Now()
		if errors.Is(err, errNoRoom) {
			began = now
		}
		c.outage.CompareAndSwap(nil, &now)
		outage := cmp.Or(c.outage.Load(), &now)
		if now.Sub(began) > c.Patience || c.hurried.Load() && now.Sub(*outage) > hurriedPatience {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause/2 + mathrand.N(pause/2)):
		}
	}
}
