// Package console is the web interface of a deployment. It has no rules of its
// own: it asks the pipeline, as the person who is signed in.
//
// Records hold task tokens and job ids, which are as good as keys. Templates
// name the fields that they show, and never print a whole record.
package console

import (
	"context"
	"embed"
	"html/template"
	"net/http"
	"strings"
	"sync"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

//go:embed templates
var templates embed.FS

var pages = view.NewPages(templates, "templates/*.html", template.FuncMap{
	"runURL": runURL, "planURL": planURL, "stackURL": stackURL, "title": title, "firstLine": text.FirstLine, "join": strings.Join,
	"rejection": run.Rejection,
})

const maxForm = 1 << 20

// Console serves "/", all below it that no other handler takes, and the assets of every page.
type Console struct {
	DB      *records.DB
	Access  *access.Authorizer
	Control *control.Control
	// Authenticate says who is behind a request. When it fails, SignIn answers.
	Authenticate func(*http.Request) (access.Actor, error)
	SignIn       http.Handler
	// URL returns the deployment's address, whose forms are trusted even where
	// a proxy changes the Host header.
	URL func(context.Context) (string, error)

	once     sync.Once
	mux      *http.ServeMux
	excerpts excerpts
}

// visit is a request from someone who is signed in and has a role.
type visit struct {
	*Console
	w     http.ResponseWriter
	r     *http.Request
	ctx   context.Context
	actor access.Actor
	// Control is the console's or, for a form, one that starts a single run.
	Control *control.Control
	// draft fills the page's form in, and refusal says why that did not go through.
	draft   view.Draft
	refusal view.Message
}

var routes = map[string]func(*visit) error{
	"GET /{$}":                on(runPages.waiting),
	"GET /runs":               on(runPages.runs),
	"GET /runs/new":           on(runPages.newRun),
	"POST /runs":              on(runActions.submit),
	"GET /runs/{run}":         on(runPages.run),
	"GET /runs/{run}/plan":    on(runPages.plan),
	"GET /runs/{run}/log":     on(runPages.logPart),
	"POST /runs/{run}/decide": on(runActions.decide),
	"POST /runs/{run}/waive":  on(runActions.waiveScripts),
	"POST /runs/{run}/cancel": on(runActions.cancel),
	"POST /runs/{run}/retry":  on(runActions.retry),
	"GET /stacks":             on(stackPages.stacks),
	"GET /stacks/graph":       on(stackPages.graph),
	"GET /stacks/show":        on(stackPages.stack),
	"POST /stacks/unlock":     on(stackPages.unlock),
	"GET /freezes":            on(freezePages.freezes),
	"POST /freezes":           on(freezePages.freeze),
	"GET /freezes/lift":       on(freezePages.lift),
	"POST /freezes/lift":      on(freezePages.unfreeze),
	"GET /audit":              on(auditPages.audit),
	"GET /audit/export":       on(auditPages.export),
	"GET /audit/export.jsonl": on(auditPages.download),
	"GET /drift":              on(driftPages.drift),
	"POST /drift/check":       on(driftPages.checkDrift),
	"POST /drift/remediate":   on(driftPages.remediate),
	"GET /modules":            on(modulePages.modules),

	"GET /modules/{namespace}/{name}/{system}": on(modulePages.module),
}

// on makes a route of a method of one part of the console.
func on[Part ~struct{ *visit }](serve func(Part) error) func(*visit) error {
	return func(v *visit) error { return serve(Part{v}) }
}

func (c *Console) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.once.Do(func() {
		c.mux = http.NewServeMux()
		c.mux.HandleFunc("GET "+view.AssetPrefix, view.Assets)
		c.mux.Handle("/", c.handler(func(*visit) error { return access.Refuse(access.NotFound, "there is no such page") }))
		for pattern, serve := range routes {
			c.mux.Handle(pattern, c.handler(serve))
		}
	})
	view.Secure(w.Header())
	c.mux.ServeHTTP(w, r)
}

