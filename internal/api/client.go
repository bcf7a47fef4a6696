package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/store"
)

// Client calls the API. A call that the server refuses returns an *Error.
type Client struct {
	// URL is the deployment's address, without Prefix.
	URL string
	// Transport is http.DefaultTransport when nil.
	Transport http.RoundTripper
	// Token returns the bearer token for a call. It may be nil.
	Token func(context.Context) (string, error)
}

func (c *Client) Whoami(ctx context.Context) (Identity, error) {
	return get[Identity](ctx, c, "/whoami", nil)
}

func (c *Client) Repositories(ctx context.Context) (Repositories, error) {
	return get[Repositories](ctx, c, "/repositories", nil)
}

// Stacks lists what the pipeline knows of a repository's stacks.
func (c *Client) Stacks(ctx context.Context, repository string) (KnownStacks, error) {
	return get[KnownStacks](ctx, c, "/stacks", url.Values{"repository": {repository}})
}

func (c *Client) Start(ctx context.Context, request RunRequest) (Run, error) {
	return post[Run](ctx, c, "/runs", request)
}

// Runs lists runs, newest first.
func (c *Client) Runs(ctx context.Context, f RunFilter) (Runs, error) {
	return get[Runs](ctx, c, "/runs", url.Values{
		"repository": {f.Repository}, "before": {f.Before},
		"open": {strconv.FormatBool(f.Open)}, "limit": {strconv.Itoa(f.Limit)},
	})
}

func (c *Client) Run(ctx context.Context, id string) (Run, error) {
	return get[Run](ctx, c, runPath(id), nil)
}

func (c *Client) Approve(ctx context.Context, id string, d Decide) (Run, error) {
	return post[Run](ctx, c, runPath(id)+"/approve", d)
}

func (c *Client) Reject(ctx context.Context, id string, d Decide) (Run, error) {
	return post[Run](ctx, c, runPath(id)+"/reject", d)
}

func (c *Client) Waive(ctx context.Context, id string, w Waive) (Run, error) {
	return post[Run](ctx, c, runPath(id)+"/waive", w)
}

// Cancel asks a run, or some of its stacks, to stop.
func (c *Client) Cancel(ctx context.Context, id string, request Cancel) (Run, error) {
	return post[Run](ctx, c, runPath(id)+"/cancel", request)
}

// Retry returns the new run.
func (c *Client) Retry(ctx context.Context, id string, request Retry) (Run, error) {
	return post[Run](ctx, c, runPath(id)+"/retry", request)
}

// Resume does for one run what the sweep would.
func (c *Client) Resume(ctx context.Context, id string) (Run, error) {
	return post[Run](ctx, c, runPath(id)+"/resume", struct{}{})
}

// Plan returns a stack's plan. With a digest, it refuses to return any other.
func (c *Client) Plan(ctx context.Context, id string, ref RunPlanRef) (plan.Summary, error) {
	return get[plan.Summary](ctx, c, runPath(id)+"/plan", url.Values{"stack": {ref.Stack}, "digest": {ref.Digest}})
}

// Log returns a page of a stack's log, or of the checkout's when stack is empty.
func (c *Client) Log(ctx context.Context, id, stack, cursor string) (Log, error) {
	return get[Log](ctx, c, runPath(id)+"/log", url.Values{"stack": {stack}, "cursor": {cursor}})
}

// ErroredState returns the state that a failed apply could not write.
func (c *Client) ErroredState(ctx context.Context, id, stack string) ([]byte, error) {
	return c.call(ctx, http.MethodGet, runPath(id)+"/errored-state?"+url.Values{"stack": {stack}}.Encode(), nil)
}

// PullState returns a kept state. Version 0 is the current one.
func (c *Client) PullState(ctx context.Context, ref StateRef, version int) ([]byte, error) {
	query := ref.query()
	query.Set("version", strconv.Itoa(version))
	return c.call(ctx, http.MethodGet, "/state?"+query.Encode(), nil)
}

// PushState makes file the current state.
func (c *Client) PushState(ctx context.Context, ref StateRef, file []byte, force bool) (StateVersion, error) {
	id, err := upload(ctx, c, "/state/upload", ref, "state", file)
	if err != nil {
		return StateVersion{}, err
	}
	return post[StateVersion](ctx, c, "/state/push", StatePush{StateRef: ref, Upload: id, Force: force})
}

// StateHistory lists a kept state's versions, and its lock.
func (c *Client) StateHistory(ctx context.Context, ref StateRef) (StateHistory, error) {
	return get[StateHistory](ctx, c, "/state/history", ref.query())
}

