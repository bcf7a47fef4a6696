//go:build deployed

package notices

import (
	"encoding/json"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/testkit"
)

// mailpit is a real SMTP server on loopback, with a web page for each message.
type mailpit struct{ smtp, web string }

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

func startMailpit(t *testing.T) mailpit {
	m := mailpit{smtp: freeAddress(t), web: freeAddress(t)}
	cmd := exec.CommandContext(t.Context(), testkit.Program(t, "mailpit"), "--disable-version-check", "--smtp-disable-rdns", "--quiet",
		"--smtp", m.smtp, "--listen", m.web, "--database", filepath.Join(t.TempDir(), "mail.db"),
		"--smtp-auth-accept-any", "--smtp-auth-allow-insecure")
	cmd.Env, cmd.Stderr = []string{}, t.Output()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	harness.Eventually(t, "Mailpit answers", func() bool { return m.read(t, "/api/v1/messages", new(inbox)) })
	return m
}

func (m mailpit) read(t *testing.T, path string, into any) bool {
	r, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+m.web+path, nil)
	if err != nil {
		t.Fatal(err)
	}
	answer, err := http.DefaultClient.Do(r)
	if err != nil {
		return false
	}
	defer answer.Body.Close()
	return answer.StatusCode == http.StatusOK && json.NewDecoder(answer.Body).Decode(into) == nil
}

type inbox struct{ Messages []struct{ ID string } }

type message struct {
	Subject, Text, HTML string
	// Page is where Mailpit shows the HTML.
	Page string
}

// await waits for someone's nth mail, which must be their newest.
func (m mailpit) await(t *testing.T, to string, n int) (got message) {
	t.Helper()
	var found inbox
	harness.Eventually(t, "mail for "+to, func() bool {
		return m.read(t, "/api/v1/search?query="+url.QueryEscape("to:"+to), &found) && len(found.Messages) >= n
	})
	if len(found.Messages) != n || !m.read(t, "/api/v1/message/"+found.Messages[0].ID, &got) {
		t.Fatalf("%s has %d mails, want %d", to, len(found.Messages), n)
	}
	got.Page = "http://" + m.web + "/view/" + found.Messages[0].ID + ".html"
	return got
}
