package api

import (
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/policy"
	"github.com/stepform/stepform/internal/run"
)

// These types have the fields of stored records, and are converted from them.
// So a change to a record fails to compile here, and cannot change the JSON.

// RunRequest asks for a run.
type RunRequest struct {
	// Repository may be left out when a deployment has only one.
	Repository string `json:"repository,omitempty"`
	// Kind is a deploy when empty.
	Kind run.Kind `json:"kind,omitempty"`
	// Commit is the head of the repository's branch when empty. A deployment
	// applies no other.
	Commit string `json:"commit,omitempty"`
	// Upload is the id of a working tree that the actor has uploaded. A preview plans it in place of a commit.
	Upload string `json:"upload,omitempty"`
	// Select follows from Stacks or Base when empty, and is otherwise Unapplied.
	Select run.Mode `json:"select,omitempty"`
	Stacks []string `json:"stacks,omitempty"`
	// Dependants adds the stacks that come after the named ones.
	Dependants bool   `json:"dependants,omitempty"`
	Base       string `json:"base,omitempty"`
	Destroy    bool   `json:"destroy,omitempty"`
	// Targets and Replace are addresses in the one named stack.
	Targets []string `json:"targets,omitempty"`
	Replace []string `json:"replace,omitempty"`
	// Flow replaces the stacks' own flows with the one of that name.
	Flow string `json:"flow,omitempty"`
	// Rule keeps a drift check to the stacks whose rule has this match.
	Rule string `json:"rule,omitempty"`
	// Lock is the id of the lock that an unlock removes.
	Lock string `json:"lock,omitempty"`
	// Force lets a migration replace a state that is no earlier copy of its own.
	Force bool `json:"force,omitempty"`

	// Dir is the working copy of a local run. Yes and Jobs count only there.
	Dir  string `json:"dir,omitempty"`
	Yes  bool   `json:"yes,omitempty"`
	Jobs int    `json:"jobs,omitempty"`
}

// RunPull is a pull request at one revision.
type RunPull struct {
	Number string `json:"number"`
	Title  string `json:"title,omitempty"`
	URL    string `json:"url,omitempty"`
	Author string `json:"author,omitempty"`
	// Head is the commit to merge, and Ref leads to it.
	Head string `json:"head"`
	Ref  string `json:"ref,omitempty"`
	// Merged is true when Head is a merge already, as a merge queue's commit is.
	// The request's Commit and Base then say what to plan.
	Merged bool `json:"merged,omitempty"`
}

// RunChange is something that has landed on the branch: a merged pull request or,
// without a number, a direct push.
type RunChange struct {
	Number string `json:"number,omitempty"`
	Title  string `json:"title,omitempty"`
	URL    string `json:"url,omitempty"`
	// Authors are the forge's accounts, as "github:LOGIN" or an IAM ARN.
	Authors []string `json:"authors,omitempty"`
	// Approved is true when someone else approved its last revision on the
	// forge, and Preview is that revision's run.
	Approved bool   `json:"approved,omitempty"`
	Preview  string `json:"preview,omitempty"`
	// Stacks names what it touched. Nil means that this is not known.
	Stacks []string `json:"stacks,omitzero"`
}

// RunPlanRef names a stack's plan. An empty digest means its current one.
type RunPlanRef struct {
	Stack  string `json:"stack"`
	Digest string `json:"digest,omitempty"`
	// Gate, counted from 1, keeps a decision from counting at a later one.
	Gate int `json:"gate,omitempty"`
}

// RunDecision is one person's answer to one plan.
type RunDecision struct {
	Actor   string `json:"actor"`
	Approve bool   `json:"approve"`
	// Waiver is true when what is approved is a policy's denial, and Comment says why.
	Waiver bool   `json:"waiver,omitempty"`
	Digest string `json:"digest"`
	// Stage counts the stages that the gate had passed.
	Stage   int       `json:"stage,omitempty"`
	Channel string    `json:"channel,omitempty"`
	Comment string    `json:"comment,omitempty"`
	Time    time.Time `json:"time"`
}

// RunPolicy is what the policies said of a stack's current plan.
type RunPolicy struct {
	// Denials counts the findings that block the plan, and Warnings those that do not.
	Denials  int `json:"denials,omitempty"`
	Warnings int `json:"warnings,omitempty"`
	// Findings has at most MaxFindings, with denials first.
	Findings []policy.Finding `json:"findings,omitempty"`
	// Error says why there is no verdict. It blocks, and nobody can waive it.
	Error string `json:"error,omitempty"`
	// Waivers are the teams that may waive the denials. With none, they are final.
	Waivers []string `json:"waivers,omitempty"`
}

// RunWait is a deploy's wait for its conditions.
type RunWait struct {
	// Since is when every condition's timeout began.
	Since time.Time `json:"since"`
	// Signal is the one that is awaited, if any.
	Signal string `json:"signal,omitempty"`
	Tries  int    `json:"tries,omitempty"`
	// Until is when the next try is due, or the signal is given up.
	Until time.Time `json:"until"`
}

// RunFreeze holds every apply that it matches and that has not begun.
type RunFreeze struct {
	Repository string    `json:"repository"`
	Pattern    string    `json:"pattern"`
	Reason     string    `json:"reason"`
	Actor      string    `json:"actor"`
	Since      time.Time `json:"since"`
}

// RunSignal is an outside pipeline's word that something has happened. It stays
// raised, so one that came early counts.
type RunSignal struct {
	Repository string    `json:"repository"`
	Name       string    `json:"name"`
	Actor      string    `json:"actor"`
	Time       time.Time `json:"time"`
}

// RunEvent is an entry of the audit trail.
type RunEvent struct {
	ID         string    `json:"id"`
	Time       time.Time `json:"time"`
	Actor      string    `json:"actor"`
	Channel    string    `json:"channel,omitempty"`
	Action     string    `json:"action"`
	Repository string    `json:"repository,omitempty"`
	Run        string    `json:"run,omitempty"`
	Commit     string    `json:"commit,omitempty"`
	Stack      string    `json:"stack,omitempty"`
	Digest     string    `json:"digest,omitempty"`
	Detail     string    `json:"detail,omitempty"`
}

// JobNote is text that a script added to the report.
type JobNote struct {
	Script string `json:"script,omitempty"`
	Text   string `json:"text"`
}

// each converts a list. An empty one is [] rather than null.
func each[From, To any](items []From, convert func(From) To) []To {
	return lo.Map(items, func(item From, _ int) To { return convert(item) })
}

// Verdict returns what the check found. p may be nil.
func (p *RunPolicy) Verdict() policy.Verdict { return (*run.Policy)(p).Verdict() }
