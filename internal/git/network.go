package git

import (
	"cmp"
	"context"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/process"
)

var (
	// fetchDeadlines leave a server time to prepare a large pack in silence.
	fetchDeadlines = bounded.Deadlines{Stall: 5 * time.Minute, Total: 2 * time.Hour}
	listDeadlines  = bounded.Deadlines{Stall: time.Minute, Total: 5 * time.Minute}
)

// progress matches what git fetch --progress adds to its errors.
var progress = regexp.MustCompile(`(?m)^(?:.*\r(?:.*, done\. *\n)?|(?:remote: )?(?:[A-Z][a-z ]+: .*, done\.|Total \d+ .*) *\n)`)

// callRemote runs a command that reaches the remote, and takes any output as progress.
// Git does not stop its ssh or its HTTP helper when it is killed, so they get a process group.
func (r *Repo) callRemote(ctx context.Context, deadlines bounded.Deadlines, args ...string) (string, error) {
	ctx, watchdog := deadlines.Watch(ctx)
	defer watchdog.Stop()
	group, err := process.NewGroup()
	if err != nil {
		return "", err
	}
	defer group.Dismiss()

	var settings []setting
	if r.remote != nil {
		settings = r.remote.settings()
	}
	cmd := r.command(ctx, settings, args...)
	group.Add(cmd)
	cmd.Cancel = group.Kill
	// Outside the terminal's group, an ssh that asked a question there would be suspended.
	cmd.Env = append(cmd.Env, "SSH_ASKPASS_REQUIRE=force", "SSH_ASKPASS="+cmp.Or(os.Getenv("SSH_ASKPASS"), "false"))
	out, err := r.output(ctx, cmd, watchdog)
	return out, watchdog.Explain(err)
}

// Ref is a remote's ref. Target is the ref that a symbolic one names.
type Ref struct{ Name, Commit, Target string }

// ListRefs asks a remote that needs no token for the refs that match a pattern of git ls-remote.
func ListRefs(ctx context.Context, address, pattern string) ([]Ref, error) {
	return (&Repo{root: "/"}).listRefs(ctx, address, pattern)
}

func (r *Repo) listRefs(ctx context.Context, address, pattern string) (refs []Ref, err error) {
	out, err := r.callRemote(ctx, listDeadlines, "ls-remote", "--symref", "--", address, pattern)
	targets := map[string]string{}
	for line := range strings.Lines(out) {
		value, name, _ := strings.Cut(strings.TrimSpace(line), "\t")
		if target, symbolic := strings.CutPrefix(value, "ref: "); symbolic {
			targets[name] = target
		} else {
			refs = append(refs, Ref{Name: name, Commit: value, Target: targets[name]})
		}
	}
	return refs, err
}

// RemoteKey is equal for the spellings of one remote, and holds no credentials.
func RemoteKey(address string) string {
	if u, err := url.Parse(address); err == nil && strings.Contains(address, "://") {
		address = u.Hostname() + u.Path
	} else if host, path, ok := strings.Cut(address, ":"); ok && !strings.Contains(host, "/") {
		address = host[strings.LastIndex(host, "@")+1:] + "/" + strings.TrimLeft(path, "/")
	}
	if !filepath.IsAbs(address) {
		// Forges ignore case in the names of owners and repositories.
		address = strings.ToLower(address)
	} else if resolved, err := filepath.EvalSymlinks(address); err == nil {
		address = resolved
	}
	return strings.TrimRight(strings.TrimSuffix(strings.TrimRight(address, "/"), ".git"), "/")
}
