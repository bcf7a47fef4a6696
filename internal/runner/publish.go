package runner

import (
	"context"
	"errors"
	"path/filepath"
	"strings"

	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/job"
)

// publishTags is a checkout that hands the broker the modules of some tags. It
// runs nothing from the repository. A module's own fault is reported, and fails nothing.
func (c checkoutJob) publishTags(ctx context.Context, dir string, _ *job.Result) error {
	source := c.Source
	c.secrets.Add(source.Token)
	repo, err := git.Connect(ctx, filepath.Join(dir, "git"), git.Remote{URL: source.URL, Username: source.Username, Token: source.Token})
	if err != nil {
		return err
	}
	for i, tag := range source.Tags {
		// Not every server gives out a bare commit, and the tag may have moved since it was seen.
		commit, err := repo.FetchRev(ctx, "refs/tags/"+tag.Name)
		if errors.Is(err, git.ErrUnknownRevision) || err == nil && commit != tag.Commit {
			_, err = repo.FetchRev(ctx, tag.Commit)
		}
		if errors.Is(err, git.ErrUnknownRevision) {
			err = c.publishModule(ctx, i, tag.Module, nil, archive.Invalidf("the tag leads to no commit"))
		} else if err == nil {
			err = c.publishTag(ctx, repo, i)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c checkoutJob) publishTag(ctx context.Context, repo *git.Repo, i int) error {
	tag := c.Source.Tags[i]
	tree, err := git.ModulesAt(ctx, repo, tag.Commit)
	if err != nil {
		return err
	}
	dirs := []string{tag.Directory}
	if strings.Contains(tag.Directory, "*") {
		dirs = tree.Directories()
	}
	for _, dir := range dirs {
		if star, fits := deployment.Starred(tag.Directory, dir); fits && star != "." {
			files, err := tree.Module(ctx, dir)
			if err := c.publishModule(ctx, i, strings.ToLower(strings.Replace(tag.Module, "*", star, 1)), files, err); err != nil {
				return err
			}
		}
	}
	return nil
}

// publishModule sends a module's files, or the fault for which there are none.
func (c checkoutJob) publishModule(ctx context.Context, i int, name string, files archive.Module, fault error) error {
	var packed []byte
	if fault == nil {
		packed, fault = files.Pack()
	}
	found := job.TaggedModule{Tag: i, Module: name}
	if invalid, ok := errors.AsType[archive.Invalid](fault); ok {
		found.Problem = string(invalid)
	} else if fault != nil {
		return fault
	} else if err := c.broker.UploadModule(ctx, packed); err != nil {
		return err
	}
	var answer job.ModuleAnswer
	if err := c.broker.Call(ctx, job.RouteModulePublish, found, &answer); err != nil {
		return err
	}
	if tag := c.Source.Tags[i]; answer.Problem != "" {
		c.log.Say("%s: %s was not published: %s", tag.Name, name, printable(answer.Problem))
	} else {
		c.log.Say("%s: published %s %s", tag.Name, name, tag.Version)
	}
	return nil
}
