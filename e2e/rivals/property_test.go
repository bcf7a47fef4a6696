package rivals

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit"
)

const commits = 7

// TestNoResourceIsOrphanedCreatedTwiceOrDestroyedUnasked has a person who approves every
// plan unread, and knows only which directories they moved.
func TestNoResourceIsOrphanedCreatedTwiceOrDestroyedUnasked(t *testing.T) {
	t.Parallel()
	engines := testkit.EnginesFor(t)
	for _, seed := range h.Seeds(t, "STEPFORM_HISTORIES", 1, 2) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			s := h.New(t, engines[seed%uint64(len(engines))])
			s.Commit(nil)
			team := &team{Site: s, t: t, cloud: newCloud(t), dice: rand.New(rand.NewPCG(seed, 0)), stacks: map[string]*module{}, movedTo: map[string]string{}, swapped: map[string]string{}}
			team.serve()
			team.add()
			team.add()
			team.deploy()
			for range commits {
				for range 1 + team.dice.IntN(2) {
					team.edit()
				}
				team.deploy()
			}
		})
	}
}

// module is what a directory should have.
type module struct {
	objects []string
	// deployed counts the objects that earlier commits had.
	deployed int
	// backend names the file of its state, which is kept if that is empty.
	backend  string
	backends []string
	comment  string
	// input is an argument that every object has, and that changes in place.
	input string
	// killer names a resource whose first creation kills the engine.
	killer string
	// touched is true once this commit has moved or made it, and made for the latter.
	touched, made bool
}

type team struct {
	*h.Site
	t      *testing.T
	cloud  cloud
	dice   *rand.Rand
	server *h.Server
	ana    h.Shell
	serial int
	stacks map[string]*module
	// movedTo and swapped have the moves of this commit, and removed the objects of directories that were deleted.
	movedTo, swapped map[string]string
	removed          []string
	// gone has the directories that this commit has left.
	gone []string
}

func (w *team) name(prefix string) string {
	w.serial++
	return fmt.Sprint(prefix, w.serial)
}

func (w *team) serve() {
	if w.server != nil {
		w.server.Stop(w.t)
	}
	w.server = w.Serve(w.t, deployment(w.name("infra"), ", approval: none"))
	w.ana = w.server.As(w.t, admin)
	w.settle()
}

func (w *team) add() {
	backend := []string{"", w.name("backend")}[w.dice.IntN(2)]
	w.stacks[w.name("dir")] = &module{objects: []string{w.name("object")}, backend: backend, touched: true, made: true}
}

func (w *team) edit() {
	dirs := slices.Sorted(maps.Keys(w.stacks))
	dir := dirs[w.dice.IntN(len(dirs))]
	m := w.stacks[dir]
	other := dirs[w.dice.IntN(len(dirs))]
	switch action := w.dice.IntN(13); {
	case action == 0:
		w.t.Log("the repository is renamed")
		w.serve()
	case action == 1 && len(dirs) < 4:
		w.add()
	case m.touched:
	case action == 2 && len(dirs) > 1:
		w.t.Log(dir, "is deleted")
		w.removed, w.gone = append(w.removed, m.objects[:m.deployed]...), append(w.gone, dir)
		delete(w.stacks, dir)
	case action == 3 && m.killer == "":
		w.t.Log("the next apply of", dir, "is killed")
		m.objects, m.killer = append(m.objects, w.name("object")), w.name("killer")
		must(w.t, os.WriteFile(filepath.Join(w.cloud.dir, m.killer), nil, 0o600))
	case action == 10:
		m.input = w.name("input")
		w.t.Log("the blocks of", dir, "are edited")
	case action > 10 && other != dir && !w.stacks[other].touched && m.killer+w.stacks[other].killer == "":
		w.t.Log(dir, "and", other, "swap")
		m.touched, w.stacks[other].touched, w.swapped[dir] = true, true, other
		w.stacks[dir], w.stacks[other] = w.stacks[other], m
	case action <= 6:
		choices := slices.DeleteFunc(append([]string{"", w.name("backend")}, m.backends...), func(b string) bool { return b == m.backend })
		m.backends, m.backend = append(m.backends, m.backend), choices[w.dice.IntN(len(choices))]
		m.objects = append(m.objects, w.name("object"))
		w.t.Logf("%s takes the backend %q", dir, m.backend)
	default:
		to := w.name("dir")
		delete(w.stacks, dir)
		w.stacks[to], w.movedTo[dir], w.gone, m.touched = m, to, append(w.gone, dir), true
		if w.dice.IntN(2) == 0 {
			m.comment = w.name("# edit")
		}
		if w.dice.IntN(3) == 0 {
			m.input = w.name("input")
		}
		vacated := ""
		if m.backend != "" && w.dice.IntN(2) == 0 {
			// Its key is named after its directory.
			vacated, m.backend, m.backends = m.backend, w.name("backend"), nil
		}
		if w.dice.IntN(3) == 0 {
			w.stacks[dir] = &module{objects: []string{w.name("object")}, backend: vacated, touched: true, made: true}
		}
		w.t.Logf("%s moves to %s; comment %q; input %q; leaves the backend %q; name used again: %t", dir, to, m.comment, m.input, vacated, w.stacks[dir] != nil)
	}
}

