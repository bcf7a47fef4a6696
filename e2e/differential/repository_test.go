package differential

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"path/filepath"
	"slices"
	"strings"

	h "github.com/stepform/stepform/e2e/harness"
)

// file is a regular file, or with link set a symbolic link.
type file struct {
	text, link string
	executable bool
}

// repository is what a seed makes. It does no I/O, so the seed alone decides it.
type repository struct {
	*rand.Rand
	engine string
	files  map[string]file
	roots  []*root
	// environment has the caller's TF_VAR_ variables, without that prefix.
	environment map[string]string
	// states is the directory of the local backends that are outside the repository.
	states string
	// lockFile has the null and archive providers, as the engine writes it.
	lockFile string
	// readsAll is true once a root module reads the whole repository.
	readsAll bool
	edits    []edit
	// used names the features that it has.
	used  map[string]bool
	words int
}

// edit is something that a later commit can do, once.
type edit struct {
	what string
	do   func()
}

// root is a root module. Its exported fields are its entry in stepform.yaml.
type root struct {
	Path          string            `json:"path"`
	Workspaces    []string          `json:"workspaces,omitempty"`
	VarFiles      []string          `json:"var_files,omitempty"`
	BackendConfig map[string]string `json:"backend_config,omitempty"`
	Variables     map[string]string `json:"variables,omitempty"`
	Inputs        map[string]input  `json:"inputs,omitempty"`

	// id is unique, and fit for any name.
	id         string
	ownBackend bool
	// reads is a root whose kept state it reads with terraform_remote_state.
	reads *root
	// held is the row of "Held stacks" in docs/stacks.md that fits it, if one does.
	held string
}

type input struct {
	Stack  string `json:"stack"`
	Output string `json:"output"`
}

// stack is a root module in one workspace. That is empty if it has none.
type stack struct {
	*root
	workspace string
}

func (s stack) name() string {
	if s.workspace == "" || s.workspace == "default" {
		return s.Path
	}
	return s.Path + "@" + s.workspace
}

// stacks lists upstreams first.
func (r *repository) stacks() (all []stack) {
	for _, root := range r.roots {
		if len(root.Workspaces) == 0 {
			all = append(all, stack{root, ""})
		}
		for _, workspace := range root.Workspaces {
			all = append(all, stack{root, workspace})
		}
	}
	return all
}

func engineOf(seed uint64) string { return []string{h.Terraform, h.OpenTofu}[seed%2] }

func generate(seed uint64, states, lockFile string) *repository {
	r := &repository{
		Rand: rand.New(rand.NewPCG(seed, 0)), engine: engineOf(seed), states: states, lockFile: lockFile,
		files: map[string]file{}, environment: map[string]string{}, used: map[string]bool{},
	}
	r.put(".gitignore", ".terraform/\n.build/\n*.tfstate\n")
	r.data("README.md")
	dirs := []string{"app", "envs/prod", "envs/prod/db", "équipe infra/it's here", "services/web/live", "."}
	for i, at := range r.Perm(len(dirs))[:1+r.IntN(2)] {
		s := &root{Path: dirs[at], id: fmt.Sprint("s", i)}
		r.roots = append(r.roots, s)
		r.base(s)
		for _, f := range features {
			if r.IntN(100) < f.percent && f.add(r, s) {
				r.used[f.name] = true
			}
		}
	}
	if r.IntN(5) == 0 {
		r.used["held"] = true
		r.heldRoot()
	}
	r.writeConfig()
	return r
}

// change makes the next commit's edits, and names them. Most commits have one,
// so that nothing else selects the stack that it changes.
func (r *repository) change() (what []string) {
	for range min(len(r.edits), pick(r, 1, 1, 2, 4)) {
		at := r.IntN(len(r.edits))
		e := r.edits[at]
		r.edits = slices.Delete(r.edits, at, at+1)
		e.do()
		what = append(what, e.what)
	}
	r.writeConfig()
	return what
}

func (r *repository) writeConfig() {
	// JSON is YAML, and these types always encode.
	text, _ := json.MarshalIndent(struct {
		Version int     `json:"version"`
		Engine  string  `json:"engine"`
		Stacks  []*root `json:"stacks"`
	}{1, r.engine, r.roots}, "", "  ")
	r.put("stepform.yaml", string(text)+"\n")
}

func pick[T any](r *repository, choices ...T) T { return choices[r.IntN(len(choices))] }

func (r *repository) sometimes() bool { return r.IntN(2) == 0 }

// word returns one that the repository does not have yet.
func (r *repository) word() string {
	r.words++
	return fmt.Sprint("w", r.words)
}

func (r *repository) later(what string, do func()) { r.edits = append(r.edits, edit{what, do}) }

func (r *repository) put(name, text string) { r.files[path.Clean(name)] = file{text: text} }

func (r *repository) link(name, target string) {
	r.files[path.Clean(name)] = file{link: relative(path.Dir(name), target)}
}

// editable adds a file in which each %s is a new word, and has others after a later edit.
func (r *repository) editable(name, format string) {
	name = path.Clean(name)
	write := func() {
		f := r.files[name]
		f.text = strings.ReplaceAll(format, "%s", r.word())
		r.files[name] = f
	}
	if _, exists := r.files[name]; !exists {
		write()
		r.later("edit "+name, write)
	}
}

// data adds a text file that any attribute would change.
func (r *repository) data(name string) { r.editable(name, "%s\n$Id$\n$Format:%H$\n") }

// observe makes an expression's value show in a root's plan and state.
func (r *repository) observe(s *root, name, expression string) {
	block := pick(r,
		"resource \"terraform_data\" %q {\n  input = %s\n}\n",
		"resource \"terraform_data\" %q {\n  triggers_replace = %s\n}\n",
		"output %q {\n  value = %s\n}\n")
	r.put(s.in(name+".tf"), fmt.Sprintf(block, name, expression))
}

// appendTo adds text to a file that exists.
func (r *repository) appendTo(name, text string) { r.put(name, r.files[path.Clean(name)].text+text) }

// in returns the path in the repository of one in the root module.
func (s *root) in(name string) string { return path.Join(s.Path, name) }

// to returns the way from the root module to a path in the repository.
func (s *root) to(name string) string { return relative(s.Path, name) }

func relative(from, to string) string {
	// Both are in the repository, so there is always a way.
	way, _ := filepath.Rel(from, to)
	return way
}

// describe prints the files that differ from those of an earlier commit.
func describe(earlier, files map[string]file) string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(files)) {
		switch f := files[name]; {
		case f == earlier[name]:
		case f.link != "":
			fmt.Fprintf(&text, "--- %q -> %q\n", name, f.link)
		case f.executable:
			fmt.Fprintf(&text, "--- %q, executable\n%s", name, f.text)
		default:
			fmt.Fprintf(&text, "--- %q\n%s", name, f.text)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(earlier)) {
		if _, kept := files[name]; !kept {
			fmt.Fprintf(&text, "--- %q is deleted\n", name)
		}
	}
	return strings.ReplaceAll(text.String(), "\r", `\r`)
}
