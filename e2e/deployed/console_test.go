//go:build deployed

package deployed

import (
	"html"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
)

// page is where a visit has ended.
type page struct {
	t       *testing.T
	address *url.URL
	markup  string
}

// find returns what the pattern's group matches.
func (p page) find(pattern string) string {
	p.t.Helper()
	found := regexp.MustCompile(pattern).FindStringSubmatch(p.markup)
	if found == nil {
		p.t.Fatalf("%s lacks %s:\n%s", p.address, pattern, p.markup)
	}
	return html.UnescapeString(found[1])
}

// field is the form that the first button or field of that name would send.
func (p page) field(name string) url.Values {
	p.t.Helper()
	return url.Values{name: {p.find(`name="` + name + `" value="([^"]*)"`)}}
}

// refresh asks for an open page again, as its script does.
func (v visitor) refresh(open page) page {
	v.t.Helper()
	request, err := http.NewRequest(http.MethodGet, open.address.String(), nil)
	check(v.t, err)
	request.Header.Set("Stepform-Refresh", "1")
	request.Header.Set("Stepform-Shown", open.find(`data-shown="([^"]*)"`))
	response, err := v.client.Do(request)
	check(v.t, err)
	defer response.Body.Close()
	markup, err := io.ReadAll(response.Body)
	check(v.t, err)
	return page{v.t, open.address, string(markup)}
}

// deciding takes a stack through the console's forms, and sends each of them twice.
func (s *site) deciding(t *testing.T) {
	signIn := func(v visitor) page {
		return v.visit(command[api.ConsoleLink](t, s, 0, "console").URL, url.Values{}, http.StatusOK, ana)
	}
	v, runs := s.visitor(t), s.public()+"/runs"
	signIn(v)
	start := func(address string, form url.Values, text string) api.Run {
		id := v.visit(address, form, http.StatusOK, text).find(`<code>(\d{8}-\d{6}-\w{7})</code>`)
		v.visit(address, form, http.StatusOK, "<code>"+id+"</code>")
		r := s.await(t, id, func(status run.Status) bool { return status != run.Running })
		s.awaitApproval(t, r)
		return r
	}

	form := v.visit(runs+"/new", nil, http.StatusOK, "Start a run").field("once")
	form.Set("repository", s.repository)
	form.Set("stacks", "decided")
	first := start(runs, form, "started by "+ana).ID
	open := v.visit(s.public()+"/", nil, http.StatusOK, "terraform_data.this")
	reject := v.visit(runs+"/"+first, nil, http.StatusOK, "Reject").field("reject")
	reject.Set("comment", "not today")
	for range 2 {
		v.visit(runs+"/"+first+"/decide", reject, http.StatusOK, "rejected by "+ana+`: <q class="said prose">not today`)
	}
	v.refresh(open).find(`(decided: rejected by ` + ana + `)`)
	s.await(t, first, run.Status.Ended)

	retry := start(runs+"/"+first+"/retry", v.visit(runs+"/"+first, nil, http.StatusOK, "Retry").field("once"), "run "+first).ID
	v.visit(runs+"/"+first+"/decide", url.Values{"approve": reject["reject"]}, http.StatusConflict, "Nothing was decided")
	approve := v.visit(runs+"/"+retry+"/plan?stack=decided", nil, http.StatusOK, "decided in the console").field("approve")
	approve.Set("comment", "fine & safe")

	// A browser whose session has ended keeps the comment through signing in.
	v = s.visitor(t)
	v.visit(runs+"/"+retry+"/decide", approve, http.StatusUnauthorized, "Nothing was decided")
	if back := signIn(v); !strings.HasSuffix(back.address.Path, retry) || back.find(`aria-label="Comment">([^<]*)<`) != "fine & safe" {
		t.Errorf("signing in led to %s:\n%s", back.address, back.markup)
	}
	for range 2 {
		v.visit(runs+"/"+retry+"/decide", approve, http.StatusOK, "decided: approved by "+ana)
	}
	s.expect(t, s.await(t, retry, run.Status.Ended), run.Applied)
	v.visit(runs+"/"+retry+"/log?stack=decided", nil, http.StatusOK, "terraform_data.this")
}
