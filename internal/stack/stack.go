// Package stack says what a stack is: its name, its state, and how two catalogs
// of them compare. It does no I/O: package discover reads them from a commit.
package stack

import "github.com/stepform/stepform/internal/flow"

// ConfigFile is the path of a repository's settings.
const ConfigFile = "stepform.yaml"

// MaxStacks is the most that a repository may hold. A run gives each stack a
// child execution, and a Distributed Map runs at most this many at once.
const MaxStacks = 10000

// MaxParts is enough of a sample to tell how alike two stacks are.
const MaxParts = 64

// MaxFileSize bounds, in bytes, a file that has to be parsed. A stack with a larger one fails.
const MaxFileSize = 8 << 20

// Stack is a root module with its own state. Every path in it is relative to
// the repository's root, with forward slashes; the root itself is ".".
type Stack struct {
	// Name is "envs/prod", or "envs/prod@eu" for one of a directory's workspaces.
	Name string `json:"path"`
	Dir  string `json:"dir"`
	// Workspace is the engine's workspace to select. Empty means the default.
	Workspace string `json:"workspace,omitempty"`
	// Fingerprint hashes everything in Git that the stack reads, and its settings.
	Fingerprint string `json:"fingerprint"`
	// Shape hashes the stack's own files and workspace but not its location,
	// so that it survives a move of the directory, also to another depth.
	Shape string `json:"shape,omitempty"`
	// Content hashes, without their paths, its var files and what it reads outside its own directory.
	Content string `json:"content,omitempty"`
	// Parts has sorted, short hashes of up to MaxParts of what makes the stack itself: the
	// addresses and bodies of its blocks, its var files and its variables.
	Parts []string `json:"parts,omitempty"`
	// ReadsWorkspace is true when its configuration reads terraform.workspace.
	ReadsWorkspace bool `json:"reads_workspace,omitempty"`
	// Imports is true when the root module has an import block.
	Imports bool `json:"imports,omitempty"`

	// Engine is "terraform" or "opentofu". Empty means whichever is installed.
	Engine string `json:"engine,omitempty"`
	// Version constrains the engine, in the syntax of required_version.
	Version  string   `json:"version,omitempty"`
	VarFiles []string `json:"var_files,omitempty"`
	// BackendFiles and BackendConfig complete a partial backend block.
	BackendFiles  []string          `json:"backend_files,omitempty"`
	BackendConfig map[string]string `json:"backend_config,omitempty"`
	State         State             `json:"state"`

	// After names the stacks that apply first. These edges never form a cycle.
	After []string `json:"after,omitempty"`
	// Reads lists the kept states that the stack reads from a local path.
	Reads []Read `json:"reads,omitempty"`

	// Modules has the registry modules that it calls, each as a source with a
	// host and, after a space, any version constraint.
	Modules []string `json:"modules,omitempty"`

	// Declared names the root module's variables, but for the ephemeral ones.
	Declared []string `json:"declared,omitempty"`
	// Variables and Env are the repository's literal values, below the operator's.
	Variables map[string]string `json:"variables,omitempty"`
	Env       map[string]string `json:"env,omitempty"`
	// Flow is nil for the plain one: plan, the operator's gates, apply.
	Flow    *flow.Flow       `json:"flow,omitempty"`
	WaitFor []flow.Condition `json:"wait_for,omitempty"`
	// Inputs come from stacks in After. Exports names the outputs that other
	// stacks take from this one, and counts towards its fingerprint.
	Inputs  []flow.Input `json:"inputs,omitempty"`
	Exports []string     `json:"exports,omitempty"`

	// Held says why the stack cannot run yet, with advice.
	Held string `json:"held,omitempty"`
	// Mistaken is true when that is an error in stepform.yaml.
	Mistaken bool `json:"mistaken,omitempty"`
	// Error says what does not parse, with file and line. The stack fails.
	Error string `json:"error,omitempty"`
}

