package plaingit

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/job"
)

// HasAny reports whether any provider's repository, whose branch has just been read, has one of the commits.
func HasAny(ctx context.Context, remote forge.Remote, branch forge.Branch, commits []string) (has bool, err error) {
	login, err := remote.Login(ctx)
	if err == nil && overHTTP(login) {
		has, err = negotiate(ctx, login, branch.Commit, commits)
	} else if err == nil {
		has, err = fetchAny(ctx, login, branch.Name, commits)
	}
	if err != nil {
		return false, fmt.Errorf("looking for earlier commits: %w", err)
	}
	return has, nil
}

// negotiate begins a fetch and never ends it. The server acknowledges the commits that it has too.
func negotiate(ctx context.Context, login job.GitLogin, head string, commits []string) (bool, error) {
	line := func(text string) string { return fmt.Sprintf("%04x%s\n", len(text)+5, text) }
	request := line("want "+head+" multi_ack_detailed side-band-64k") + "0000"
	for _, commit := range commits {
		if len(commit) == len(head) {
			request += line("have " + commit)
		}
	}
	body, err := send(ctx, login, "/git-upload-pack", strings.NewReader(request+"0000"))
	if err != nil {
		return false, err
	}
	defer body.Close()
	switch answer, _, err := packet(bufio.NewReader(body)); {
	case err != nil && !errors.Is(err, io.EOF):
		return false, err
	case strings.HasPrefix(answer, "ACK "), answer == "NAK":
		return answer != "NAK", nil
	default:
		return false, fmt.Errorf("the server says %.200q", answer)
	}
}

// fetchAny asks git, for a path or ssh.
func fetchAny(ctx context.Context, login job.GitLogin, branch string, commits []string) (bool, error) {
	dir, err := os.MkdirTemp("", "stepform-history-")
	if err != nil {
		return false, err
	}
	defer os.RemoveAll(dir)
	repo, err := git.Connect(ctx, dir, git.Remote{URL: login.URL, Branch: branch})
	if err != nil {
		return false, err
	}
	for _, commit := range commits {
		if _, err := repo.FetchRev(ctx, commit); !errors.Is(err, git.ErrUnknownRevision) {
			return err == nil, err
		}
	}
	return false, nil
}
