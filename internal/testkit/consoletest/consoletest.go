// Package consoletest serves the console of a pipelinetest deployment, with a
// person for each role. A cookie stands in for signing in.
package consoletest

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/console"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
	"github.com/stepform/stepform/internal/view"
)

// Cookie holds the email of whoever is signed in.
const Cookie = "person"

// The people of Base. Elsewhere is an admin of sandbox/** alone, and Stranger has no role.
const (
	Admin     = pipelinetest.Admin
	Approver  = pipelinetest.Ann
	Second    = pipelinetest.Bob
	Planner   = "pat@example.com"
	Viewer    = "val@example.com"
	Elsewhere = "eli@example.com"
	Stranger  = pipelinetest.Cy
)

// Base is a deployment.yaml that lacks only its rules.
const Base = `version: 1
url: https://stepform.example.com
repositories:
  - {name: infra, provider: git, url: /srv/git/infra, branch: main}
people:
  - {email: admin@example.com}
  - {email: ann@example.com, teams: [sre], github: ann}
  - {email: bob@example.com, teams: [sre]}
  - {email: pat@example.com, teams: [developers], github: pat}
  - {email: val@example.com, teams: [auditors]}
  - {email: eli@example.com, teams: [sandbox]}
  - {email: cy@example.com}
admins: [admin@example.com]
access:
  - {match: "**", teams: {sre: approver, developers: planner, auditors: viewer}}
  - {match: "sandbox/**", teams: {sandbox: admin}}
`

// Deployment lets any one approver decide.
const Deployment = Base + "rules:\n  - match: '**'\n"

// Site is a deployment and its console.
type Site struct {
	*pipelinetest.Rig
	Console *console.Console
	// URL is where the console listens, on loopback.
	URL string

	faults faults
}

// New starts a deployment from the text of its deployment.yaml.
func New(t testing.TB, yaml string) *Site {
	t.Helper()
	s := &Site{Rig: pipelinetest.New(t, yaml)}
	s.Console = &console.Console{DB: s.DB, Access: s.Access, Control: s.Control, Authenticate: s.authenticate, SignIn: http.HandlerFunc(signIn)}
	s.Console.URL = func(context.Context) (string, error) { return s.Access.Config.URL, nil }
	server := httptest.NewServer(http.HandlerFunc(s.serve))
	t.Cleanup(server.Close)
	s.URL = server.URL
	return s
}

func (s *Site) authenticate(r *http.Request) (access.Actor, error) {
	if cookie, err := r.Cookie(Cookie); err == nil {
		if actor, known := access.ActorFor(s.Access.Config, cookie.Value); known {
			return actor, nil
		}
	}
	return access.Actor{}, errors.New("nobody is signed in")
}

func signIn(w http.ResponseWriter, _ *http.Request) {
	view.Message{Title: "Sign in", Status: http.StatusUnauthorized}.Write(w)
}
