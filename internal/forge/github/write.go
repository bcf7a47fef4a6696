package github

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strconv"

	"github.com/samber/lo"

	rest "github.com/google/go-github/v88/github"

	"github.com/stepform/stepform/internal/forge"
)

func (c *Client) Style() forge.Style { return forge.Style{Limit: 65536, HTML: true} }

func (c *Client) Post(ctx context.Context, pull forge.Pull, id, body string) (string, error) {
	return call(ctx, c, "commenting on pull request "+pull.Number, func(s *session) (string, error) {
		n, err := parseNumber(cmp.Or(id, pull.Number))
		if err != nil {
			return "", err
		}
		comment := &rest.IssueComment{Body: &body}
		if id == "" {
			comment, _, err = s.Issues.CreateComment(ctx, s.owner, s.name, n, comment)
		} else {
			comment, _, err = s.Issues.EditComment(ctx, s.owner, s.name, int64(n), comment)
		}
		return strconv.FormatInt(comment.GetID(), 10), err
	})
}

// Label adds and removes labels. GitHub creates one that the repository lacks.
func (c *Client) Label(ctx context.Context, number string, add, remove []string) error {
	return do(ctx, c, "labelling pull request "+number, func(s *session) error {
		n, err := parseNumber(number)
		if err != nil {
			return err
		}
		for _, label := range remove {
			if _, err := s.Issues.RemoveLabelForIssue(ctx, s.owner, s.name, n, url.PathEscape(label)); err != nil && !says(err, "label does not exist") {
				return err
			}
		}
		if len(add) == 0 {
			return nil
		}
		// go-github sends a bare list, which GitHub's description does not allow.
		request, err := s.NewRequest(ctx, http.MethodPost, fmt.Sprintf("repos/%s/%s/issues/%d/labels", s.owner, s.name, n), struct {
			Labels []string `json:"labels"`
		}{add})
		if err == nil {
			_, err = s.Do(request, nil)
		}
		return err
	})
}

// Check sets a check run or, since only Apps may write those, a commit status of the same name.
func (c *Client) Check(ctx context.Context, check forge.Check) error {
	return do(ctx, c, "setting the check of "+check.Commit, func(s *session) error {
		if !forge.IsCommit(check.Commit) {
			return fmt.Errorf("%w: it is not a full commit id", forge.ErrNotFound)
		}
		said := lo.ValueOr(words, check.Verdict, words[forge.Failed])
		if s.appID != 0 {
			return s.setCheckRun(ctx, check, said.conclusion)
		}
		_, _, err := s.Repositories.CreateStatus(ctx, s.owner, s.name, check.Commit, rest.RepoStatus{
			Context: &check.Name, State: &said.state, Description: lo.EmptyableToPtr(check.Title), TargetURL: lo.EmptyableToPtr(check.URL),
		})
		return err
	})
}

// words never has neutral or skipped, which branch protection counts as passing.
var words = map[forge.Verdict]struct{ conclusion, state string }{
	forge.Pending:  {"", "pending"},
	forge.Passed:   {"success", "success"},
	forge.Failed:   {"failure", "failure"},
	forge.Held:     {"action_required", "failure"},
	forge.Canceled: {"cancelled", "error"},
}

func (s *session) setCheckRun(ctx context.Context, check forge.Check, conclusion string) error {
	options := &rest.ListCheckRunsOptions{CheckName: &check.Name, AppID: &s.appID, Filter: new("all"), ListOptions: fullPages()}
	var last *rest.CheckRun
	for run, err := range s.Checks.ListCheckRunsForRefIter(ctx, s.owner, s.name, check.Commit, options) {
		if err != nil {
			return err
		}
		if run.GetID() > last.GetID() {
			last = run
		}
	}
	// The re-run button's event lists no pull request for a fork, but has the external id.
	run := rest.UpdateCheckRunOptions{
		Name: check.Name, ExternalID: lo.EmptyableToPtr(check.Number), DetailsURL: lo.EmptyableToPtr(check.URL),
		Status: new("completed"), Conclusion: lo.EmptyableToPtr(conclusion),
	}
	if conclusion == "" {
		run.Status = new("in_progress")
	}
	if check.Title != "" {
		run.Output = &rest.CheckRunOutput{Title: &check.Title, Summary: new(summary(check))}
	}
	// A completed run keeps its conclusion, so starting again takes a new one.
	if last != nil && (conclusion != "" || last.GetStatus() != "completed") {
		_, _, err := s.Checks.UpdateCheckRun(ctx, s.owner, s.name, last.GetID(), run)
		return err
	}
	_, _, err := s.Checks.CreateCheckRun(ctx, s.owner, s.name, rest.CreateCheckRunOptions{
		Name: run.Name, HeadSHA: check.Commit, ExternalID: run.ExternalID, DetailsURL: run.DetailsURL,
		Status: run.Status, Conclusion: run.Conclusion, Output: run.Output,
	})
	return err
}

// summary is Markdown, so it does not repeat the title, which is plain text.
func summary(check forge.Check) string {
	if check.URL == "" {
		return "Reported by Stepform."
	}
	return "[Open the run](<" + check.URL + ">) for its plans and logs."
}
