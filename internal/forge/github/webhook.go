package github

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	rest "github.com/google/go-github/v88/github"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/text"
)

const (
	// maxDelivery is the most that GitHub sends.
	maxDelivery = 25 << 20
	// usualDelivery is the most that is set aside on a sender's word.
	usualDelivery = 128 << 10
	// keyLifetime is how long a replaced webhook secret may stay in use.
	keyLifetime = time.Minute
)

var errSignature = errors.New("the signature is missing or wrong")

type webhook struct {
	// repositories is keyed by name in lower case.
	repositories map[string]hooked
	keys         map[keySource]*key
	sink         forge.Sink
	log          *slog.Logger
}

// hooked is a repository. Its key is nil when it names no webhook secret.
type hooked struct {
	name string
	key  *key
}

type keySource struct {
	name  deployment.Secret
	inApp bool
}

type key struct {
	keySource
	secrets Secrets
	value   expiring[string]
}

// Webhook returns the handler of GitHub's deliveries. It answers only once sink
// has stored the event, because GitHub does not deliver again by itself.
func Webhook(repositories []deployment.Repository, secrets Secrets, sink forge.Sink, log *slog.Logger) http.Handler {
	h := &webhook{repositories: map[string]hooked{}, keys: map[keySource]*key{}, sink: sink, log: cmp.Or(log, slog.Default())}
	for _, r := range repositories {
		if r.Provider != deployment.ProviderGitHub {
			continue
		}
		source := keySource{name: cmp.Or(r.WebhookSecret, r.App), inApp: r.WebhookSecret == ""}
		if source.name != "" && h.keys[source] == nil {
			h.keys[source] = &key{keySource: source, secrets: secrets}
		}
		h.repositories[strings.ToLower(r.Name)] = hooked{name: r.Name, key: h.keys[source]}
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
	var events []forge.Event
	if code, outcome, cause = h.read(ctx, w, r, &events); code != http.StatusAccepted {
		return code, outcome, cause
	}
	for _, event := range events {
		if err := h.sink(ctx, event); err != nil {
			return http.StatusServiceUnavailable, "the event could not be stored", err
		}
	}
	return code, outcome, nil
}

// bodies spares a burst most of its garbage: a body is done with before the wait for the disk.
var bodies = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// read gives the answer that is due once events are stored. Nothing that it returns refers to the body.
func (h *webhook) read(ctx context.Context, w http.ResponseWriter, r *http.Request, events *[]forge.Event) (code int, outcome string, cause error) {
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		return http.StatusMethodNotAllowed, "webhooks are sent by POST", nil
	}
	buffer := bodies.Get().(*bytes.Buffer)
	defer func() {
		if buffer.Reset(); buffer.Cap() <= 2*usualDelivery {
			bodies.Put(buffer)
		}
	}()
	buffer.Grow(int(min(max(r.ContentLength, 0), usualDelivery)) + bytes.MinRead)
	_, err := buffer.ReadFrom(http.MaxBytesReader(w, r.Body, maxDelivery))
	body := buffer.Bytes()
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
	keys := []*key{repository.key}
	if !known {
		keys = slices.Collect(maps.Values(h.keys))
	} else if repository.key == nil {
		return http.StatusUnauthorized, errSignature.Error(), fmt.Errorf("%s has no webhook_secret in deployment.yaml", repository.name)
	}
	if err := verify(ctx, keys, signature, body); errors.Is(err, errSignature) {
		return http.StatusUnauthorized, err.Error(), nil
	} else if err != nil {
		return http.StatusServiceUnavailable, "the webhook secret cannot be read", err
	}

	name := rest.WebHookType(r)
	switch read := readerOf(name); {
	case name == "":
		return http.StatusBadRequest, "the header X-GitHub-Event is missing", nil
	case malformed != nil:
		return http.StatusBadRequest, "the body is not a webhook's JSON", errors.New(malformed.Error())
	case name == "ping":
		return http.StatusOK, "pong", nil
	case read == nil:
		return http.StatusOK, "ignored: Stepform does not use this event", nil
	case p.Repository.FullName == "":
		return http.StatusBadRequest, "the payload names no repository", nil
	case !known:
		return http.StatusOK, fmt.Sprintf("ignored: the repository %q is not in deployment.yaml", clip(p.Repository.FullName)), nil
	default:
		if *events, err = read(p); err != nil {
			return http.StatusBadRequest, "the payload is incomplete", err
		} else if len(*events) == 0 {
			return http.StatusOK, "ignored: it calls for nothing", nil
		}
		for i := range *events {
			(*events)[i].Repository = repository.name
		}
		return http.StatusAccepted, "queued", nil
	}
}

// verify returns nil if one of the keys made the signature.
func verify(ctx context.Context, keys []*key, signature string, body []byte) error {
	failure := errSignature
	for _, k := range keys {
		secret, err := k.value.get(ctx, keyLifetime, k.read)
		if err != nil {
			failure = err
		} else if secret != "" && rest.ValidateSignature(signature, body, []byte(secret)) == nil {
			return nil
		}
	}
	return failure
}

func (k *key) read(ctx context.Context) (string, error) {
	if !k.inApp {
		return k.secrets(ctx, k.name)
	}
	app, err := readApp(ctx, k.secrets, k.name)
	return app.WebhookSecret, err
}

// clip bounds what a stranger can put in the log.
func clip(field string) string { return text.Prefix(field, 140) }
