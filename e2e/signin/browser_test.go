//go:build deployed

package signin

import (
	"regexp"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	chromium "github.com/stepform/stepform/internal/testkit/browser"
)

// Only a real browser enforces the content security policy on the way back to the command line.
func TestLoginInABrowser(t *testing.T) {
	s, server, link := serve(t, deployment)
	b := chromium.New(t)
	b.Size(390, 844)
	b.Open(server.URL)
	b.Open(link)
	b.Follow("button.primary")

	laptop := s.With("STEPFORM_DATA=", "STEPFORM_SERVER="+server.URL)
	login := laptop.Start(t, "login")
	b.Open(addressToOpen(t, login))
	b.Click("button.primary")
	b.Await("close this tab")
	h.Contains(t, login.Wait(t).Want(t, h.Done).Stdout, "as "+ana)

	b.Open(server.URL + "/auth/tokens")
	b.Type("[name=label]", "ci")
	b.Follow("button.primary")
	ci := laptop.With("STEPFORM_TOKEN=" + regexp.MustCompile(`sf_\w+`).FindString(b.Text()))
	ci.Runs(t)
	b.Follow("button.danger")
	ci.Refused(t, "revoked", "runs")
	laptop.Runs(t)
}
