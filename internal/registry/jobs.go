package registry

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// jobPrefix begins a job's token. Nothing but the protocol knows it, and so nothing else takes one.
const jobPrefix = "sfjob_"

// JobToken returns a claimed job's token. It is stored nowhere: it names the
// job's place in its run, and is signed with what only that job's record holds.
func JobToken(j run.Job) string {
	mac := hmac.New(sha256.New, []byte(j.ID+"\n"+j.Proof))
	mac.Write([]byte("module registry"))
	return fmt.Sprintf("%s%s.%d.%x", jobPrefix, j.Ref.Run, j.Ref.Index, mac.Sum(nil))
}

var errJobToken = errors.New("the job's token is unknown, or the job has ended")

// jobOf returns the stack whose running job holds the token.
func (r Registry) jobOf(ctx context.Context, token string) (run.Stack, error) {
	parts := strings.Split(strings.TrimPrefix(token, jobPrefix), ".")
	if len(parts) != 3 || !run.IsID(parts[0]) {
		return run.Stack{}, errJobToken
	}
	index, _ := strconv.Atoi(parts[1]) // The whole token is compared below.
	s, err := r.DB.Stack(ctx, run.Ref{Run: parts[0], Index: index})
	var j run.Job
	if err == nil && len(s.Jobs) > 0 {
		j, err = r.DB.Job(ctx, s.Job().ID)
	}
	if _, refused := errors.AsType[*access.Refusal](err); err != nil && !refused && !errors.Is(err, store.ErrNotFound) {
		return s, err
	}
	if !j.Alive(r.DB.Now()) || j.Contested || !hmac.Equal([]byte(token), []byte(JobToken(j))) {
		return s, errJobToken
	}
	return s, nil
}

// PermitCalls refuses a stack that calls a module at host which its job could
// not read. An engine would print nothing of the refusal but its status.
func (r Registry) PermitCalls(ctx context.Context, s run.Stack, host string) error {
	for _, call := range s.Source.Spec.Modules {
		if name, _, ours := called(call, host); ours {
			if err := r.permitJob(ctx, s, name); err != nil {
				return err
			}
		}
	}
	return nil
}

// called reads one of a stack's Modules, and reports whether it is at host.
func called(call, host string) (name, constraint string, ours bool) {
	source, constraint, _ := strings.Cut(call, " ")
	source, _, _ = strings.Cut(strings.ToLower(source), "//")
	at, name, _ := strings.Cut(source, "/")
	return name, constraint, strings.TrimSuffix(at, ":443") == host
}

// permitJob lets a job read no more than the people who can see its output or chose its code.
func (r Registry) permitJob(ctx context.Context, s run.Stack, name string) error {
	config := r.Access.Config
	m, declared := config.Module(name)
	refusal := access.Refuse(access.Forbidden, "there is no module %.200q that this job of %s may read: in deployment.yaml, the module's "+
		"read must cover everyone with a role on the stack and a pull request's author, or its stacks must match the stack", name, s.Name())
	switch {
	case declared && m.OpenTo(s.Repository, s.Name()):
		return nil
	case !declared || !config.ReadersOwn(m, s.Repository, s.Name()):
		return refusal
	}
	started, err := r.DB.Run(ctx, s.Run)
	// What is in a merge queue has been let in, as a deploy's code has, and names no author.
	if err != nil || started.Origin.Pull == nil || started.Origin.Pull.Merged {
		return err
	}
	// Opening a pull request takes no role.
	if person, known := config.PersonByAccount(started.Origin.Pull.Author); !known || !m.ReadBy(person.Teams) && !config.IsAdmin(person.Email) {
		return refusal
	}
	return nil
}
