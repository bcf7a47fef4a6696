// Package job is the protocol between a runner and the broker. A runner starts
// with a job's id and the broker's address, and gets everything else by asking,
// so that its own role needs no power.
package job

import (
	"regexp"
	"sync"
	"time"

	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/stack"
)

// Format is the version of the protocol. A runner refuses a job of a later one.
const Format = 2

// Kind says what a job does, and with that which role runs it.
type Kind string

// The kinds of job.
const (
	Checkout Kind = "checkout"
	Preview  Kind = "preview"
	Drift    Kind = "drift"
	Plan     Kind = "plan"
	Apply    Kind = "apply"
	// Unlock removes a lock from a stack's own backend.
	Unlock Kind = "unlock"
	// Migrate copies a state to the backend that its stack now has.
	Migrate Kind = "migrate"
)

// Runner is the kind of runner, and of role, that a job of this kind gets.
func (k Kind) Runner() Kind {
	if k == Unlock || k == Migrate {
		return Apply
	}
	return k
}

// Kinds lists every kind of runner.
var Kinds = []Kind{Checkout, Preview, Drift, Plan, Apply}

// The variables that start a runner.
const (
	EnvID     = "STEPFORM_JOB"
	EnvBroker = "STEPFORM_BROKER"
	// EnvTimeout is the platform's limit in seconds, at which it kills without warning.
	EnvTimeout = "STEPFORM_TIMEOUT"
)

// Encryption is the variable that OpenTofu lays over a stack's encryption settings.
// Its value decides what an apply writes, so it counts as a Terraform variable's does.
const Encryption = "TF_ENCRYPTION"

// Lease is how long a job may go without a heartbeat before it counts as lost.
// A runner that cannot reach the broker stops its engine within half of this.
const Lease = 10 * time.Minute

// Description is everything that a runner knows about its job.
type Description struct {
	Format     int    `json:"format"`
	Kind       Kind   `json:"kind"`
	Run        string `json:"run"`
	Repository string `json:"repository"`
	// RepositoryID is set where it differs from the name.
	RepositoryID string `json:"repository_id,omitempty"`
	// Exactly one of Source and Work is set.
	Source *Source `json:"source,omitempty"`
	Work   *Work   `json:"work,omitempty"`
}

// Source tells a checkout what to read.
type Source struct {
	// URL is a Git URL or, when Local is set, a working copy to read in place.
	URL   string `json:"url"`
	Local bool   `json:"local,omitempty"`
	// Branch is fetched, and its head is read unless Commit is set. Empty means
	// the remote's default branch.
	Branch string `json:"branch,omitempty"`
	// Commit is the revision to read: a commit, or for a remote also a ref.
	Commit string `json:"commit,omitempty"`
	// Base asks for the changes since the merge base with this revision.
	Base string `json:"base,omitempty"`
	// Deploy asks for Findings.Writers, of the commits after the first of Since that
	// the repository still has. Those are the heads of earlier deploys, newest first.
	Deploy bool     `json:"deploy,omitempty"`
	Since  []string `json:"since,omitempty"`
	// Rules has what the repository's rules will give the run's jobs as variables. A secret's value is stack.Unknown.
	Rules    []stack.RuleVariables `json:"rules,omitempty"`
	Stateful stack.Stateful        `json:"stateful,omitzero"`
	// Tags asks for nothing but the publishing of their modules.
	Tags []Tag `json:"tags,omitempty"`
	// Uploader is set when ObjectUpload, their working tree, is read in place of the commit.
	Uploader string `json:"uploader,omitempty"`
	// Merge is a pull request's head, which is merged into the head of Branch.
	// MergeRef leads to it on a remote that serves no bare commit. With UpToDate,
	// a head that lacks the branch's is refused.
	Merge    string `json:"merge,omitempty"`
	MergeRef string `json:"merge_ref,omitempty"`
	UpToDate bool   `json:"up_to_date,omitempty"`
	Username string `json:"username,omitempty"`
	Token    string `json:"token,omitempty"`
}

