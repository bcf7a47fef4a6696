package view

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"embed"
	"fmt"
	"html/template"
	"io/fs"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"path"
	"strconv"
	"strings"
	"sync"

	"github.com/stepform/stepform/internal/text"
)

//go:embed templates
var templates embed.FS

// MaxPageSize is the most that a page may weigh. It fits a Lambda function's
// response of 6 MB once it is encoded in base64.
const MaxPageSize = 4 << 20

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
	// the elements that have an id and data-region, unless that would touch a button.
	Live bool
	// Shown names the plans that the page puts to its reader. The script sends it with
	// each refresh, and shows the News of them that it gets back.
	Shown string
	News  []Link
	// Notice says that a form did not go through.
	Notice string
}

// Refreshing reports whether the script asks again for a page that is open.
func Refreshing(r *http.Request) bool { return r.Header.Get("Stepform-Refresh") != "" }

// Shown returns the words of that open page's Frame.Shown.
func Shown(r *http.Request) []string { return strings.Fields(r.Header.Get("Stepform-Shown")) }

type Link struct {
	Text, URL string
	Current   bool
}

// Pages is a package's own templates, parsed on first use so that a function starts
// quickly. They can call these:
//
//	{{template "badge" .Status}}   a run's or stack's status
//	{{template "counts" .Counts}}  a plan.Counts
//	{{template "time" .Created}}   a time.Time, as "5 min ago"; "moment" gives it exactly
//	{{template "cautions" .List}}  a []string of warnings
//	{{template "diff" .Diff}}      a Diff
//	{{template "pager" .Pager}}    a Pager
//	{{template "once"}}            a field with which a form has one effect, however often it is sent
//	{{text .Name}}                 someone's text as one bounded line, with invisible characters spelled out
//	{{lines .Error}}               the same, keeping line breaks
//	{{short .Digest}}              the start of a digest or commit
//	{{plural 2 "stack"}}           "2 stacks"
//
// assets/base.css has the classes. No page may have inline script or style.
type Pages struct {
	parsed func() (*template.Template, error)
}

// NewPages takes the files in files that match pattern, and the functions that they need.
func NewPages(files fs.FS, pattern string, extra template.FuncMap) *Pages {
	return &Pages{parsed: sync.OnceValues(func() (*template.Template, error) {
		shared, err := template.New("").Funcs(functions).Funcs(extra).ParseFS(templates, "templates/*.html")
		if err != nil {
			return nil, err
		}
		return shared.ParseFS(files, pattern)
	})}
}

