package service

import (
	"net/http"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/console"
	"github.com/stepform/stepform/internal/signin"
)

// SignIn returns what makes and checks the deployment's credentials.
func (s *Service) SignIn() *signin.Authority {
	s.signInOnce.Do(func() {
		s.signIn = &signin.Authority{DB: s.DB, Access: s.Access, Secrets: s.Secrets, URL: s.URL, VerifyIAM: s.VerifyIAM}
	})
	return s.signIn
}

func (s *Service) webPart() part {
	auth := s.SignIn()
	server := &api.Server{DB: s.DB, Access: s.Access, Control: s.Control, Authenticate: auth.Authenticate, Keyring: auth.Keyring, Checks: s.checks}
	routes := auth.Routes()
	routes["/api/"], routes["/healthz"] = server, server
	routes["/"] = &console.Console{DB: s.DB, Access: s.Access, Control: s.Control, Authenticate: auth.Authenticate, SignIn: auth.Invite(), URL: s.URL}
	return part{routes: routes}
}

// signedIn returns who is signed in, if anyone, and whether an emailed link needs its owner to be.
func (s *Service) signedIn(r *http.Request) (email string, required bool) {
	if caller, err := s.SignIn().Caller(r); err == nil {
		email = caller.Name
	}
	return email, s.Access.Config.Provider != nil
}
