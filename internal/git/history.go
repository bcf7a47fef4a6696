package git

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
)

// Commit is whom a commit names, and what it changes.
type Commit struct {
	// Addresses are those of its author, committer and co-authors. Anyone can write any.
	Addresses []string
	Files     []string
}

const (
	// mostCommits bounds the reading of a history that has been rewritten from its root.
	mostCommits = 20000
	// longestAddress is the limit of RFC 5321.
	longestAddress = 254
)

// Git's own parser reads only the last paragraph, and a squashed message has trailers in others.
// That of git merge --squash has an Author line for each commit.
var coAuthor = regexp.MustCompile(`(?im)^[ \t*-]*(?:co-authored-by|author)[ \t]*:.*?([^\s<>]+@[^\s<>]+)>?[^@\n]*$`)

// Addresses lists a commit's author, committer and co-authors, sorted and in lower case.
func Addresses(author, committer, message string) []string {
	all := []string{author, committer}
	for _, match := range coAuthor.FindAllStringSubmatch(message, -1) {
		all = append(all, match[1])
	}
	all = lo.FilterMap(all, func(address string, _ int) (string, bool) {
		return strings.ToLower(plain(address)), strings.Contains(address, "@") && len(address) <= longestAddress
	})
	slices.Sort(all)
	return slices.Compact(all)
}

// Commits lists those that head has and base lacks, newest first, or all of head's
// without a base. It leaves out a merge that holds nothing but what Git would make
// of its parents. A repository from Fetch first gets as much history as that takes.
func (r *Repo) Commits(ctx context.Context, base, head string) ([]Commit, error) {
	span := []string{fmt.Sprint("--max-count=", mostCommits), head}
	if base != "" {
		span = append(span, "^"+base)
	}
	if err := r.fetchSpan(ctx, span); err != nil {
		return nil, err
	}
	return readLog(ctx, r, head, span)
}

// Latest is Commits for at most that many of head's, and gets little more history than that.
func (r *Repo) Latest(ctx context.Context, head string, count int) ([]Commit, error) {
	// The last commit of a shallow history would seem to add every file.
	for r.remote != nil && !r.remote.complete && r.remote.depth <= count && len(r.boundary(ctx)) > 0 {
		if err := r.deepen(ctx); err != nil {
			return nil, err
		}
	}
	return readLog(ctx, r, head, []string{fmt.Sprint("--max-count=", count), head})
}

func readLog(ctx context.Context, r *Repo, head string, span []string) ([]Commit, error) {
	// No path begins with a slash, so that marks a commit.
	log := append([]string{"log", "-z", "--name-only", "--root", "--no-renames", "--no-show-signature", "--no-color", "--encoding=UTF-8", "--format=/%P%n%ae%n%ce%n%B"}, span...)
	out, err := r.git(ctx, append(log, "--remerge-diff", "--")...)
	if _, ran := errors.AsType[*failure](err); ran {
		// Git before 2.36 can only say which of a merge's files are in neither parent.
		out, err = r.git(ctx, append(log, "-c", "--")...)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the commits before %.12s: %w", head, err)
	}
	return parseLog(records(out)), nil
}

func parseLog(entries []string) (commits []Commit) {
	for len(entries) > 0 {
		lines := append(strings.SplitN(entries[0], "\n", 4), "", "", "")
		commit := Commit{Addresses: Addresses(lines[1], lines[2], lines[3])}
		for entries = entries[1:]; len(entries) > 0 && !strings.HasPrefix(entries[0], "/"); entries = entries[1:] {
			// A line break parts the message from the first file.
			file := entries[0]
			if len(commit.Files) == 0 {
				file = strings.TrimPrefix(file, "\n")
			}
			if file != "" {
				commit.Files = append(commit.Files, file)
			}
		}
		// Git does not compare a merge of more than two with its own.
		if len(commit.Files) > 0 || len(strings.Fields(lines[0])) != 2 {
			commits = append(commits, commit)
		}
	}
	return commits
}

// fetchSpan gets history until no commit in the span lacks its parents. A root
// counts as one, since it may be in the part of the base's history that is missing.
func (r *Repo) fetchSpan(ctx context.Context, span []string) error {
	for r.remote != nil && !r.remote.complete && len(r.boundary(ctx)) > 0 {
		ends, err := r.git(ctx, slices.Concat([]string{"rev-list", "--max-parents=0"}, span, []string{"--"})...)
		if err != nil || ends == "" {
			return err
		}
		if err := r.deepen(ctx); err != nil {
			return err
		}
	}
	return nil
}
