package github

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
	"strings"

	"github.com/samber/lo"

	rest "github.com/google/go-github/v88/github"

	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/git"
)

const queuePrefix = forge.BranchPrefix + "gh-readonly-queue/"

func (c *Client) Head(ctx context.Context) (forge.Branch, error) {
	return call(ctx, c, "reading the branch", func(s *session) (forge.Branch, error) {
		name := c.repository.Branch
		if name == "" {
			repository, _, err := s.Repositories.Get(ctx, s.owner, s.name)
			if err != nil {
				return forge.Branch{}, err
			}
			name = repository.GetDefaultBranch()
		}
		ref, _, err := s.Git.GetRef(ctx, s.owner, s.name, forge.BranchPrefix+name)
		if says(err, "repository is empty") {
			err = fmt.Errorf("%w: the repository has no commits", forge.ErrNotFound)
		}
		return forge.Branch{Name: name, Commit: ref.GetObject().GetSHA()}, err
	})
}

// ID implements forge.Identified. Each GitHub numbers its own repositories.
func (c *Client) ID(ctx context.Context) (string, error) {
	return call(ctx, c, "reading the repository", func(s *session) (string, error) {
		repository, _, err := s.Repositories.Get(ctx, s.owner, s.name)
		if err != nil {
			return "", err
		}
		host, _, _ := strings.Cut(git.RemoteKey(c.repository.URL), "/")
		return fmt.Sprintf("%s#%d", host, repository.GetID()), nil
	})
}

func (c *Client) Pull(ctx context.Context, number string) (forge.Pull, error) {
	return call(ctx, c, "reading pull request "+number, func(s *session) (forge.Pull, error) {
		n, err := parseNumber(number)
		if err != nil {
			return forge.Pull{}, err
		}
		pull, _, err := s.PullRequests.Get(ctx, s.owner, s.name, n)
		return pullOf(pull), err
	})
}

// OpenPulls lists the open pull requests into a branch, oldest first.
func (c *Client) OpenPulls(ctx context.Context, branch string) ([]forge.Pull, error) {
	return call(ctx, c, "listing pull requests", func(s *session) ([]forge.Pull, error) {
		// In this order one that is opened meanwhile shifts no page.
		options := &rest.PullRequestListOptions{State: "open", Base: branch, Sort: "created", Direction: "asc", ListOptions: fullPages()}
		return collect(s.PullRequests.ListIter(ctx, s.owner, s.name, options), pullOf)
	})
}

func pullOf(p *rest.PullRequest) forge.Pull {
	number := strconv.Itoa(p.GetNumber())
	pull := forge.Pull{
		Number: number, Title: p.GetTitle(), URL: p.GetHTMLURL(), Author: account(p.GetUser().GetLogin()),
		State: forge.Closed, Draft: p.GetDraft(), Fork: fromFork(p),
		Head: p.GetHead().GetSHA(), Ref: "refs/pull/" + number + "/head",
		Branch: p.GetBase().GetRef(), Base: p.GetBase().GetSHA(), Updated: p.GetUpdatedAt().Time,
	}
	if p.GetState() == "open" {
		pull.State = forge.Open
	} else if merged(p) {
		pull.State = forge.Merged
	}
	return pull
}

// merged goes by the time, because lists leave the flag out.
func merged(p *rest.PullRequest) bool { return !p.GetMergedAt().IsZero() }

func fromFork(p *rest.PullRequest) bool {
	head := p.GetHead().GetRepo()
	return head == nil || head.GetID() != p.GetBase().GetRepo().GetID()
}

func parseNumber(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n <= 0 {
		return 0, fmt.Errorf("%w: %q is not one of GitHub's numbers", forge.ErrNotFound, text)
	}
	return n, nil
}

// Groups lists what a branch's merge queue is testing. The REST API shows a
// queue only through its branches.
func (c *Client) Groups(ctx context.Context, branch string) ([]forge.Group, error) {
	return call(ctx, c, "reading the merge queue", func(s *session) ([]forge.Group, error) {
		refs, _, err := s.Git.ListMatchingRefs(ctx, s.owner, s.name, queuePrefix+branch+"/pr-")
		return lo.FilterMap(refs, func(ref *rest.Reference, _ int) (forge.Group, bool) {
			group, ok := groupOf(ref.GetRef(), ref.GetObject().GetSHA())
			return group, ok && group.Branch == branch
		}), err
	})
}

// groupOf reads a ref of the form refs/heads/gh-readonly-queue/BRANCH/pr-NUMBER-BASE.
func groupOf(ref, head string) (forge.Group, bool) {
	name, queued := strings.CutPrefix(ref, queuePrefix)
	at := strings.LastIndex(name, "/pr-")
	if !queued || at <= 0 {
		return forge.Group{}, false
	}
	number, base, _ := strings.Cut(name[at+len("/pr-"):], "-")
	_, err := parseNumber(number)
	return forge.Group{Number: number, Head: head, Base: base, Ref: ref, Branch: name[:at]}, err == nil && forge.IsCommit(base)
}

func (c *Client) Comments(ctx context.Context, number string) ([]forge.Comment, error) {
	return call(ctx, c, "listing the comments of pull request "+number, func(s *session) ([]forge.Comment, error) {
		n, err := parseNumber(number)
		if err != nil {
			return nil, err
		}
		self, err := s.self(ctx)
		if err != nil {
			return nil, err
		}
		comments := s.Issues.ListCommentsIter(ctx, s.owner, s.name, n, &rest.IssueListCommentsOptions{ListOptions: fullPages()})
		return collect(comments, func(comment *rest.IssueComment) forge.Comment {
			login := comment.GetUser().GetLogin()
			return forge.Comment{
				ID: strconv.FormatInt(comment.GetID(), 10), Author: account(login), Body: comment.GetBody(),
				Created: comment.GetCreatedAt().Time, Mine: login != "" && strings.EqualFold(login, self),
			}
		})
	})
}

// CanWrite reports whether an account may push, directly or through a team.
func (c *Client) CanWrite(ctx context.Context, who string) (bool, error) {
	login, ours := strings.CutPrefix(who, accountPrefix)
	if !ours || login == "" {
		return false, nil
	}
	return call(ctx, c, "reading the permission of "+who, func(s *session) (bool, error) { return s.canWrite(ctx, login) })
}

func (s *session) canWrite(ctx context.Context, login string) (bool, error) {
	level, _, err := s.Repositories.GetPermissionLevel(ctx, s.owner, s.name, url.PathEscape(login))
	if missing(err) {
		// It is nobody's login, unless the repository itself is out of sight.
		_, _, err = s.Repositories.Get(ctx, s.owner, s.name)
		return false, err
	}
	// Maintain and custom roles are reported as the level that they build on.
	return level.GetPermission() == "admin" || level.GetPermission() == "write", err
}