// Findings is what a checkout uploads as ObjectFindings.
type Findings struct {
	Catalog stack.Catalog `json:"catalog"`
	Subject string        `json:"subject"`
	// Tree and FormerTree are the digests of the ObjectTree of each commit.
	Tree       string `json:"tree,omitempty"`
	FormerTree string `json:"former_tree,omitempty"`
	// Author is the commit's own word, as "Name <email>".
	Author string `json:"author,omitempty"`
	// Writers answers Source.Deploy or Source.Merge.
	Writers Writers `json:"writers,omitzero"`
	// Base is the commit of Source.Base, or the one that Source.Merge was merged into.
	Base string `json:"base,omitempty"`
	// Changes answers Source.Base or Source.Merge.
	Changes []stack.Change `json:"changes,omitempty"`
	// Former describes the removed stacks of Changes as they were at FormerCommit,
	// which is then uploaded as ObjectFormerSource. Only Base asks for it.
	Former       []stack.Stack `json:"former,omitempty"`
	FormerCommit string        `json:"former_commit,omitempty"`
	// Strays are state files, committed or in the working copy, in the directories of stacks.
	Strays []Stray `json:"strays,omitempty"`
	// Uncommitted has advice, by stack, on the files in a working copy that the engine would load and the commit lacks.
	Uncommitted map[string]string `json:"uncommitted,omitempty"`
	// Policies hashes ObjectPolicies. It is empty when the branch has none.
	Policies string `json:"policies,omitempty"`
}

// Writers are the addresses of some commits' authors, committers and co-authors, newest first.
type Writers struct {
	All []string `json:"all,omitempty"`
	// Stacks narrows them to those who changed what a stack reads, where that is known.
	Stacks map[string][]string `json:"stacks,omitempty"`
}

// Stray is a state file where the bare engine would keep a stack's. One that does
// not parse has no lineage.
type Stray struct {
	Stack   string `json:"stack"`
	Path    string `json:"path"`
	Lineage string `json:"lineage"`
	Serial  uint64 `json:"serial"`
	// Workspace is set for the file of a workspace that is no stack.
	Workspace string `json:"workspace,omitempty"`
}

// Migration tells a job which state to copy: a stored one, a file, or else that in the former code's backend.
type Migration struct {
	// Stored is true when it is ObjectFormerState.
	Stored bool `json:"stored,omitempty"`
	// File is in the working copy or the commit.
	File string `json:"file,omitempty"`
	// Empty is true when there is none, and the job is to replace a stale copy with nothing.
	Empty bool `json:"empty,omitempty"`
	// Expected is what the former backend last held, if that is known.
	Expected plan.StateMark `json:"expected,omitzero"`
	// Left has the Objects of stale copies, which may be overwritten. With Force, any state may.
	Left  []string `json:"left,omitempty"`
	Force bool     `json:"force,omitempty"`
}

// Former is the code that a migration reads a state with.
type Former struct {
	Stack  stack.Stack `json:"stack"`
	Commit string      `json:"commit"`
	Tree   string      `json:"tree,omitempty"`
}

// Work tells a plan, preview, drift or apply job what to run.
type Work struct {
	Stack  stack.Stack `json:"stack"`
	Commit string      `json:"commit"`
	// Tree is the digest of ObjectTree. A source from format 1 has none.
	Tree    string `json:"tree,omitempty"`
	Destroy bool   `json:"destroy,omitempty"`
	// Targets and Replace are addresses for the plan's -target and -replace.
	Targets []string `json:"targets,omitempty"`
	Replace []string `json:"replace,omitempty"`
	// Unlock makes an apply job do nothing but remove this lock from the stack's own backend.
	Unlock string `json:"unlock,omitempty"`
	// Migration and Former are for a job that migrates.
	Migration Migration `json:"migration,omitzero"`
	Former    *Former   `json:"former,omitempty"`
	// Logins fetch private modules.
	Logins []GitLogin `json:"logins,omitempty"`
	// Digest and Engine are those of the approved plan. Only an apply has them.
	Digest string `json:"digest,omitempty"`
	Engine Engine `json:"engine,omitzero"`
	// Bindings are the plan.Bindings with which the stack's own backend was last written, if they are known.
	Bindings string `json:"bindings,omitempty"`
	// MarkKey keys the hashes of variables in a bundle. A stack's plan and apply get the same.
	MarkKey string `json:"mark_key,omitempty"`
	// WorkingCopy is the directory of a local run.
	WorkingCopy string `json:"working_copy,omitempty"`
	// Mirror is the base URL of a mirror of the engines' releases.
	Mirror string `json:"mirror,omitempty"`

	Variables map[string]Value `json:"variables,omitempty"`
	Env       map[string]Value `json:"env,omitempty"`
	// Withheld names the variables and environment that a preview does not get.
	Withheld []string `json:"withheld,omitempty"`
	// SecretVariables names those to which a deploy gives a secret, whatever this job gets.
	SecretVariables []string `json:"secret_variables,omitempty"`
	// StoredSecrets is where the stack's state has secrets without marks. UpstreamSecrets names such outputs of its upstreams.
	StoredSecrets   plan.SecretPaths `json:"stored_secrets,omitempty"`
	UpstreamSecrets []string         `json:"upstream_secrets,omitempty"`

	// Role is true when the broker has credentials for the job's own role.
	Role bool `json:"role,omitempty"`
	// Profiles are the named AWS profiles for which the broker has credentials.
	Profiles []string `json:"profiles,omitempty"`
	Region   string   `json:"region,omitempty"`

	Scripted
	Identity  *Identity  `json:"identity,omitempty"`
	Registry  *Registry  `json:"registry,omitempty"`
	Providers *Providers `json:"provider_store,omitempty"`
}

