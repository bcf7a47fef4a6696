//go:build deployed

package appsetup_test

import (
	"testing"

	"github.com/stepform/stepform/internal/testkit/browser"
)

func TestABrowserGoesToGitHubAndBack(t *testing.T) {
	s, b := newSetup(t), browser.New(t)
	s.Org = "acme"
	_, err := s.run(func(address string) {
		b.Open(address)
		b.Await("Stepform acme")
		b.Follow("button.primary")
		b.Await("Install the App")
	})
	if err != nil {
		t.Fatal(err)
	}
	s.works(s.Secret)
}
