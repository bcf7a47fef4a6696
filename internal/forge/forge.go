// Package forge is the port to the services that host repositories. A value of
// its interfaces stands for one repository, is safe for concurrent use, and
// calls nothing until it is asked to.
//
// An implementation follows every page of a list, keeps no facts between calls
// and does not wait out a fault: its callers are outbox tasks, which are tried again.
// It reports a rate limit or Retry-After as a *Throttled.
//
// An account is "github:LOGIN" or an IAM ARN. Branches are named without refs/heads/.
package forge

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/text"
)

// The errors that trying again will not cure. Implementations wrap them.
var (
	// ErrNotFound is for a branch, pull request, comment or commit that does not exist.
	ErrNotFound = errors.New("not found")
	// ErrRefused is for a write that the forge will never take, such as a comment
	// on a locked pull request. A bad credential is not one: it can be put right.
	ErrRefused = errors.New("refused")
)

// Throttled is a rate limit, or another fault that passes, with the pause that it asks for.
type Throttled struct {
	After time.Duration
	Err   error
}

func (t *Throttled) Error() string { return fmt.Sprintf("put off for %s: %v", t.After, t.Err) }
func (t *Throttled) Unwrap() error { return t.Err }

// RetryAfter tells a queue that knows no forge when to try again.
func (t *Throttled) RetryAfter() time.Duration { return t.After }

// Remote is what every provider offers.
type Remote interface {
	// Head reads the configured branch or, without one, the default branch.
	Head(ctx context.Context) (Branch, error)
	// Login returns the checkout's credential, read-only where it can be narrowed.
	Login(ctx context.Context) (job.GitLogin, error)
	// ModuleLogins returns a read-only credential for each of the repository's
	// Modules. Unmerged code gets them. It is not called when ModulesToken is set.
	ModuleLogins(ctx context.Context) ([]job.GitLogin, error)
}

// Identified is a provider with ids of its own for repositories.
type Identified interface {
	// ID outlasts a rename and a transfer, and is never that of another repository.
	ID(ctx context.Context) (string, error)
}

// Forge is a provider that has pull requests. Callers skip a write that changes
// nothing, but may repeat one after a crash.
type Forge interface {
	Remote

	Pull(ctx context.Context, number string) (Pull, error)
	// OpenPulls lists the open pull requests into a branch.
	OpenPulls(ctx context.Context, branch string) ([]Pull, error)
	// Groups lists what a branch's merge queue is testing. Most have none.
	Groups(ctx context.Context, branch string) ([]Group, error)
	// Comments lists a pull request's conversation, oldest first, without deleted comments.
	Comments(ctx context.Context, number string) ([]Comment, error)
	// CanWrite reports whether an account may push to the repository.
	CanWrite(ctx context.Context, account string) (bool, error)
	// Landed says what reached the branch after from, up to and including to,
	// oldest first. Every commit is accounted for: whatever cannot be traced to a
	// pull request merged into this branch is a Landing without one. That includes
	// the unknown rest when from is empty, gone, no ancestor of to, or too far back.
	Landed(ctx context.Context, branch, from, to string) ([]Landing, error)

	Style() Style
	// Post replaces the comment with this id or, when id is empty, adds one. It
	// returns the comment's id, and ErrNotFound for one that has been deleted.
	Post(ctx context.Context, pull Pull, id, body string) (string, error)
	// Label adds and removes labels, and leaves others alone. A forge without
	// labels does nothing.
	Label(ctx context.Context, number string, add, remove []string) error
	// Check sets the one check of a commit. A forge without checks approves the
	// pull request if the check passed and Commit is still its head, and
	// withdraws its approval if Commit is its head and the check has not passed.
	Check(ctx context.Context, check Check) error
}

type Branch struct{ Name, Commit string }

type State string

const (
	Open   State = "open"
	Closed State = "closed"
	Merged State = "merged"
)

// Pull is a pull request as it is now.
type Pull struct {
	Number string `json:"number"`
	Title  string `json:"title,omitempty"`
	URL    string `json:"url,omitempty"`
	Author string `json:"author,omitempty"`
	State  State  `json:"state"`
	Draft  bool   `json:"draft,omitempty"`
	// Fork is true when the head is in another repository, or in one that is gone.
	Fork bool `json:"fork,omitempty"`
	// Head is its last commit, and Ref the full ref of this repository that leads there.
	Head string `json:"head"`
	Ref  string `json:"ref,omitempty"`
	// Branch is the one that it would merge into. Base is the forge's idea of that
	// branch's commit, which may lag, and is only handed back to Post.
	Branch string `json:"branch"`
	Base   string `json:"base,omitempty"`
	// Updated moves with every new comment. It is zero where that cannot be had.
	Updated time.Time `json:"updated,omitzero"`
}

