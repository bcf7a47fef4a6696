package github

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	rest "github.com/google/go-github/v88/github"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/text"
)

const (
	// maxDelivery is the most that GitHub sends.
	maxDelivery = 25 << 20
	// keyLifetime is how long a replaced webhook secret may stay in use.
	keyLifetime = time.Minute
)

var errSignature = errors.New("the signature is missing or wrong")

type webhook struct {
	// repositories is keyed by name in lower case.
	repositories map[string]deployment.Repository
	keys         map[keySource]*expiring[string]
	secrets      Secrets
	sink         forge.Sink
	log          *slog.Logger
}

// keySource is where a webhook secret is kept. Its name is empty for a repository that has none.
type keySource struct {
	name  deployment.Secret
	inApp bool
}

func keyOf(r deployment.Repository) keySource {
	return keySource{name: cmp.Or(r.WebhookSecret, r.App), inApp: r.WebhookSecret == ""}
}

// Webhook returns the handler of GitHub's deliveries. It answers only once sink
// has stored the event, because GitHub does not deliver again by itself.
func Webhook(repositories []deployment.Repository, secrets Secrets, sink forge.Sink, log *slog.Logger) http.Handler {
	h := &webhook{secrets: secrets, sink: sink, log: cmp.Or(log, slog.Default())}
	h.repositories, h.keys = map[string]deployment.Repository{}, map[keySource]*expiring[string]{}
	for _, r := range repositories {
		if r.Provider != deployment.ProviderGitHub {
			continue
		}
		h.repositories[strings.ToLower(r.Name)] = r
		if key := keyOf(r); key.name != "" {
			h.keys[key] = &expiring[string]{}
		}
	}
	return h
}

func (h *webhook) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	code, outcome, cause := h.receive(w, r)
	level := slog.LevelInfo
	switch {
	case code >= http.StatusInternalServerError:
		level = slog.LevelError
	case code >= http.StatusBadRequest:
		level = slog.LevelWarn
	case code == http.StatusAccepted:
		level = slog.LevelDebug
	}
	attributes := []any{"event", clip(rest.WebHookType(r)), "delivery", clip(rest.DeliveryID(r)), "status", code, "outcome", outcome}
	if cause != nil {
		attributes = append(attributes, "error", cause)
	}
	h.log.Log(r.Context(), level, "GitHub webhook", attributes...)
	// GitHub shows the answer in the webhook's recent deliveries.
	http.Error(w, outcome, code)
}

// receive returns the answer, and a cause that is for the log alone.
func (h *webhook) receive(w http.ResponseWriter, r *http.Request) (code int, outcome string, cause error) {
	// GitHub hangs up after ten seconds, and the event is still wanted.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), requestTimeout)
	defer cancel()
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		return http.StatusMethodNotAllowed, "webhooks are sent by POST", nil
	}
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxDelivery))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return http.StatusRequestEntityTooLarge, "the body is over 25 MB", nil
	} else if err != nil {
		return http.StatusBadRequest, "the body was cut short", err
	}
	signature := r.Header.Get(rest.SHA256SignatureHeader)
	if !strings.HasPrefix(signature, "sha256=") {
		return http.StatusUnauthorized, errSignature.Error(), nil
	}
	// Until the signature holds, the payload only says whose secret to try.
	p, malformed := decode(body)
	repository, known := h.repositories[strings.ToLower(p.Repository.FullName)]
	keys := []keySource{keyOf(repository)}
	if !known {
		keys = slices.Collect(maps.Keys(h.keys))
	} else if keys[0].name == "" {
		return http.StatusUnauthorized, errSignature.Error(), fmt.Errorf("%s has no webhook_secret in deployment.yaml", repository.Name)
	}
	if err := h.verify(ctx, keys, signature, body); errors.Is(err, errSignature) {
		return http.StatusUnauthorized, err.Error(), nil
	} else if err != nil {
		return http.StatusServiceUnavailable, "the webhook secret cannot be read", err
	}

	name := rest.WebHookType(r)
	read := readers[name]
	switch {
	case name == "":
		return http.StatusBadRequest, "the header X-GitHub-Event is missing", nil
	case malformed != nil:
		return http.StatusBadRequest, "the body is not a webhook's JSON", malformed
	case name == "ping":
		return http.StatusOK, "pong", nil
	case read == nil:
		return http.StatusOK, "ignored: Stepform does not use this event", nil
	case p.Repository.FullName == "":
		return http.StatusBadRequest, "the payload names no repository", nil
	case !known:
		return http.StatusOK, fmt.Sprintf("ignored: the repository %q is not in deployment.yaml", clip(p.Repository.FullName)), nil
	}
	events, err := read(p)
	if err != nil {
		return http.StatusBadRequest, "the payload is incomplete", err
	} else if len(events) == 0 {
		return http.StatusOK, "ignored: it calls for nothing", nil
	}
	for _, event := range events {
		event.Repository = repository.Name
		if err := h.sink(ctx, event); err != nil {
			return http.StatusServiceUnavailable, "the event could not be stored", err
		}
	}
	return http.StatusAccepted, "queued", nil
}