// UnlockState removes the lock of an apply that has ended.
func (c *Client) UnlockState(ctx context.Context, request StateUnlock) (Unlocked, error) {
	return post[Unlocked](ctx, c, "/state/unlock", request)
}

func (c *Client) Freezes(ctx context.Context) (Freezes, error) {
	return get[Freezes](ctx, c, "/freezes", nil)
}

// Freeze holds the matching applies that have not begun.
func (c *Client) Freeze(ctx context.Context, request Freeze) (Freezes, error) {
	return post[Freezes](ctx, c, "/freeze", request)
}

// Unfreeze lifts the freeze with that pattern.
func (c *Client) Unfreeze(ctx context.Context, request Freeze) (Freezes, error) {
	return post[Freezes](ctx, c, "/unfreeze", request)
}

func (c *Client) Audit(ctx context.Context, before string, limit int) (Audit, error) {
	return AuditSearch{}.Page(ctx, c, before, limit)
}

func (c *Client) Doctor(ctx context.Context) (Checks, error) {
	return get[Checks](ctx, c, "/doctor", nil)
}

func (r StateRef) query() url.Values {
	return url.Values{"repository": {r.Repository}, "stack": {r.Stack}}
}

// runPath keeps an id such as "" or ".." from naming another route.
func runPath(id string) string {
	if strings.Trim(id, ".") == "" {
		id = strconv.Quote(id)
	}
	return "/runs/" + url.PathEscape(id)
}

func get[T any](ctx context.Context, c *Client, path string, query url.Values) (T, error) {
	if query != nil {
		path += "?" + query.Encode()
	}
	return decode[T](c.call(ctx, http.MethodGet, path, nil))
}

func post[T, B any](ctx context.Context, c *Client, path string, body B) (T, error) {
	raw, err := json.Marshal(body)
	if err == nil {
		raw, err = c.call(ctx, http.MethodPost, path, raw)
	}
	return decode[T](raw, err)
}

func decode[T any](raw []byte, err error) (value T, _ error) {
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal(raw, &value); err != nil {
		return value, fmt.Errorf("the server's answer is not Stepform's: %w", err)
	}
	return value, nil
}

func (c *Client) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	header := http.Header{}
	if body != nil {
		header.Set("Content-Type", "application/json")
	}
	if c.Token != nil {
		token, err := c.Token(ctx)
		if err != nil {
			return nil, err
		}
		header.Set("Authorization", "Bearer "+token)
	}
	return c.send(ctx, method, Prefix+path, header, body)
}

// upload asks a route for a place, puts a file there, and returns the upload's id.
func upload[B any](ctx context.Context, c *Client, path string, request B, what string, file []byte) (string, error) {
	place, err := post[Upload](ctx, c, path, request)
	if err != nil {
		return "", err
	}
	if _, err := c.send(ctx, http.MethodPut, place.URL, nil, file); err != nil {
		return "", fmt.Errorf("uploading the %s: %w", what, err)
	}
	return place.Upload, nil
}

// send takes no header for a signed link, which must not be sent the bearer token.
func (c *Client) send(ctx context.Context, method, link string, header http.Header, body []byte) ([]byte, error) {
	if strings.HasPrefix(link, "/") {
		link = strings.TrimRight(c.URL, "/") + link
	}
	request, err := http.NewRequestWithContext(ctx, method, link, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	maps.Copy(request.Header, header)
	client := http.Client{
		Transport:     c.Transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	response, err := client.Do(request)
	if err != nil {
		// The *url.Error quotes the whole URL, which may hold a signature.
		return nil, fmt.Errorf("calling %s: %w", request.URL.Host, errors.Unwrap(err))
	}
	defer response.Body.Close()
	raw, err := bounded.ReadAll(response.Body, store.MaxRead)
	switch {
	case err != nil:
		return nil, fmt.Errorf("reading the answer of %s: %w", request.URL.Host, err)
	case response.StatusCode == http.StatusSeeOther && strings.Contains(request.URL.Path, Prefix):
		return c.send(ctx, http.MethodGet, response.Header.Get("Location"), nil, nil)
	case response.StatusCode >= http.StatusMultipleChoices:
		refusal := &Error{Status: response.StatusCode}
		if json.Unmarshal(raw, refusal) != nil || refusal.Message == "" {
			refusal.Message = fmt.Sprintf("%s answered %s", request.URL.Host, response.Status)
		}
		return nil, refusal
	}
	return raw, nil
}