// Group is a commit that a merge queue wants checked.
type Group struct {
	// Number is the last pull request in it.
	Number string `json:"number"`
	// Head is Base with the pull request merged, for Branch. Ref leads to it.
	Head   string `json:"head"`
	Base   string `json:"base"`
	Ref    string `json:"ref"`
	Branch string `json:"branch"`
}

type Comment struct {
	ID      string    `json:"id"`
	Author  string    `json:"author"`
	Body    string    `json:"body"`
	Created time.Time `json:"created,omitzero"`
	// Mine is true when Post could have written it: its author is the credential's own account.
	Mine bool `json:"mine,omitempty"`
}

// Landing is a merged pull request, or commits that came without one.
type Landing struct {
	// Pull is nil for a direct push. Its Head is the revision that was merged.
	Pull *Pull
	// Authors has everyone known to have had a hand in it: who opened it or had a
	// bot do so, and who pushed its commits. One too many is the safe mistake.
	Authors []string
	// Writers has the addresses in a pull request's commits and their accounts, where the forge lists them.
	Writers []string
	// Mergers has the addresses that the forge's own rebase put on them, for whoever pressed its button.
	Mergers []string
	// Approvers have write access and a standing approval of exactly Pull.Head.
	// Stepform's own approval is not among them.
	Approvers []string
}

// Style says what a forge's comments can hold.
type Style struct {
	// Limit is the longest comment, in characters.
	Limit int
	// HTML is true where <details> folds.
	HTML bool
}

type Verdict string

// The verdicts. Only Passed may let a pull request merge, and only Pending may
// be shown as still running.
const (
	Pending Verdict = "pending"
	Passed  Verdict = "passed"
	Failed  Verdict = "failed"
	// Held waits for a person to act.
	Held     Verdict = "held"
	Canceled Verdict = "canceled"
)

// Check is the result for one commit.
type Check struct {
	// Name is the same for every check of a deployment.
	Name string
	// Number is the pull request's. It is empty for a merge queue's commit.
	Number  string
	Commit  string
	Verdict Verdict
	// Title is one line of plain ASCII, of 140 characters at most. URL may be empty.
	Title string
	URL   string
}

type Kind string

const (
	// Pushed is for a branch that was created or moved.
	Pushed Kind = "push"
	// Tagged is for a tag that was created or moved.
	Tagged Kind = "tag"
	// PullChanged is for a pull request that was opened, pushed to, retargeted,
	// closed, merged, reopened, or made a draft or ready.
	PullChanged Kind = "pull"
	// Commanded is for a new comment for which IsCommand is true.
	Commanded Kind = "command"
	// GroupQueued and GroupDropped are for a merge queue's commit.
	GroupQueued  Kind = "group"
	GroupDropped Kind = "group-dropped"
)

// What the refs of branches and of tags begin with.
const (
	BranchPrefix = "refs/heads/"
	TagPrefix    = "refs/tags/"
)

// IsCommit reports whether id is a whole SHA-1 or SHA-256 id.
func IsCommit(id string) bool {
	return (len(id) == 40 || len(id) == 64) && strings.Trim(id, "0123456789abcdef") == ""
}

// Event is a hint that something has changed. Its handler reads the forge
// again, so events may be repeated, reordered or lost.
type Event struct {
	Kind Kind `json:"kind"`
	// Repository is matched with the names in deployment.yaml, in any case.
	Repository string `json:"repository"`
	// Branch is for Pushed.
	Branch string `json:"branch,omitempty"`
	// Number is the pull request, for PullChanged and Commanded.
	Number string `json:"number,omitempty"`
	// Head is the commit of the branch or pull request. At is a time, by the
	// forge's clock, when a pull request had that head. Both may be left out.
	Head string    `json:"head,omitempty"`
	At   time.Time `json:"at,omitzero"`
	// Comment is for Commanded. Without it the pull request's comments are read.
	Comment *Comment `json:"comment,omitempty"`
	// Group is for GroupQueued and GroupDropped.
	Group *Group `json:"group,omitempty"`
}

// Sink takes an event that is known to come from the forge, and returns once
// it is stored. It ignores an unknown repository with a log line. After an
// error the sender should answer with a 5xx, or fail so as to be called again.
type Sink func(context.Context, Event) error

// Prefix is the first word of a command.
const Prefix = "/stepform"

// IsCommand reports whether a comment is addressed to Stepform.
func IsCommand(body string) bool {
	for word := range strings.FieldsSeq(text.Decode(body)) {
		return strings.EqualFold(word, Prefix)
	}
	return false
}