// State says where a stack's state lives.
type State struct {
	// Backend is the backend's type, or empty when there is none.
	Backend string `json:"backend,omitempty"`
	// Key is equal for two stacks exactly when they use one state. It is empty
	// when the configuration does not say enough to tell.
	Key string `json:"key,omitempty"`
	// Address is as much as Git says of where the default workspace's state
	// would be. It is empty when that state's name is unknown, or it is Kept.
	Address string `json:"address,omitempty"`
	// Kept is true when Stepform keeps the state.
	Kept bool `json:"kept,omitempty"`
	// LocalPath is the file in which a plain engine would keep a Kept state.
	LocalPath string `json:"local_path,omitempty"`
}

// Read is a terraform_remote_state that reads the kept state of Stack at Path.
type Read struct {
	Stack string `json:"stack"`
	Path  string `json:"path"`
}

// ReadStacks names the stacks in Reads.
func (s Stack) ReadStacks() (names []string) {
	for _, read := range s.Reads {
		names = append(names, read.Stack)
	}
	return names
}

// Catalog is what discovery found at one commit.
type Catalog struct {
	Commit string `json:"commit"`
	// Stacks is sorted by name.
	Stacks  []Stack   `json:"stacks"`
	LeftOut []LeftOut `json:"left_out,omitempty"`
	// Backendless has the name and Parts of each directory that is left out for having no
	// backend, where a stack's state could have moved to one.
	Backendless []Stack `json:"backendless,omitempty"`
	// Unlisted has left-out directories by the Address of their state.
	Unlisted map[string]string `json:"unlisted,omitempty"`
	// Flows has the repository's flows by name, for a run that asks for one.
	Flows map[string]flow.Flow `json:"flows,omitempty"`
	// Policies repeats the repository's directories of Rego.
	Policies []string `json:"policies,omitempty"`
	// Exclude repeats the repository's exclude patterns.
	Exclude []string `json:"exclude,omitempty"`
	// Submodules lists the directories into which discovery cannot see.
	Submodules []string `json:"submodules,omitempty"`
	Warnings   []string `json:"warnings,omitempty"`
	// UnknownPaths has, by file and line, the stacks without a watch that read a path which could lead anywhere.
	UnknownPaths map[string][]string `json:"-"`
	// Uncommitted has advice, by name, for the stacks for which the engine would load a file
	// of the working copy that the commit lacks. A job would plan without that file.
	Uncommitted map[string]string `json:"-"`
}

// LeftOut is a directory that has configuration files and is not a stack.
type LeftOut struct {
	Dir    string `json:"path"`
	Reason string `json:"reason"`
}

// ChangeKind says how a stack differs between two commits.
type ChangeKind string

// The ways in which a stack can differ.
const (
	Added    ChangeKind = "added"
	Modified ChangeKind = "modified"
	Removed  ChangeKind = "removed"
)

// Change is one affected stack.
type Change struct {
	Name string     `json:"path"`
	Kind ChangeKind `json:"change"`
	// Because lists the changed files that the stack reads.
	Because []string `json:"because"`
	After   []string `json:"after"`
	Held    string   `json:"held,omitempty"`
	Error   string   `json:"error,omitempty"`
	// MovedFrom is the stack's former name, when it moved and kept its state.
	// Such a change is Modified, and the former name is not listed as Removed.
	MovedFrom string `json:"moved_from,omitempty"`
}

// RuleVariables are the variables of one rule in deployment.yaml.
type RuleVariables struct {
	Match     string            `json:"match"`
	Variables map[string]string `json:"variables,omitempty"`
	HasRoles  bool              `json:"has_roles,omitempty"`
}

// Unknown is the value of a variable that discovery may not see, such as a secret.
const Unknown = "\x00"

// Stateful has the directories that the store knows to be stacks.
type Stateful struct {
	// Kept have live kept state, and stay stacks unless they are excluded.
	Kept []string `json:"kept,omitempty"`
	// Known have had a deploy, and stay stacks without a backend.
	Known []string `json:"known,omitempty"`
}
