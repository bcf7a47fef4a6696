package appsetup

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge/github"
	"github.com/stepform/stepform/internal/view"
)

//go:embed start.html
var templates embed.FS

var pages = view.NewPages(templates, "start.html", nil)

// Result describes the new App. It holds nothing secret.
type Result struct {
	ID         json.Number `json:"app_id"`
	Name       string      `json:"name"`
	Owner      string      `json:"owner"`
	InstallURL string      `json:"install_url"`
	// WebhookURL is empty while the webhook is off.
	WebhookURL string `json:"webhook_url"`
	// Secret is where the key is, which after an error may not be where it was meant to be.
	Secret deployment.Secret `json:"secret"`
}

type flow struct {
	Options
	vault         vault
	origin, state string

	mu sync.Mutex
	// ended is closed once result and err are final.
	ended  chan struct{}
	result Result
	err    error
}

// Run returns once the App is made and stored, or ctx ends. If the App was made,
// the result says so even with an error.
func Run(ctx context.Context, o Options) (Result, error) {
	if err := o.Check(); err != nil {
		return Result{}, err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", o.Listen)
	if err != nil {
		return Result{}, fmt.Errorf("listening for the browser: %w", err)
	}
	defer listener.Close()
	f := &flow{Options: o, origin: "http://" + listener.Addr().String(), state: rand.Text(), ended: make(chan struct{})}
	if f.vault, err = openVault(ctx, o.Secret, o.Overwrite); err == nil {
		err = f.vault.reserve(ctx)
	}
	if err != nil {
		return Result{}, fmt.Errorf("no App was created, since %s cannot take its key: %w", o.Secret, err)
	}

	mux := http.NewServeMux()
	mux.HandleFunc("GET /assets/", view.Assets)
	mux.HandleFunc("GET /{$}", f.guarded(f.start))
	mux.HandleFunc("GET /created", f.guarded(func(w http.ResponseWriter, r *http.Request) { f.created(ctx, r.FormValue("code")).Write(w) }))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }()
	defer server.Close()
	o.Ready(f.origin + "/?state=" + f.state)

	select {
	case <-f.ended:
		// The last page still needs its style sheet.
		time.Sleep(500 * time.Millisecond)
	case <-ctx.Done():
	}
	// A key that is on its way is waited for.
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.result.ID == "" {
		return Result{}, errors.New("stopped before GitHub sent an App. If you confirmed one there, delete it in GitHub's settings")
	}
	return f.result, f.err
}

// guarded keeps out other sites and other users of the machine, who could otherwise have their own App stored.
func (f *flow) guarded(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if subtle.ConstantTimeCompare([]byte(r.FormValue("state")), []byte(f.state)) != 1 {
			view.Message{Status: http.StatusForbidden, Title: "This link is not the current one", Text: "Open the link that stepform setup github printed."}.Write(w)
			return
		}
		next(w, r)
	}
}

func (f *flow) start(w http.ResponseWriter, _ *http.Request) {
	manifest := f.manifest(f.origin + "/created")
	text, _ := json.Marshal(manifest)
	// The form goes to GitHub, and on to wherever that signs people in.
	const policy = "Content-Security-Policy"
	view.Secure(w.Header())
	w.Header().Set(policy, strings.Replace(w.Header().Get(policy), "form-action 'self'", "form-action *", 1))
	pages.Write(w, "start", view.Frame{Title: "Create the GitHub App", Narrow: true}, struct {
		github.Manifest
		Action, JSON, Org, Secret string
	}{manifest, f.formURL(f.state), string(text), f.Org, string(f.Secret)})
}

func (f *flow) created(ctx context.Context, code string) view.Message {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.result.ID == "" {
		if code == "" || ctx.Err() != nil {
			return view.Message{Status: http.StatusBadRequest, Title: "No App was received", Text: "Start again from the terminal."}
		}
		made, err := github.Register(context.WithoutCancel(ctx), f.APIURL, code)
		if err != nil {
			text := fmt.Sprintf("GitHub did not hand over the App: %v\nReload the page to try again, within an hour of confirming the App.", err)
			f.Warn(text)
			return view.Message{Status: http.StatusBadGateway, Title: "The App's key did not arrive", Text: text}
		}
		f.result = Result{ID: made.App.ID, Name: made.Name, Owner: made.Owner, InstallURL: made.URL + "/installations/new"}
		if f.URL != "" {
			f.result.WebhookURL = f.URL + hookPath
		}
		if made.App.WebhookSecret == "" {
			f.Warn("GitHub made no webhook secret. Set one in the App's settings, and name it with webhook_secret in deployment.yaml.")
		}
		f.result.Secret, f.err = f.keep(ctx, made.App)
		close(f.ended)
	}
	if f.err != nil {
		return view.Message{Status: http.StatusInternalServerError, Title: "The App was created, but not stored as asked", Text: f.err.Error()}
	}
	return view.Message{
		Title: f.result.Name + " was created", Text: "Its key is stored. Now install it on your repositories, and on those of your private modules.",
		Link: view.Link{Text: "Install the App", URL: f.result.InstallURL},
	}
}

// keep stores the key somewhere. It gives up only when ctx ends.
func (f *flow) keep(ctx context.Context, app github.App) (deployment.Secret, error) {
	value, _ := json.Marshal(app) //nolint:gosec // It is encoded in order to be stored.
	for warned := false; ; warned = true {
		saving, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		err := f.vault.save(saving, string(value))
		if cancel(); err == nil {
			return f.Secret, nil
		}
		for _, dir := range f.RescueDirs {
			if path, failed := writeNew(dir, "github-app-"+app.ID.String()+"-*.json", string(value)); failed == nil {
				return deployment.Secret(deployment.SchemeFile + ":" + path),
					fmt.Errorf("storing the App in %s: %w\nIts key is safe in %s: put that file's contents in the secret, and then delete the file", f.Secret, err, path)
			}
		}
		if !warned {
			f.Warn(fmt.Sprintf("The key cannot be stored in %s or in a file: %v\nIt is held in memory and tried again until you press Ctrl-C.", f.Secret, err))
		}
		select {
		case <-ctx.Done():
			return "", fmt.Errorf("storing the App in %s: %w\nGenerate a new private key and webhook secret in the App's settings, or delete the App", f.Secret, err)
		case <-time.After(time.Second):
		}
	}
}