func (w *team) commit() {
	// A killed OpenTofu has not saved its last 20 seconds, by hand or here, so it is only interrupted.
	signal := map[string]string{h.Terraform: "KILL", h.OpenTofu: "INT"}[w.Engine]
	for _, dir := range w.gone {
		must(w.t, os.RemoveAll(filepath.Join(w.Dir, dir)))
	}
	// A directory with no state yet is a stack beside those with backends only if it is listed.
	files := h.Files{"stepform.yaml": "version: 1\nstacks:\n"}
	for _, dir := range slices.Sorted(maps.Keys(w.stacks)) {
		m := w.stacks[dir]
		text := m.comment + "\n" + w.cloud.objects(m.objects...)
		if m.input != "" {
			text = strings.ReplaceAll(text, "  triggers_replace =", fmt.Sprintf("  input = %q\n  triggers_replace =", m.input))
		}
		if m.backend != "" {
			text += w.cloud.backend(m.backend)
		}
		if m.killer != "" {
			text += fmt.Sprintf("resource \"terraform_data\" \"killer\" {\n  depends_on = [terraform_data.%s]\n"+
				"  provisioner \"local-exec\" { command = \"if rm %s/%s; then sleep 1; kill -%s $PPID; fi\" }\n}\n",
				strings.Join(m.objects, ", terraform_data."), w.cloud.dir, m.killer, signal)
		}
		if files[dir+"/main.tf"] = text; m.made {
			files["stepform.yaml"] += "  - {path: " + dir + "}\n"
		}
	}
	if strings.HasSuffix(files["stepform.yaml"], "stacks:\n") {
		files["stepform.yaml"] = "version: 1\n"
	}
	w.Commit(files)
}

func (w *team) settle() {
	h.Eventually(w.t, "the runs to rest", func() bool {
		runs := w.ana.Runs(w.t)
		return len(runs) == 0 || runs[0].Status != run.Running
	})
}

// deploy commits, and does what it is told until all is applied.
func (w *team) deploy() {
	w.commit()
	for round := 0; ; round++ {
		before := w.cloud.log()
		r := h.Decode[h.Run](w.t, w.ana.Start(w.t, "run", "--json").Wait(w.t))
		if i := slices.IndexFunc(w.cloud.log()[len(before):], func(event string) bool { return event[0] == '-' }); i >= 0 {
			w.t.Fatalf("%s before any approval in %s", w.cloud.log()[len(before)+i], r)
		}
		if r.Status == run.Waiting {
			r = h.Decode[h.Run](w.t, w.ana.Start(w.t, "approve", r.ID, "--json").Wait(w.t))
		}
		if w.t.Log(r); r.Status == run.Succeeded {
			break
		} else if round == 8 {
			w.t.Fatalf("nothing resolves %s", r)
		}
		w.respond(r)
	}
	w.check()
	for _, m := range w.stacks {
		m.touched, m.made, m.deployed = false, false, len(m.objects)
	}
	w.gone = nil
}

func (w *team) respond(r h.Run) {
	moved := false
	say := func(moves map[string]string, flags ...string) {
		for _, from := range slices.Sorted(maps.Keys(moves)) {
			for _, s := range r.Stacks {
				// A directory without a backend may be no stack until it has the state.
				if (s.Path == moves[from] || s.Path == from) && strings.Contains(s.Error, "may have moved") {
					if printed := r.String(); !strings.Contains(printed, "move "+from+" "+moves[from]) && !strings.Contains(printed, "move "+moves[from]+" "+from+" --swap") {
						w.t.Fatalf("no message gives the move from %s to %s", from, moves[from])
					}
					w.ana.Text(w.t, h.Done, append([]string{"state", "move", from, moves[from]}, flags...)...)
					moved = true
					break
				}
			}
		}
		clear(moves)
	}
	say(w.movedTo)
	say(w.swapped, "--swap")
	for _, s := range r.Stacks {
		switch {
		case s.Status == run.Failed:
			w.ana.Start(w.t, "state", "unlock", s.Path).Wait(w.t)
		case s.Status != run.Blocked:
		case !strings.Contains(s.Error, "may have moved"):
			resolve(w.t, w.ana, r, s.Path, "migrate")
		case !moved:
			w.ana.Text(w.t, h.Done, remedies(w.t, r, s.Path)[1]...)
		}
	}
}

// check holds the cloud to the branch, and each state to its directory.
func (w *team) check() {
	var events []string
	for _, name := range w.removed {
		events = append(events, "+"+name, "-"+name)
	}
	for dir, m := range w.stacks {
		for _, name := range m.objects {
			events = append(events, "+"+name)
		}
		raw, _ := os.ReadFile(w.cloud.file(m.backend))
		if m.backend == "" {
			raw = []byte(w.ana.Text(w.t, h.Done, "state", "pull", dir).Stdout)
		}
		if got := slices.Sorted(slices.Values(objectsIn(w.t, string(raw)))); !slices.Equal(got, slices.Sorted(slices.Values(m.objects))) {
			w.t.Fatalf("the state of %s has %v, want %v", dir, got, m.objects)
		}
	}
	w.cloud.want(w.t, events...)
	clear(w.movedTo)
	clear(w.swapped)
}
