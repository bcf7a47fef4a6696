package git

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/testkit"
)

func impatient(t *testing.T) {
	fetch, list := fetchDeadlines, listDeadlines
	t.Cleanup(func() { fetchDeadlines, listDeadlines = fetch, list })
	fetchDeadlines = bounded.Deadlines{Stall: 500 * time.Millisecond, Total: time.Hour}
	listDeadlines = fetchDeadlines
}

func useSSH(t *testing.T, script string) {
	t.Setenv("GIT_SSH_VARIANT", "ssh")
	t.Setenv("GIT_SSH_COMMAND", script+" #")
}

func fetchFrom(ctx context.Context, t *testing.T, address string) error {
	_, _, err := Fetch(ctx, t.TempDir(), Remote{URL: address})
	return err
}

func TestASilentRemoteIsGivenUp(t *testing.T) {
	impatient(t)
	useSSH(t, "sleep 600")
	for _, scheme := range []string{"ssh", "http", "git"} {
		address := scheme + "://" + testkit.Silent(t) + "/infra.git"
		_, listErr := ListRefs(t.Context(), address, "HEAD")
		for _, err := range []error{fetchFrom(t.Context(), t, address), listErr} {
			if err == nil || !strings.Contains(err.Error(), "stalled: nothing moved for 500ms") {
				t.Errorf("%s: %v", scheme, err)
			}
		}
	}
}

func TestSSHDiesWithItsFetch(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "held")
	if err := syscall.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	useSSH(t, "trap '' TERM HUP PIPE; sleep 3600 3>'"+fifo+"'")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan error, 1)
	go func() { ended <- fetchFrom(ctx, t, "ssh://127.0.0.1/infra.git") }()
	// Opening waits for ssh to start, and reading for it to die.
	held, err := os.Open(fifo)
	if err != nil {
		t.Fatal(err)
	}
	defer held.Close()
	cancel()
	if _, err := io.ReadAll(held); err != nil || <-ended == nil {
		t.Errorf("the fetch did not fail, or the pipe did: %v", err)
	}
}

func TestAFetchShowsProgressAndItsErrorsDoNot(t *testing.T) {
	source := testkit.NewRepo(t)
	source.Commit(files{"a": "1"})
	source.Commit(files{"a": "2"})
	useSSH(t, `git upload-pack '`+source.Dir+`'; printf 'Connection lost\r\n' >&2; exit 255`)
	err := fetchFrom(t.Context(), t, "ssh://127.0.0.1/infra.git")
	if err != nil && (!strings.Contains(err.Error(), "Connection lost") || strings.Contains(err.Error(), "objects")) {
		t.Errorf("got %v", err)
	}
	said := "remote: Enumerating objects: 3, done.        \nremote: Counting objects:  33% (1/3)\rremote: Counting objects: 100% (3/3), done.  \n" +
		"remote: Total 3 (delta 0), reused 0\nReceiving objects:  33% (1/3)\rfatal: early EOF\n"
	if got := progress.ReplaceAllString(said, ""); got != "fatal: early EOF\n" {
		t.Errorf("got %q", got)
	}
}
