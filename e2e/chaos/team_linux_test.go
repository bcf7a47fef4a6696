package chaos

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
)

func TestMain(m *testing.M) { h.Main(m) }

const (
	admin      = "ana@example.com"
	deployment = `version: 1
max_jobs: 3
repositories: [{name: infra, provider: git, url: "$REPO", branch: main, poll: 1s}]
people: [{email: ana@example.com}]
admins: [ana@example.com]
rules: [{match: "**"}]
`
	// namePlans gives each plan a name that Stepform does not choose. The saved plan carries it to the apply.
	namePlans = `[ "$1" != plan ] || { read -r id </proc/sys/kernel/random/uuid; export TF_VAR_plan="plan-$id"; }
exec "$ENGINE" "$@"`
	// Each commit adds a resource, which writes down that it was made, and by which plan.
	module = `variable "plan" { default = "unnamed" }
resource "terraform_data" "made" {
  count = %d
  provisioner "local-exec" { command = %q }
}
output "plan" { value = var.plan }
`
)

var planName = regexp.MustCompile(`plan-[0-9a-f-]{36}`)

// approval is one that was sent. The server may have died before it answered.
type approval struct {
	run, stack, digest string
	acknowledged       bool
}

// team is a deployment's users, and what they know without asking Stepform.
type team struct {
	*h.Site
	t      *testing.T
	server *h.Server
	api    *api.Client
	token  string
	// groups are the process groups of all the servers so far.
	groups []int

	stacks []string
	// size is how many resources each stack should have, and last the commit that said so.
	size map[string]int
	last map[string]string
	// record is the provisioners' file, and then is what they do after writing to it.
	record, then string
	// approvals go by the plan's name.
	approvals map[string]*approval
	runs      []string
	// calling hears of each call that changes something, just before it is made.
	calling func(action string)
}

// newTeam starts a server on stacks of which the last, if there are several, comes after the first.
func newTeam(t *testing.T, site *h.Site, then string, stacks ...string) *team {
	site.WrapEngine(t, namePlans)
	w := &team{
		Site: site, t: t, stacks: stacks, size: map[string]int{}, last: map[string]string{}, approvals: map[string]*approval{},
		record: filepath.Join(t.TempDir(), "made"), then: then, calling: func(string) {},
	}
	if len(stacks) > 1 {
		w.Write(h.Files{"stepform.yaml": fmt.Sprintf("version: 1\nstacks: [{match: %s, depends_on: [%s]}]\n", stacks[len(stacks)-1], stacks[0])})
	}
	w.push(stacks...)
	w.serve()
	// A push before the first look would be taken for the baseline.
	w.until("the baseline", func() bool { return len(w.known()) == len(stacks) && len(w.open()) == 0 })
	return w
}

func (w *team) serve() {
	w.server = w.Serve(w.t, deployment)
	if w.token == "" {
		w.token = w.server.Token(w.t, admin)
	}
	w.api, w.groups = h.Client(w.server.URL, w.token), append(w.groups, w.server.Group())
}

func (w *team) until(what string, done func() bool) {
	w.t.Helper()
	w.server.Until(w.t, what, done)
}

func (w *team) push(stacks ...string) {
	for _, name := range stacks {
		w.size[name]++
		command := fmt.Sprintf("echo %s ${count.index} ${var.plan} ${self.id} >>%s; %s", name, w.record, w.then)
		w.Write(h.Files{name + "/main.tf": fmt.Sprintf(module, w.size[name], command)})
	}
	commit := w.Commit(nil)
	for _, name := range stacks {
		w.last[name] = commit
	}
}

// answered reports whether a call worked. The server may be gone, refuse it or lack room, and nothing else.
func (w *team) answered(err error) bool {
	w.t.Helper()
	if refusal, ok := errors.AsType[*api.Error](err); ok && (refusal.Status == http.StatusInternalServerError || refusal.Status == http.StatusUnauthorized) {
		w.t.Errorf("the server answered %d: %v\n%s", refusal.Status, err, w.server.SoFar().Stderr)
	}
	return err == nil
}