// GitLogin is a read-only credential for the Git repository at URL.
type GitLogin struct {
	URL      string `json:"url"`
	Username string `json:"username"`
	Token    string `json:"token"`
}

// Value is a variable's value. A secret one is masked wherever it is shown.
type Value struct {
	Text   string `json:"text"`
	Secret bool   `json:"secret,omitempty"`
}

// Engine is an exact build of Terraform or OpenTofu.
type Engine struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

// Outcome says how a job ended.
type Outcome string

// The ways in which a job ends.
const (
	Succeeded Outcome = "succeeded"
	Failed    Outcome = "failed"
	// Stale is an apply that changed nothing, because its plan must be made again.
	Stale Outcome = "stale"
	// Canceled is a job that obeyed the cancel flag.
	Canceled Outcome = "canceled"
	// Interrupted is a job that stopped because its machine or parent went away.
	Interrupted Outcome = "interrupted"
	// Unready is a job that did not plan, because a condition is not met. Error says which.
	Unready Outcome = "unready"
	// Lost is a job that never reported. Only the control plane records it.
	Lost Outcome = "lost"
)

// MaxError bounds Result.Error in bytes. The log has the rest.
const MaxError = 8 << 10

// Result is a runner's last word.
type Result struct {
	Outcome Outcome `json:"outcome"`
	Error   string  `json:"error,omitempty"`
	// Errors are the engine's, if they failed the job. Warnings are those of a plan.
	Errors   plan.Diagnostics `json:"errors,omitzero"`
	Warnings plan.Diagnostics `json:"warnings,omitzero"`
	// Outdated says what made a plan Stale, if the state did not, as in "Stepform was upgraded".
	Outdated string `json:"outdated,omitempty"`
	// Facts and Engine come from every job that planned.
	Facts  plan.Facts `json:"facts,omitzero"`
	Engine Engine     `json:"engine,omitzero"`
	// Digest is "sha256:" and the hash of ObjectBundle. Only a plan with changes has one.
	Digest string `json:"digest,omitempty"`
	// Outputs hashes the stack's outputs, after an apply or a plan without changes.
	Outputs string `json:"outputs,omitempty"`
	// Bindings are the plan.Bindings of a plan for a stack's own backend.
	Bindings string `json:"bindings,omitempty"`
	// SecretPaths is where an apply of the plan puts secrets without marks.
	SecretPaths plan.SecretPaths `json:"secret_paths,omitempty"`
	// State is the state that a plan began with, before any refresh, or the one that an
	// apply left. With ErroredState it is the one that the apply could not write.
	State State `json:"state,omitzero"`
	// Former is the state that a migration copied.
	Former plan.StateMark `json:"former,omitzero"`
	// ErroredState is true when ObjectErroredState was uploaded.
	ErroredState bool `json:"errored_state,omitempty"`
	// Unsaved has addresses that a failed apply created, and that its state lacks.
	Unsaved []string `json:"unsaved,omitempty"`
	// Exported is true when ObjectExports was uploaded.
	Exported bool `json:"exported,omitempty"`
	// Unmet is the index in Work.WaitFor of the condition that made the job Unready.
	Unmet int    `json:"unmet,omitempty"`
	Notes []Note `json:"notes,omitempty"`
}