func (c *Console) handler(serve func(*visit) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if c.foreign(r) {
			view.Message{Title: "Nothing was done", Text: "The form was sent from another site.", Status: http.StatusForbidden}.Write(w)
			return
		}
		r.Body = http.MaxBytesReader(w, r.Body, maxForm)
		v := &visit{Console: c, Control: c.Control, w: w, r: r, ctx: r.Context()}
		actor, err := c.Authenticate(r)
		if err != nil && r.Method == http.MethodPost {
			v.signedOut(err)
			return
		} else if err != nil {
			c.SignIn.ServeHTTP(w, r)
			return
		}
		v.actor = actor
		v.actor.Channel = "console"
		if !v.has(deployment.Viewer, "", "") && !v.readsModules() {
			err = access.Refuse(access.Forbidden, "%s has no role in this deployment: its operator gives roles in deployment.yaml", actor.Name)
		} else if err = r.ParseForm(); err != nil {
			err = access.Refuse(access.Invalid, "the request cannot be read: %v", err)
		} else if r.Method == http.MethodPost {
			err = v.post(serve)
		} else {
			err = v.get(serve)
		}
		if err != nil {
			v.fail(err)
		}
	}
}

// foreign looks the deployment's address up only for a request that needs it.
func (c *Console) foreign(r *http.Request) bool {
	if !view.Foreign(r, "") {
		return false
	}
	address, _ := c.URL(r.Context()) // With no address, nothing more is trusted.
	return view.Foreign(r, address)
}

func (v *visit) has(role deployment.Role, repository, stackName string) bool {
	return v.Access.Role(v.actor, repository, stackName).Includes(role)
}

// repositories lists those in which the actor has the role for some stack.
func (v *visit) repositories(role deployment.Role) []string {
	all := lo.FromPtr(v.Access.Config).Repositories
	return lo.FilterMap(all, func(r deployment.Repository, _ int) (string, bool) { return r.Name, v.has(role, r.Name, "") })
}

// param returns a field of the form or of the address.
func (v *visit) param(name string) string { return v.r.Form.Get(name) }

// older pages through a list that is newest first. last is the id that the next page comes before, if there is one.
func (v *visit) older(last string) (pager view.Pager) {
	if last != "" {
		pager.Next = view.LinkWith(v.r.URL, "before", last)
	}
	if v.param("before") != "" {
		pager.Previous = view.LinkWith(v.r.URL, "before", "")
	}
	return pager
}

func (v *visit) show(name string, frame view.Frame, data any) error {
	if frame.Notice = v.refusal.Text; v.refusal.Title != "" {
		frame.Notice, frame.Status = v.refusal.Title+": "+v.refusal.Text, v.refusal.Status
	}
	if frame.User = v.actor.Name; frame.User == "" {
		pages.Write(v.w, name, frame, data)
		return nil
	}
	if v.has(deployment.Viewer, "", "") {
		frame.Nav = []view.Link{
			{Text: "Waiting", URL: "/"}, {Text: "Runs", URL: "/runs"}, {Text: "Stacks", URL: "/stacks"},
			{Text: "Freezes", URL: "/freezes"}, {Text: "Drift", URL: "/drift"},
		}
	}
	if v.registry().ReadsAny(v.actor) {
		frame.Nav = append(frame.Nav, view.Link{Text: "Modules", URL: "/modules"})
	}
	if v.actor.Admin {
		frame.Nav = append(frame.Nav, view.Link{Text: "Audit", URL: "/audit"})
	}
	for i, link := range frame.Nav {
		frame.Nav[i].Current = strings.HasPrefix(v.r.URL.Path+"/", link.URL+"/")
	}
	pages.Write(v.w, name, frame, data)
	return nil
}

// then ends an action by sending the browser on, unless it failed.
func (v *visit) then(address string, err error) error {
	if err == nil {
		http.Redirect(v.w, v.r, address, http.StatusSeeOther)
	}
	return err
}

var refusals = map[access.Reason]view.Message{
	access.Invalid:   {Title: "That request is not valid", Status: http.StatusBadRequest},
	access.Forbidden: {Title: "You may not do that", Status: http.StatusForbidden},
	access.NotFound:  {Title: "Not found", Status: http.StatusNotFound},
	access.Conflict:  {Title: "That cannot be done now", Status: http.StatusConflict},
}

func (v *visit) fail(err error) {
	m := v.explain(err)
	if v.r.Method == http.MethodPost {
		_ = v.unheard(m, nil, v.unsent())
		return
	}
	if !v.has(deployment.Viewer, "", "") {
		m.Other = view.SwitchAccount("/")
	}
	_ = v.show("message", view.Frame{Title: m.Title, Status: m.Status, Narrow: true}, m)
}
