//go:build deployed

package deployed

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/codecommittest"
	"github.com/stepform/stepform/internal/testkit/githubtest"
)

const (
	onGitHub     = "acme/platform"
	onCodeCommit = "network"
)

var (
	before = map[string]string{"app/main.tf": `resource "terraform_data" "first" {}`, "other/main.tf": `resource "terraform_data" "first" {}`}
	change = map[string]string{"app/added.tf": `resource "terraform_data" "added" {}`}
)

// forges are the fakes, with one repository each.
type forges struct {
	hub        *githubtest.Server
	platform   *githubtest.Repo
	codeCommit *codecommittest.Server
	network    *codecommittest.Repo
}

func (r *rig) addForges(t *testing.T) {
	r.hub, r.codeCommit = githubtest.New(t), codecommittest.New(t)
	r.platform, r.network = r.hub.NewRepo(onGitHub, before), r.codeCommit.NewRepo(onCodeCommit, before)
	r.codeCommit.Identify(func(key string) (codecommittest.Identity, bool) {
		r.mu.Lock()
		defer r.mu.Unlock()
		who, known := r.keys[key]
		return codecommittest.Identity{ARN: who.arn(), Secret: r.secrets[key]}, known
	})
}

// connected is what deployment.yaml says of the forges: repositories, rules, and the rest.
func (f *forges) connected() (repositories, rest string) {
	return fmt.Sprintf(`, {name: %s, provider: github, api_url: %q, app: secretsmanager:team/app}, {name: %s, provider: codecommit, url: %q}`,
			onGitHub, f.hub.APIURL, onCodeCommit, f.network.URL),
		fmt.Sprintf("  - {repository: %s, match: '**'}\n  - {repository: %s, match: '**'}\nemail: {from: Stepform <%s>}\n", onGitHub, onCodeCommit, sender)
}

// deployOf waits for a repository's deploy of a commit to have a status.
func (s *site) deployOf(t *testing.T, repository, commit string, status run.Status) (found api.Run) {
	t.Helper()
	eventually(t, fmt.Sprint("a deploy of ", repository, " to be ", status), func() bool {
		page, err := s.Runs(t.Context(), api.RunFilter{Repository: repository})
		check(t, err)
		if i := slices.IndexFunc(page.Runs, func(r api.Run) bool { return r.Kind == run.Deploy }); i >= 0 {
			found = page.Runs[i]
		}
		if found.Status == run.RunFailed {
			t.Fatalf("got %+v", found)
		}
		return found.Commit == commit && found.Status == status
	})
	return found
}

// says waits until a pull request's only comment has all of the parts.
func says(t *testing.T, comments func() []string, parts ...string) {
	t.Helper()
	var last []string
	defer func() {
		if t.Failed() {
			t.Logf("the comments are %q", last)
		}
	}()
	eventually(t, fmt.Sprintf("a comment with %q", parts), func() bool {
		if last = comments(); len(last) > 1 || len(last) == 1 && strings.Contains(last[0], "failed") {
			t.FailNow()
		}
		return len(last) == 1 && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(last[0], part) })
	})
}

// gitHub goes from a webhook to a comment, and from the merge to an apply that the emailed link approves.
func (s *site) gitHub(t *testing.T) {
	webhook, earlier := s.local(s.template.Outputs["WebhookURL"]), len(s.hub.Deliveries())
	s.hub.SendTo(webhook)
	s.deployOf(t, onGitHub, s.platform.Head(githubtest.Main), run.Succeeded)
	pull := s.platform.Open(githubtest.Proposal{Files: change})
	comments := func() (bodies []string) {
		for _, c := range pull.Comments(githubtest.Bot) {
			bodies = append(bodies, c.Body)
		}
		return bodies
	}
	says(t, comments, "2 to add", "terraform_data.added", s.public()+"/runs/")
	eventually(t, "the check", func() bool { return pull.Check().State == "success" })

	merged := pull.Merge("bob", githubtest.Squash)
	says(t, comments, "waiting for approval")
	s.approveByLink(t, onGitHub)
	says(t, comments, "1 stack applied", ana)
	r := s.deployOf(t, onGitHub, merged, run.Succeeded)
	if s.expect(t, r, run.Applied); len(r.Changes) != 1 || !slices.Contains(r.Changes[0].Authors, "github:alice") {
		t.Errorf("the deploy does not know its author: %+v", r.Changes)
	}
	for _, delivery := range s.hub.Deliveries()[earlier:] {
		if delivery.Status/100 != 2 {
			t.Errorf("%s was answered with %d", delivery.Event, delivery.Status)
		}
	}
	response, err := http.DefaultClient.Do(s.hub.Deliveries()[0].Request(webhook, "another secret"))
	check(t, err)
	if response.Body.Close(); response.StatusCode != http.StatusUnauthorized {
		t.Errorf("a wrong signature got %s", response.Status)
	}
}

// codeCommitFlow goes from EventBridge's events to a comment and an approval, and from the merge to an apply.
func (s *site) codeCommitFlow(t *testing.T) {
	self := codecommittest.SessionOf(s.template.Outputs["CodeCommitRole"], "stepform")
	s.network.Require(codecommittest.Rule{Needed: 1, Pool: []string{self}})
	s.codeCommit.SendTo(func(event []byte) { check(t, s.announce(t.Context(), event)) })
	s.deployOf(t, onCodeCommit, s.network.Head(codecommittest.Main), run.Succeeded)
	pull := s.network.Open(codecommittest.Proposal{Files: change})
	comments := func() (bodies []string) {
		for _, c := range pull.Comments(self) {
			bodies = append(bodies, c.Body)
		}
		return bodies
	}
	says(t, comments, "2 to add", "terraform_data.added")
	eventually(t, "the revision's approval", pull.Mergeable)

	merged := pull.Merge("bob", codecommittest.ThreeWay)
	says(t, comments, "waiting for approval")
	r := s.deployOf(t, onCodeCommit, merged, run.Waiting)
	// steps must know the approval that events gave for Stepform's own.
	if len(r.Changes) != 1 || !slices.Contains(r.Changes[0].Authors, s.codeCommit.ARN("alice")) || r.Changes[0].Approved {
		t.Errorf("the deploy brings %+v", r.Changes)
	}
	_, err := s.Approve(t.Context(), r.ID, api.Decide{})
	check(t, err)
	says(t, comments, "1 stack applied", ana)
	s.expect(t, s.deployOf(t, onCodeCommit, merged, run.Succeeded), run.Applied)

	// Git goes to the fake directly, and is judged like any other call.
	for _, pulled := range s.codeCommit.Calls("GitPull") {
		s.note(call{principal: principal{role: strings.Split(pulled.Caller, "/")[1]}, service: "codecommit", action: pulled.Action})
	}
}
