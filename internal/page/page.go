// Package page is the look that every web page of Stepform shares: the layout,
// the assets, the security headers, and a plan as an approver reads it.
//
// A package keeps its own templates in a [Set], where they can call these:
//
//	{{template "badge" .Status}}   a run's or stack's status
//	{{template "counts" .Counts}}  a plan.Counts
//	{{template "time" .Created}}   a time.Time, as "5 min ago"; "moment" gives it exactly
//	{{template "cautions" .List}}  a []string of warnings
//	{{template "diff" .Diff}}      a Diff
//	{{template "pager" .Pager}}    a Pager
//	{{text .Name}}                 someone's text as one bounded line, with invisible characters spelled out
//	{{lines .Error}}               the same, keeping line breaks
//	{{short .Digest}}              the start of a digest or commit
//	{{plural 2 "stack"}}           "2 stacks"
//
// assets/base.css has the classes. No page may have inline script or style.
package page

import (
	"bytes"
	"cmp"
	"embed"
	"fmt"
	"html/template"
	"io/fs"
	"log/slog"
	"net/http"
	"net/url"
	"sync"
)

//go:embed templates
var templates embed.FS

// MaxSize is the most that a page may weigh. It fits a Lambda function's
// response of 6 MB once it is encoded in base64.
const MaxSize = 4 << 20

// Frame is what surrounds a page's content.
type Frame struct {
	Title string
	// Status is 200 when zero.
	Status int
	// Nav is the main menu, and User is who is signed in. Either may be absent.
	Nav  []Link
	User string
	// Narrow suits a message or a single form.
	Narrow bool
	// Live has the script fetch the page again every few seconds, and replace
	// the elements that have an id and data-region.
	Live bool
}

// Link is an entry of a menu.
type Link struct {
	Text, URL string
	Current   bool
}

// Set is some templates, parsed on first use so that a function starts quickly.
type Set struct {
	parsed func() (*template.Template, error)
}

// NewSet takes the files in files that match pattern, and the functions that they need.
func NewSet(files fs.FS, pattern string, extra template.FuncMap) *Set {
	return &Set{parsed: sync.OnceValues(func() (*template.Template, error) {
		shared, err := template.New("").Funcs(functions).Funcs(extra).ParseFS(templates, "templates/*.html")
		if err != nil {
			return nil, err
		}
		return shared.ParseFS(files, pattern)
	})}
}

// Write answers with the named template inside the layout.
func (s *Set) Write(w http.ResponseWriter, name string, frame Frame, data any) {
	Secure(w.Header())
	body, err := s.render(name, frame, data)
	if err != nil {
		slog.Error("rendering a page", "template", name, "error", err)
		http.Error(w, "This page could not be shown. The server's log says why.", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(cmp.Or(frame.Status, http.StatusOK))
	_, _ = w.Write(body)
}

func (s *Set) render(name string, frame Frame, data any) ([]byte, error) {
	set, err := s.parsed()
	if err != nil {
		return nil, err
	}
	var body bytes.Buffer
	for _, part := range []struct {
		name string
		data any
	}{{"layout-top", frame}, {name, data}, {"layout-bottom", frame}} {
		if err := set.ExecuteTemplate(&body, part.name, part.data); err != nil {
			return nil, err
		}
	}
	if body.Len() > MaxSize {
		return nil, fmt.Errorf("the page has %d bytes, and the limit is %d", body.Len(), MaxSize)
	}
	return body.Bytes(), nil
}

// policy also stops a form's answer from redirecting to another site.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// Secure sets the headers of a private answer. Write does so itself; redirects and downloads need it too.
func Secure(h http.Header) {
	h.Set("Content-Security-Policy", policy)
	// Under no-referrer, browsers post forms with "Origin: null", which looks like another site.
	h.Set("Referrer-Policy", "same-origin")
	h.Set("X-Frame-Options", "DENY")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	h.Set("X-Robots-Tag", "noindex")
	h.Set("Cache-Control", "no-store")
}

// Message is a page that says one thing.
type Message struct {
	Title, Text string
	// Status is 200 when zero.
	Status int
	// Link is the way on, if there is one.
	Link Link
}

var kit = NewSet(templates, "templates/message.html", nil)

// Write answers with the message. A Set's pages can show one as the template "message".
func (m Message) Write(w http.ResponseWriter) {
	kit.Write(w, "message", Frame{Title: m.Title, Status: m.Status, Narrow: true}, m)
}

// Foreign reports whether another site has made a browser post the request.
// Forms from base are trusted, since behind a proxy the Host header may not be
// the address that people use.
func Foreign(r *http.Request, base string) bool {
	protection := http.NewCrossOriginProtection()
	if own, err := url.Parse(base); err == nil {
		_ = protection.AddTrustedOrigin(own.Scheme + "://" + own.Host) // A malformed origin is merely not trusted.
	}
	return protection.Check(r) != nil
}
