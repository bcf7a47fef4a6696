package signin

import (
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/samber/lo"
)

func (a answer) find(pattern string) string {
	a.t.Helper()
	found := regexp.MustCompile(pattern).FindStringSubmatch(a.text)
	if found == nil {
		a.t.Errorf("%s is not in %s", pattern, a.text)
		return ""
	}
	return found[1]
}

func (a answer) form() url.Values { return url.Values{"once": {a.find(`name="once" value="(\w+)"`)}} }

func TestTapsOnMakeATokenMakeOneAndShowIt(t *testing.T) {
	s := newSite(t, people)
	b := s.signedIn(bob)
	form, shown := b.get(TokensPath).form(), make([]string, 4)
	send := func(b browser, form url.Values) string { return b.post(TokensPath, form).find(`id="new-token">(\w+)<`) }
	var taps sync.WaitGroup
	for i := range shown {
		taps.Go(func() { shown[i] = send(b, form) })
	}
	if taps.Wait(); len(lo.Uniq(shown)) != 1 || strings.Count(s.trail(), "create-token") != 1 {
		t.Fatalf("the pages show %s, and the trail is:\n%s", shown, s.trail())
	}
	s.is(shown[0], bob+" []")
	if send(b, b.get(TokensPath).form()) == shown[0] || send(s.signedIn(bob), form) == shown[0] {
		t.Error("another page or session got the same token")
	}

	revoke := url.Values{"id": {hash(shown[0])[:idLength]}}
	b.post(TokensPath+"/revoke", revoke).has(http.StatusOK)
	b.post(TokensPath+"/revoke", revoke).has(http.StatusNotFound, "has been revoked", "New token")
	b.post(TokensPath, form).has(http.StatusConflict, "no longer works")
	s.is(shown[0], "401 revoked")
}

func TestTapsOnALinksPageSignInOnce(t *testing.T) {
	s := newSite(t, people)
	link, err := s.Operator().LinkFor(t.Context(), bob)
	check(t, err)
	b := s.browser()
	form, other := b.get(link.URL).form(), s.browser().get(link.URL).form()
	// The browser drops these answers, and their cookies with them.
	var taps sync.WaitGroup
	for range 4 {
		taps.Go(func() { s.browser().post(link.URL, form).has(http.StatusOK) })
	}
	taps.Wait()
	for range 2 {
		b.post(link.URL, form).has(http.StatusOK)
		b.is(bob + " []")
	}
	s.browser().post(link.URL, other).has(http.StatusForbidden, "used already")
	b.post("/auth/logout", nil)
	b.post(link.URL, form).has(http.StatusForbidden, "used already")
	if strings.Count(s.trail(), "sign-in") != 1 {
		t.Errorf("the trail is:\n%s", s.trail())
	}
}