func (w *team) open() []api.Run {
	page, err := w.api.Runs(w.t.Context(), api.RunFilter{Open: true})
	if !w.answered(err) {
		return []api.Run{{}}
	}
	return page.Runs
}

func (w *team) known() []api.KnownStack {
	known, err := w.api.Stacks(w.t.Context(), "")
	w.answered(err)
	return known.Stacks
}

// approveAll reads and approves every plan that waits, and returns the last error.
func (w *team) approveAll(open []api.Run) (err error) {
	for _, r := range open {
		for _, s := range r.Stacks {
			if s.Status == run.AwaitingApproval {
				err = w.approve(r.ID, api.RunPlanRef{Stack: s.Path, Digest: s.Digest})
				w.answered(err)
			}
		}
	}
	return err
}

func (w *team) approve(id string, ref api.RunPlanRef) error {
	summary, err := w.api.Plan(w.t.Context(), id, ref)
	if err != nil {
		return err
	}
	text, _ := json.Marshal(summary)
	// The output's old value, if it has one, comes before its new one.
	names := planName.FindAllString(string(text), -1)
	if len(names) == 0 {
		w.t.Fatalf("the plan has no name: %s", text)
	}
	name := names[len(names)-1]
	if w.approvals[name] == nil {
		w.approvals[name] = &approval{run: id, stack: ref.Stack, digest: ref.Digest}
	}
	w.calling("approve")
	if _, err = w.api.Approve(w.t.Context(), id, api.Decide{Plans: []api.RunPlanRef{ref}}); err == nil {
		w.approvals[name].acknowledged = true
	}
	return err
}

// recover does what docs/state.md says to for unapplied stacks, and reports whether there were any.
func (w *team) recover() bool {
	known := w.known()
	i := slices.IndexFunc(known, func(s api.KnownStack) bool { return s.Status == run.StandsUnapplied })
	if i < 0 {
		return false
	}
	for _, name := range w.stacks {
		_, err := w.api.UnlockState(w.t.Context(), api.StateUnlock{StateRef: api.StateRef{Stack: name}})
		w.answered(err)
	}
	w.calling("retry")
	r, err := w.api.Retry(w.t.Context(), known[i].Run, api.Retry{})
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Status < http.StatusInternalServerError {
		// That run's commit is no longer the head.
		r, err = w.api.Start(w.t.Context(), api.RunRequest{})
	}
	if w.answered(err) {
		w.runs = append(w.runs, r.ID)
	}
	return true
}

// noticed reports whether every push is applied, or its stack is shown as unapplied by a run that has it.
func (w *team) noticed() bool {
	known := w.known()
	for _, s := range known {
		commit := s.Commit
		if s.Status != run.StandsApplied {
			r, err := w.api.Run(w.t.Context(), s.Run)
			if s.Status != run.StandsUnapplied || err != nil {
				return false
			}
			commit = r.Commit
		}
		if commit == "" || strings.TrimSpace(w.Git("rev-list", "--count", commit+".."+w.last[s.Path])) != "0" {
			return false
		}
	}
	return len(known) == len(w.stacks)
}

// settle only approves, so it fails if a run hangs or a push is forgotten.
func (w *team) settle() {
	w.t.Helper()
	var open []api.Run
	defer func() {
		for _, r := range open {
			w.t.Logf("still open: %s", h.Run{Run: r})
		}
	}()
	w.until("every run to end and every push to be noticed", func() bool {
		open = w.open()
		_ = w.approveAll(open)
		return len(open) == 0 && w.noticed() && len(w.open()) == 0
	})
}

// finish retries what the faults left unapplied, which must then work.
func (w *team) finish() {
	w.t.Helper()
	w.settle()
	for tries := 0; w.recover(); tries++ {
		if tries > len(w.stacks) {
			w.t.Fatalf("with no faults, retries leave %+v\n%s", w.known(), w.Show(w.t, "last"))
		}
		w.settle()
	}
}