// MaxUnsaved keeps a result, and the record that takes it in, small.
const MaxUnsaved = 200

// State is a stack's state as a job found it.
type State struct {
	plan.StateMark
	// Own is true when init chose a backend of the stack's own, which a script may have written.
	Own bool `json:"own,omitempty"`
}

// Object names one of a job's files in the object store.
type Object string

// The objects, and who writes them.
const (
	// ObjectSource is a gzipped tar from the checkout: the .git of a shallow clone,
	// less ObjectTree. In format 1 it had the commit's files instead.
	ObjectSource       Object = "source.tar.gz"
	ObjectFormerSource Object = "former.tar.gz"
	ObjectFindings     Object = "findings.json"
	// ObjectBundle is the saved plan with what planning changed in the tree.
	ObjectBundle Object = "bundle.tar.gz"
	// ObjectPlan is the engine's JSON plan, gzipped. It has secrets in clear.
	ObjectPlan Object = "plan.json.gz"
	// ObjectSummary is a plan.Summary.
	ObjectSummary      Object = "summary.json"
	ObjectErroredState Object = "errored.tfstate"
	// ObjectFormerState and ObjectFormerTree are for a migration, with ObjectFormerSource.
	ObjectFormerState Object = "former.tfstate"
	ObjectFormerTree  Object = "former-tree.tar.gz"
	// ObjectPolicies has the Rego and data of the default branch, from the checkout.
	ObjectPolicies Object = "policies.json"
	// ObjectExports has each Export by name, from an apply or a deploy's plan without changes.
	ObjectExports Object = "exports.json"
)

// Scripted is the part of Work that flows, conditions and inputs decide.
type Scripted struct {
	// Flow is the flow's name, and Hooks are this job's scripts.
	Flow  string     `json:"flow,omitempty"`
	Hooks flow.Hooks `json:"hooks,omitzero"`
	// Check makes a plan job restore the saved plan with Work.Digest, run Hooks on it, and plan nothing.
	Check bool `json:"check,omitempty"`
	// SavePlan has a plan saved even if it changes nothing.
	SavePlan bool `json:"save_plan,omitempty"`
	// WaitFor has the probes and ECS services to try, once each, before planning.
	WaitFor []flow.Condition `json:"wait_for,omitempty"`
	// Inputs has upstream outputs, by the name of the variable that each feeds.
	Inputs Exports `json:"inputs,omitempty"`
}

// Exports has output values by name.
type Exports map[string]plan.Output

// Export is an output as ObjectExports has it.
type Export struct {
	plan.Output
	// From is the plan.StateVersion of the kept state that has this value.
	From string `json:"from,omitempty"`
}

// The limits on what scripts add to the report. MaxNote and MaxExports are in bytes.
const (
	MaxNotes   = 10
	MaxNote    = 4 << 10
	MaxExports = 256 << 10
)

// Note is text that a script added to the report.
type Note struct {
	Script string `json:"script,omitempty"`
	Text   string `json:"text"`
}

// ObjectUpload is someone's working tree as a gzipped tar. Only a checkout reads it.
const ObjectUpload Object = "upload.tar.gz"

// The limits on an uploaded working tree: in bytes as it is sent, in bytes
// once it is unpacked, and in files.
const (
	MaxUpload         = 100 << 20
	MaxUploadUnpacked = 500 << 20
	MaxUploadFiles    = 100_000
)

// ObjectUnmarked lists the job's secrets that ObjectPlan holds, where the engine
// may not have marked them. A plan that holds none has no such object.
const ObjectUnmarked Object = "unmarked.json"

// RouteTree takes a TreeRequest from a checkout, and gives a Link. The checkout
// reads what is stored first, and writes only a tree that is missing or damaged.
const RouteTree = "/v1/tree"

// ObjectTree has the Git objects of a commit's tree, as a gzipped tar. It is stored
// once for its content. Unpacked over ObjectSource, it completes a shallow clone.
const ObjectTree Object = "tree.tar.gz"

// TreeRequest names a tree by the digest of its ObjectTree.
type TreeRequest struct {
	Digest string `json:"digest"`
	Write  bool   `json:"write,omitempty"`
}

var digestForm = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^sha256:[0-9a-f]{64}$`) })

// Valid reports whether the digest is well formed.
func (t TreeRequest) Valid() bool { return digestForm().MatchString(t.Digest) }
