package view_test

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stepform/stepform/internal/view"
)

func render(template string, data any) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	files := fstest.MapFS{"own.html": {Data: []byte(template)}}
	view.NewPages(files, "*.html", nil).Write(w, "own.html", view.Frame{Title: "Test"}, data)
	return w
}

func TestMessageKeepsTextAsText(t *testing.T) {
	w := httptest.NewRecorder()
	view.Message{Title: "<b>Gone</b>", Text: "one\ntwo\u202e", Status: http.StatusGone, Link: view.Link{Text: "On", URL: "javascript:1"}}.Write(w)
	body := w.Body.String()
	if w.Code != http.StatusGone || !strings.Contains(body, "&lt;b&gt;Gone") || !strings.Contains(body, "one\ntwo\\u202e") || strings.Contains(body, "javascript:") {
		t.Errorf("got %d:\n%s", w.Code, body)
	}
	for header, want := range map[string]string{
		"Content-Security-Policy": "frame-ancestors 'none'", "Referrer-Policy": "same-origin", "Cache-Control": "no-store",
	} {
		if got := w.Header().Get(header); !strings.Contains(got, want) || strings.Contains(got, "unsafe") {
			t.Errorf("%s is %q", header, got)
		}
	}
}

func TestAssetsAreCachedUnderTheirHash(t *testing.T) {
	addresses := regexp.MustCompile(`/assets/[^"]+`).FindAllString(render("", nil).Body.String(), -1)
	if len(addresses) < 3 {
		t.Fatalf("the layout names only %v", addresses)
	}
	for _, address := range addresses {
		for path, want := range map[string]int{address: http.StatusOK, strings.Replace(address, "-", "-0", 1): http.StatusNotFound} {
			w := httptest.NewRecorder()
			view.Assets(w, httptest.NewRequest(http.MethodGet, path, nil))
			if cached := strings.Contains(w.Header().Get("Cache-Control"), "immutable"); w.Code != want || cached != (want == http.StatusOK) {
				t.Errorf("%s: status %d, cached %v", path, w.Code, cached)
			}
		}
	}
}

func TestAPageThatFailsShowsNoneOfItself(t *testing.T) {
	for _, w := range []*httptest.ResponseRecorder{render("private {{.Missing}}", 1), render("private {{.}}", strings.Repeat("x", view.MaxPageSize))} {
		if w.Code != http.StatusInternalServerError || strings.Contains(w.Body.String(), "private") {
			t.Errorf("got %d: %.100s", w.Code, w.Body)
		}
	}
}