// Write answers with the named template inside the layout. A caller that needs
// other headers than Secure's calls it first, and then changes them.
func (s *Pages) Write(w http.ResponseWriter, name string, frame Frame, data any) {
	if w.Header().Get("Content-Security-Policy") == "" {
		Secure(w.Header())
	}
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

func (s *Pages) render(name string, frame Frame, data any) ([]byte, error) {
	set, err := s.parsed()
	if err != nil {
		return nil, err
	}
	var body bytes.Buffer
	if err := cmp.Or(set.ExecuteTemplate(&body, "layout-top", frame), set.ExecuteTemplate(&body, name, data),
		set.ExecuteTemplate(&body, "layout-bottom", frame)); err != nil {
		return nil, err
	}
	if body.Len() > MaxPageSize {
		return nil, fmt.Errorf("the page has %d bytes, and the limit is %d", body.Len(), MaxPageSize)
	}
	return body.Bytes(), nil
}

// securityPolicy also stops a form's answer from redirecting to another site.
const securityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// Secure sets the headers of a private answer. Write does so itself; redirects and downloads need it too.
func Secure(h http.Header) {
	h.Set("Content-Security-Policy", securityPolicy)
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
	// Other is a second way on, if there is one.
	Other Link
}

// SwitchAccount leads to next by a sign-in at which the provider asks which account to use.
func SwitchAccount(next string) Link {
	return Link{Text: "Use another account", URL: "/auth/login?" + url.Values{"switch": {"1"}, "next": {next}}.Encode()}
}

var kit = NewPages(templates, "templates/message.html", nil)

// Write answers with the message. Other Pages can show one as the template "message".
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

// Limits in bytes on one piece of someone's text.
const (
	maxLine  = 1 << 10
	maxLines = 8 << 10
)

var functions = template.FuncMap{
	"asset":  func(extension string) string { return assets()[extension].url },
	"text":   func(s string) string { return text.Clip(text.Safe(s), maxLine) },
	"lines":  func(s string) string { return text.Clip(text.SafeLines(s), maxLines) },
	"short":  func(hash string) string { return text.Prefix(strings.TrimPrefix(hash, "sha256:"), 8) },
	"plural": text.Plural,
	"random": rand.Text,
	"words":  func(status any) string { return strings.ReplaceAll(fmt.Sprint(status), "_", " ") },
	"tone":   func(status any) string { return Tone(fmt.Sprint(status)) },
}

// Tone is the class that colours a status.
func Tone(status string) string {
	switch status {
	case "succeeded", "applied", "approved":
		return "good"
	case "failed", "blocked", "rejected", "dirty", "held":
		return "bad"
	case "awaiting_approval", "drifted", "expired", "unapplied", "locked":
		return "warn"
	case "running", "planning", "applying":
		return "busy"
	case "planned", "frozen":
		return "info"
	}
	return "quiet"
}

// AssetPrefix is where Assets must be mounted.
const AssetPrefix = "/assets/"

//go:embed assets
var assetFiles embed.FS

type asset struct {
	url, contentType string
	body             []byte
}

// assets has, for each extension, all the files that end in it joined as one.
var assets = sync.OnceValue(func() map[string]asset {
	all := map[string]asset{}
	for extension, contentType := range map[string]string{
		".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml",
	} {
		var body []byte
		names, _ := fs.Glob(assetFiles, "assets/*"+extension) // Embedded files cannot fail to be read.
		for _, name := range names {
			part, _ := assetFiles.ReadFile(name)
			body = append(body, part...)
		}
		sum := sha256.Sum256(body)
		all[extension] = asset{fmt.Sprintf("%sstepform-%x%s", AssetPrefix, sum[:6], extension), contentType, body}
	}
	return all
})

// Assets serves the style sheet, the script and the icon, to anyone.
func Assets(w http.ResponseWriter, r *http.Request) {
	Secure(w.Header())
	found := assets()[path.Ext(r.URL.Path)]
	if found.url != r.URL.Path {
		http.NotFound(w, r)
		return
	}
	w.Header().Set("Content-Type", found.contentType)
	w.Header().Set("Cache-Control", "public, max-age=31536000, immutable")
	_, _ = w.Write(found.body)
}

// Pager links a page of a list to its neighbours. An empty link is not shown.
type Pager struct {
	Previous, Next string
	// Page counts from 1. Pages is zero when it is not known.
	Page, Pages int
}

// NewPager picks, of so many pages, the nearest to the one that the address asks for.
func NewPager(address *url.URL, pages int) Pager {
	asked, _ := strconv.Atoi(address.Query().Get("page"))
	p := Pager{Page: max(1, min(asked, pages)), Pages: max(1, pages)}
	if p.Page > 1 {
		p.Previous = LinkWith(address, "page", strconv.Itoa(p.Page-1))
	}
	if p.Page < p.Pages {
		p.Next = LinkWith(address, "page", strconv.Itoa(p.Page+1))
	}
	return p
}

// Paged returns the part of a list that the address asks for.
func Paged[T any](address *url.URL, list []T, size int) ([]T, Pager) {
	p := NewPager(address, (len(list)+size-1)/size)
	return list[(p.Page-1)*size : min(p.Page*size, len(list))], p
}

// LinkWith links to the same page with one parameter changed, or removed if value is empty.
func LinkWith(address *url.URL, name, value string) string {
	query := address.Query()
	query.Set(name, value)
	maps.DeleteFunc(query, func(_ string, values []string) bool { return values[0] == "" })
	return "?" + query.Encode()
}
