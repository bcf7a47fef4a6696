// Package git reads Git repositories with the real git program. No hook or
// filter ever takes part, and the number of processes does not grow with the
// number of files. Only CheckOut and Spares write a working copy.
package git

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/stepform/stepform/internal/bounded"
)

// setting is one entry of Git's configuration.
type setting struct{ key, value string }

// command prepares git. Settings travel in the environment, which unlike the
// arguments is hidden from other users.
func (r *Repo) command(ctx context.Context, settings []setting, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, "git", append([]string{"--no-pager"}, args...)...)
	cmd.Dir = r.root
	cmd.WaitDelay = 10 * time.Second
	cmd.Env = append(slices.DeleteFunc(os.Environ(), redirects),
		"LC_ALL=C", "GIT_TERMINAL_PROMPT=0", "GIT_OPTIONAL_LOCKS=0", "GIT_NO_REPLACE_OBJECTS=1",
		"GIT_LITERAL_PATHSPECS=1", "GIT_ALLOW_PROTOCOL=file:git:http:https:ssh")
	if r.remote != nil {
		// Naming the directory also satisfies safe.bareRepository.
		cmd.Env = append(cmd.Env, "GIT_DIR="+r.root)
	}
	settings = append([]setting{
		{"core.hooksPath", os.DevNull}, {"core.fsmonitor", "false"}, {"gc.auto", "0"}, {"maintenance.auto", "false"},
	}, settings...)
	cmd.Env = append(cmd.Env, fmt.Sprintf("GIT_CONFIG_COUNT=%d", len(settings)))
	for i, s := range settings {
		cmd.Env = append(cmd.Env, fmt.Sprintf("GIT_CONFIG_KEY_%d=%s", i, s.key), fmt.Sprintf("GIT_CONFIG_VALUE_%d=%s", i, s.value))
	}
	return cmd
}

// isolated is command in the working copy dir, as on a machine with no settings or attributes of its own.
func isolated(ctx context.Context, dir string, args ...string) (*Repo, *exec.Cmd) {
	r := &Repo{root: dir}
	cmd := r.command(ctx, []setting{{"core.attributesFile", os.DevNull}, {"core.fsync", "none"}}, args...)
	cmd.Env = append(cmd.Env, "GIT_DIR=.git", "GIT_WORK_TREE=.", "GIT_FLUSH=0",
		"GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1", "GIT_ATTR_NOSYSTEM=1")
	return r, cmd
}

// redirects reports whether a variable could point git at another repository,
// as GIT_DIR does inside a hook, or make it trace. Those that only say how to
// reach a server, or where the user's configuration is, stay.
func redirects(variable string) bool {
	name, _, _ := strings.Cut(variable, "=")
	switch name {
	case "GIT_SSH", "GIT_SSH_COMMAND", "GIT_SSH_VARIANT", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH", "GIT_SSL_CERT", "GIT_SSL_KEY",
		"GIT_EXEC_PATH", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_CEILING_DIRECTORIES":
		return false
	}
	return strings.HasPrefix(name, "GIT_")
}

// failure is a git process that ended badly.
type failure struct {
	status  int
	message string
}

func (f *failure) Error() string { return f.message }

// answeredNo reports whether git ran properly and its answer was negative.
func answeredNo(err error) bool {
	f, ok := errors.AsType[*failure](err)
	return ok && f.status == 1
}

// git runs a command and returns its output without the last line end, even if it failed.
func (r *Repo) git(ctx context.Context, args ...string) (string, error) {
	return r.gitWith(ctx, nil, args...)
}

func (r *Repo) gitWith(ctx context.Context, settings []setting, args ...string) (string, error) {
	out, err := r.output(ctx, r.command(ctx, settings, args...), io.Discard)
	return strings.TrimSuffix(out, "\n"), err
}

// output runs cmd, and returns what it printed even if it failed. watcher sees all that it writes.
func (r *Repo) output(ctx context.Context, cmd *exec.Cmd, watcher io.Writer) (string, error) {
	var stderr bytes.Buffer
	stdout := bounded.Buffer{Limit: maxOutput}
	cmd.Stdout, cmd.Stderr = io.MultiWriter(&stdout, watcher), io.MultiWriter(&stderr, watcher)
	err := cmd.Run()
	if stdout.Err != nil {
		return "", fmt.Errorf("reading Git's output: %w", stdout.Err)
	} else if err != nil {
		err = r.explain(ctx, err, stderr.String())
	}
	return stdout.String(), err
}

// converse runs cmd while talk uses one of its pipes, and kills it if talk fails.
func (r *Repo) converse(ctx context.Context, cmd *exec.Cmd, talk func() error) error {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	if err := cmd.Start(); err != nil {
		return r.explain(ctx, err, "")
	}
	failure := talk()
	if failure != nil {
		_ = cmd.Process.Kill()
	}
	if err := cmd.Wait(); err != nil && (failure == nil || stderr.Len() > 0 || ctx.Err() != nil) {
		return r.explain(ctx, err, stderr.String())
	}
	return failure
}

func (r *Repo) explain(ctx context.Context, err error, stderr string) error {
	exit, exited := errors.AsType[*exec.ExitError](err)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, exec.ErrNotFound):
		return ErrNotInstalled
	case !exited:
		return fmt.Errorf("running git: %w", err)
	}
	if r.remote != nil {
		stderr = r.remote.redact(stderr)
	}
	// ssh ends its own lines with CRLF.
	stderr = progress.ReplaceAllString(strings.ReplaceAll(stderr, "\r\n", "\n"), "")
	message := plain(strings.ReplaceAll(stderr, "fatal: ", ""))
	if message == "" {
		message = "git: " + exit.Error()
	}
	return &failure{exit.ExitCode(), message}
}

// plain puts text on one line, with nothing that a terminal would obey.
func plain(text string) string {
	return strings.Join(strings.FieldsFunc(strings.ToValidUTF8(text, "?"), func(r rune) bool {
		return r == ' ' || unicode.IsControl(r)
	}), " ")
}
