package signin

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/awsutil"
)

// trail has a line for each event, newest first.
func (s *testSite) trail() (lines string) {
	events, err := audit.List(s.t.Context(), s.Rig.DB.Records, access.Itself, "", 0)
	check(s.t, err)
	for _, e := range events {
		lines += fmt.Sprintln(e.Actor, e.Action, e.Detail)
	}
	return lines
}

func wantIn(t *testing.T, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(fmt.Sprint(got), part) {
			t.Errorf("%q is not in %v", part, got)
		}
	}
}

func TestASuspensionHoldsForEveryCredential(t *testing.T) {
	s, ctx := withProvider(t, ""), t.Context()
	token, session, iam := s.token(ann).Secret, s.signedIn(ann), awsutil.TokenPrefix+annsRole
	link, err := s.Operator().LinkFor(ctx, ann)
	check(t, err)
	people := api.People{Client: s.client(s.token(boss).Secret)}
	for range 2 {
		_, err = people.Suspend(ctx, api.Suspend{Name: "ANN@example.com", Reason: "a lost laptop"})
		check(t, err)
	}
	s.is(token, "401 suspended")
	s.is(iam, "401 suspended")
	session.is("401 suspended")
	s.browser().post(link.URL, nil).has(http.StatusForbidden, "suspended")
	_, answer := s.login(verified(ann, nil))
	answer.is("403 suspended")
	_, err = s.Operator().NewTokenFor(ctx, ann, api.NewToken{})
	wantIn(t, err, "suspended")
	if all, err := s.Operator().Tokens(ctx, true); err != nil || len(all.Tokens) != 1 {
		t.Errorf("the tokens that work are %+v, %v", all, err)
	}

	_, err = people.Reinstate(ctx, api.Suspend{Name: annsRole})
	check(t, err)
	s.is(token, "401 revoked")
	session.is("401 revoked")
	s.is(iam, ann+" [sre]")
	_, answer = s.login(verified(ann, nil))
	answer.is(ann + " [sre]")
	if wantIn(t, s.trail(), boss+" suspend "+ann+": a lost laptop", boss+" reinstate "+ann); strings.Count(s.trail(), " suspend ") != 1 {
		t.Errorf("a repeat was audited:\n%s", s.trail())
	}
}

func TestASuspensionThatCannotBeMeantIsRefused(t *testing.T) {
	s := newSite(t, people)
	people := api.People{Client: s.client(s.token(boss).Secret)}
	for name, why := range map[string]string{"anne@example.com": "not among the people", "": "not among the people", boss: "could not reinstate yourself"} {
		_, err := people.Suspend(t.Context(), api.Suspend{Name: name})
		wantIn(t, err, why)
	}
	_, err := people.Reinstate(t.Context(), api.Suspend{Name: bob})
	wantIn(t, err, "is not suspended")
}

func TestATokenMadeDuringASignOutDoesNotEscapeIt(t *testing.T) {
	s := newSite(t, people)
	caller, err := s.caller(t.Context(), s.identify(bob, proof{}), "console")
	check(t, err)
	_, err = s.Operator().SignOut(t.Context(), api.SignOut{Name: bob})
	check(t, err)
	late, err := caller.NewToken(t.Context(), api.NewToken{})
	check(t, err)
	s.is(late.Secret, "401 revoked")
}

func TestSignOutsAreAudited(t *testing.T) {
	s := newSite(t, people)
	b, token := s.signedIn(bob), s.token(ann)
	b.post("/auth/logout", nil)
	b.post("/auth/logout", nil)
	_, err := s.client(token.Secret).RevokeToken(t.Context(), api.RevokeToken{})
	check(t, err)
	if wantIn(t, s.trail(), bob+" sign-out", ann+" sign-out"); strings.Count(s.trail(), "sign-out") != 2 {
		t.Errorf("the trail is:\n%s", s.trail())
	}
}

func TestRevokingATokenFirstNamesThoseThatEndWithIt(t *testing.T) {
	s := newSite(t, people)
	parent := s.token(bob)
	child, err := s.client(parent.Secret).NewToken(t.Context(), api.NewToken{Label: "nightly"})
	check(t, err)
	grandchild, err := s.client(child.Secret).NewToken(t.Context(), api.NewToken{})
	check(t, err)
	b := s.signedIn(bob)
	b.post(TokensPath+"/revoke", url.Values{"id": {parent.ID}}).has(http.StatusOK, "2 more tokens", "nightly", grandchild.ID)
	s.is(grandchild.Secret, bob+" []")
	b.post(TokensPath+"/revoke", url.Values{"id": {parent.ID}, "dependants": {"2"}}).has(http.StatusOK, "You have no tokens")
	s.is(grandchild.Secret, "401 revoked")
	wantIn(t, s.trail(), "and with it "+child.ID)
}