// verify returns nil if one of the keys made the signature.
func (h *webhook) verify(ctx context.Context, keys []keySource, signature string, body []byte) error {
	failure := errSignature
	for _, k := range keys {
		secret, err := h.keys[k].get(ctx, keyLifetime, func(ctx context.Context) (string, error) {
			if !k.inApp {
				return h.secrets(ctx, k.name)
			}
			app, err := readApp(ctx, h.secrets, k.name)
			return app.WebhookSecret, err
		})
		if err != nil {
			failure = err
		} else if secret != "" && rest.ValidateSignature(signature, body, []byte(secret)) == nil {
			return nil
		}
	}
	return failure
}

// clip bounds what a stranger can put in the log.
func clip(field string) string { return text.Prefix(field, 140) }

// payload has the few fields that are read, so that a change to any other cannot lose an event.
type payload struct {
	Action     string `json:"action"`
	Repository struct {
		FullName string `json:"full_name"`
	} `json:"repository"`
	Sender user `json:"sender"`

	Ref     string `json:"ref"`
	After   string `json:"after"`
	Deleted bool   `json:"deleted"`

	PullRequest struct {
		numbered
		UpdatedAt time.Time `json:"updated_at"`
		Head      struct {
			SHA string `json:"sha"`
		} `json:"head"`
	} `json:"pull_request"`
	Changes struct {
		Base *struct{} `json:"base"`
	} `json:"changes"`

	Issue struct {
		numbered
		PullRequest *struct{} `json:"pull_request"`
	} `json:"issue"`
	Comment struct {
		ID        int64     `json:"id"`
		User      user      `json:"user"`
		Body      string    `json:"body"`
		CreatedAt time.Time `json:"created_at"`
	} `json:"comment"`

	MergeGroup struct {
		HeadSHA string `json:"head_sha"`
		HeadRef string `json:"head_ref"`
		BaseSHA string `json:"base_sha"`
	} `json:"merge_group"`

	CheckRun   checked `json:"check_run"`
	CheckSuite checked `json:"check_suite"`

	raw []byte
}

type user struct {
	Login string `json:"login"`
}

type numbered struct {
	Number int `json:"number"`
}

// checked is a check run or a check suite.
type checked struct {
	HeadSHA      string `json:"head_sha"`
	ExternalID   string `json:"external_id"`
	PullRequests []struct {
		numbered
		Base struct {
			Repo struct {
				URL string `json:"url"`
			} `json:"repo"`
		} `json:"base"`
	} `json:"pull_requests"`
}

