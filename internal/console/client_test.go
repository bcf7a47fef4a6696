package console_test

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"golang.org/x/net/html"

	"github.com/stepform/stepform/internal/testkit/consoletest"
	"github.com/stepform/stepform/internal/view"
)

// client is someone at the console, without a browser.
type client struct {
	testing.TB
	site   *consoletest.Site
	person string
}

// answer is a response, and a page to go on from.
type answer struct {
	client
	*httptest.ResponseRecorder
	address *url.URL
	root    *html.Node
}

func as(t testing.TB, site *consoletest.Site, person string) client { return client{t, site, person} }

func (c client) send(method, address string, form url.Values, headers ...string) answer {
	c.Helper()
	address, _, _ = strings.Cut(address, "#")
	r := httptest.NewRequest(method, address, strings.NewReader(form.Encode()))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	r.AddCookie(&http.Cookie{Name: consoletest.Cookie, Value: c.person})
	w := httptest.NewRecorder()
	c.site.Console.ServeHTTP(w, r)
	if w.Code >= 500 || w.Body.Len() > view.MaxPageSize {
		c.Fatalf("%s %s: status %d, %d bytes\n%s", method, address, w.Code, w.Body.Len(), c.site.Describe())
	}
	root, err := html.Parse(strings.NewReader(w.Body.String()))
	if err != nil {
		c.Fatal(err)
	}
	return answer{c, w, r.URL, root}
}

func (c client) get(address string) answer {
	c.Helper()
	return c.send(http.MethodGet, address, nil).is(http.StatusOK)
}

func (a answer) is(status int) answer {
	a.Helper()
	if a.Code != status {
		a.Fatalf("%s: status %d, want %d: %.500s", a.address, a.Code, status, text(a.root))
	}
	return a
}

// onward follows an action's redirect.
func (a answer) onward() answer {
	a.Helper()
	return a.get(a.is(http.StatusSeeOther).Header().Get("Location"))
}

func text(n *html.Node) string {
	var all strings.Builder
	for d := range n.Descendants() {
		if d.Type == html.TextNode {
			all.WriteString(d.Data)
		}
	}
	return strings.Join(strings.Fields(all.String()), " ")
}

func attribute(n *html.Node, name string) (string, bool) {
	for _, a := range n.Attr {
		if a.Key == name {
			return a.Val, true
		}
	}
	return "", false
}

func value(n *html.Node, name string) string {
	v, _ := attribute(n, name)
	return v
}

// shows requires the parts in the page's text, in that order.
func (a answer) shows(parts ...string) answer {
	a.Helper()
	rest := text(a.root)
	for _, part := range parts {
		var found bool
		if _, rest, found = strings.Cut(rest, part); !found {
			a.Fatalf("%s does not show %q in its place: %.3000s", a.address, part, text(a.root))
		}
	}
	return a
}

// lacks requires that the parts are nowhere in the response.
func (a answer) lacks(parts ...string) answer {
	a.Helper()
	for _, part := range parts {
		if strings.Contains(a.Body.String(), part) {
			a.Errorf("%s has %q for %s", a.address, part, a.person)
		}
	}
	return a
}

func (a answer) find(tag, name string) *html.Node {
	for n := range a.root.Descendants() {
		if n.Type == html.ElementNode && n.Data == tag && (text(n) == name || value(n, "aria-label") == name) {
			return n
		}
	}
	return nil
}

func (a answer) need(tag, name string) *html.Node {
	a.Helper()
	n := a.find(tag, name)
	if n == nil {
		a.Fatalf("%s has no <%s> %q: %.3000s", a.address, tag, name, text(a.root))
	}
	return n
}

func (a answer) follow(link string) answer {
	a.Helper()
	address, err := a.address.Parse(value(a.need("a", link), "href"))
	if err != nil {
		a.Fatal(err)
	}
	return a.get(address.String())
}

// press submits a button's form as a browser would. Fields come as names and values.
func (a answer) press(label string, fields ...string) answer {
	a.Helper()
	button := a.need("button", label)
	form, values := button, url.Values{}
	for form.Data != "form" {
		form = form.Parent
	}
	for n := range form.Descendants() {
		_, checked := attribute(n, "checked")
		name, kind := value(n, "name"), value(n, "type")
		if n.Data == "textarea" {
			values.Set(name, text(n))
		} else if name != "" && (n == button || n.Data == "input" && (checked || kind != "radio" && kind != "checkbox")) {
			values.Set(name, value(n, "value"))
		}
	}
	for i := 0; i < len(fields); i += 2 {
		values.Set(fields[i], fields[i+1])
	}
	return a.send(http.MethodPost, value(form, "action"), values)
}
