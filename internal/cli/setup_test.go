package cli_test

import (
	"bytes"
	"html"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/testkit/githubtest"
)

// confirmApp does what a browser would with the printed link.
func confirmApp(t *testing.T, p *process) {
	t.Helper()
	link := regexp.MustCompile(`(http://\S+\?state=\w+)\n`)
	if !eventually(func() bool { return link.MatchString(p.written()) || strings.Contains(p.written(), "stepform:") }) || !link.MatchString(p.written()) {
		t.Fatalf("no link came:\n%s", p.written())
	}
	response, err := http.Get(link.FindStringSubmatch(p.written())[1])
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	page, _ := io.ReadAll(response.Body)
	form := regexp.MustCompile(`(?s)action="(.*?)".*value="(.*?)"`).FindStringSubmatch(string(page))
	if response, err = http.PostForm(form[1], url.Values{"manifest": {html.UnescapeString(form[2])}}); err != nil {
		t.Fatal(err)
	}
	response.Body.Close()
}

func TestSetupGitHub(t *testing.T) {
	u, hub := newUser(t, nil), githubtest.New(t)
	args := []string{"setup", "github", "--api-url", hub.APIURL, "--org", "acme", "--no-browser"}

	p := u.start(u.command(args...))
	confirmApp(t, p)
	p.exits(0).has("/installations/new", "name: acme/REPOSITORY", "stepform/github-app.json", "The webhook is off").lacks("PRIVATE KEY").lacks(githubtest.WebhookSecret)
	u.run(1, args...).has("no App was created", "--overwrite")
	u.run(1, append(args, "--secret", "env:APP")...).has("can be written", "--help")

	args = append(args, "--json", "--secret", "file:./my app #1.json", "--url", "https://stepform.example.com")
	u.start(u.command(args...)).sees("Open this page").signal(os.Interrupt).exits(1).has("stopped before")
	var stdout bytes.Buffer
	cmd := u.command(args...)
	cmd.Stdout = &stdout
	p = u.start(cmd)
	confirmApp(t, p)
	p.exits(0)
	d := document[struct {
		AppID      int    `json:"app_id"`
		WebhookURL string `json:"webhook_url"`
		Deployment string
	}](output{t: t, stdout: stdout.String()}.lacks("PRIVATE KEY"))
	config, err := deployment.Parse(filepath.Join(t.TempDir(), "deployment.yaml"), []byte("version: 1\n"+d.Deployment))
	if err != nil {
		t.Fatal(err)
	}
	_, path, _ := config.Repositories[0].App.Parts()
	if _, err := os.Stat(path); err != nil || config.Repositories[0].APIURL != hub.APIURL || d.AppID != githubtest.AppID || d.WebhookURL != hub.Manifest().Hook.URL {
		t.Errorf("got %+v, %v", d, err)
	}
}