// decode reads either encoding by its look, since the signature does not cover Content-Type.
func decode(body []byte) (*payload, error) {
	p := &payload{raw: body}
	if form, ok := bytes.CutPrefix(body, []byte("payload=")); ok {
		text, err := url.QueryUnescape(string(form))
		if err != nil {
			return p, err
		}
		p.raw = []byte(text)
	}
	// Nearly all of a payload is skipped, which this decoder does in one pass. A
	// commit's message, which is not read, can hold any bytes.
	return p, json.Unmarshal(p.raw, p, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
}

// readers has the events that are used. One returns none for an action that calls for nothing.
var readers = map[string]func(*payload) ([]forge.Event, error){
	"push":          (*payload).push,
	"pull_request":  (*payload).pull,
	"issue_comment": (*payload).comment,
	"merge_group":   (*payload).group,
	"check_run":     func(p *payload) ([]forge.Event, error) { return p.rerun(p.CheckRun) },
	"check_suite":   func(p *payload) ([]forge.Event, error) { return p.rerun(p.CheckSuite) },
}

func (p *payload) push() ([]forge.Event, error) {
	if p.Ref == "" || !forge.IsCommit(p.After) {
		return nil, errors.New("a push needs ref and after")
	}
	if strings.HasPrefix(p.Ref, forge.TagPrefix) && !p.Deleted {
		return []forge.Event{{Kind: forge.Tagged}}, nil
	}
	branch, isBranch := strings.CutPrefix(p.Ref, forge.BranchPrefix)
	if !isBranch || p.Deleted || strings.HasPrefix(p.Ref, queuePrefix) {
		return nil, nil
	}
	return []forge.Event{{Kind: forge.Pushed, Branch: branch, Head: p.After}}, nil
}

func (p *payload) pull() ([]forge.Event, error) {
	pull := p.PullRequest
	if pull.Number <= 0 || !forge.IsCommit(pull.Head.SHA) {
		return nil, errors.New("a pull request needs a number and a head")
	}
	actions := []string{"opened", "synchronize", "reopened", "closed", "ready_for_review", "converted_to_draft"}
	if retargeted := p.Action == "edited" && p.Changes.Base != nil; !retargeted && !slices.Contains(actions, p.Action) {
		return nil, nil
	}
	return []forge.Event{{Kind: forge.PullChanged, Number: strconv.Itoa(pull.Number), Head: pull.Head.SHA, At: pull.UpdatedAt}}, nil
}

func (p *payload) comment() ([]forge.Event, error) {
	c := p.Comment
	if p.Issue.Number <= 0 || c.ID <= 0 {
		return nil, errors.New("a comment needs an id and an issue")
	}
	if p.Action != "created" || p.Issue.PullRequest == nil || !forge.IsCommand(c.Body) {
		return nil, nil
	}
	return []forge.Event{{Kind: forge.Commanded, Number: strconv.Itoa(p.Issue.Number), Comment: &forge.Comment{
		ID: strconv.FormatInt(c.ID, 10), Author: account(c.User.Login), Body: c.Body, Created: c.CreatedAt,
	}}}, nil
}

func (p *payload) group() ([]forge.Event, error) {
	kind := forge.GroupQueued
	if p.Action == "destroyed" {
		kind = forge.GroupDropped
	} else if p.Action != "checks_requested" {
		return nil, nil
	}
	g := p.MergeGroup
	group, ok := groupOf(forge.BranchPrefix+strings.TrimPrefix(g.HeadRef, forge.BranchPrefix), g.HeadSHA)
	if group.Base = g.BaseSHA; !ok || !forge.IsCommit(group.Head) || !forge.IsCommit(group.Base) {
		return nil, errors.New("a merge group needs a head, a base and a queue's branch")
	}
	return []forge.Event{{Kind: kind, Group: &group}}, nil
}

// rerun reads the re-run button as a command to plan, by whoever pressed it, for
// the check's commit alone. Its id comes from the payload, so a repeat has the same.
func (p *payload) rerun(check checked) ([]forge.Event, error) {
	if p.Action != "rerequested" {
		return nil, nil
	}
	if !forge.IsCommit(check.HeadSHA) {
		return nil, errors.New("a check needs a commit")
	}
	var numbers []string
	if _, err := parseNumber(check.ExternalID); err == nil {
		numbers = []string{check.ExternalID}
	} else {
		for _, pull := range check.PullRequests {
			// The list also has pull requests from here into other repositories.
			if strings.HasSuffix(pull.Base.Repo.URL, "/"+p.Repository.FullName) {
				numbers = append(numbers, strconv.Itoa(pull.Number))
			}
		}
	}
	sum := sha256.Sum256(p.raw)
	var events []forge.Event
	for _, number := range numbers {
		events = append(events, forge.Event{Kind: forge.Commanded, Number: number, Head: check.HeadSHA, Comment: &forge.Comment{
			ID: "rerun-" + hex.EncodeToString(sum[:8]), Author: account(p.Sender.Login), Body: forge.Prefix + " plan --commit " + check.HeadSHA,
		}})
	}
	return events, nil
}
