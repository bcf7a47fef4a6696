package discover

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/testkit"
)

func TestMain(m *testing.M) {
	// These are defaults: flags on the command line are parsed later, and win.
	for name, value := range map[string]string{"rapid.seed": "4", "rapid.checks": "60", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

// importCommits adds a commit for each set of files, without a working copy, and returns the last.
func importCommits(t testing.TB, repo *testkit.Repo, branch string, commits ...files) string {
	var script strings.Builder
	for _, content := range commits {
		fmt.Fprintf(&script, "commit refs/heads/%s\ncommitter Test <test@example.com> 0 +0000\ndata 0\n", branch)
		for _, name := range slices.Sorted(maps.Keys(content)) {
			text, link := strings.CutPrefix(content[name], "-> ")
			if text == gone {
				fmt.Fprintf(&script, "D %s\n", name)
			} else {
				fmt.Fprintf(&script, "M %s inline %s\ndata %d\n%s\n", map[bool]string{true: "120000", false: "100644"}[link], name, len(text), text)
			}
		}
	}
	cmd := exec.Command("git", "fast-import", "--quiet", "--force")
	cmd.Dir, cmd.Env, cmd.Stdin = repo.Dir, []string{"PATH=" + os.Getenv("PATH")}, strings.NewReader(script.String())
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("git fast-import: %v\n%s", err, out)
	}
	return branch
}

// model is a generated repository that knows, by construction, what each directory reads.
type model struct {
	files  files
	stacks []string
	reads  map[string][]string
	// vague marks the directories with a computed path, which may read more.
	vague map[string]bool
}

func generate(t *rapid.T) model {
	m := model{files: files{}, reads: map[string][]string{}, vague: map[string]bool{}}
	place := func(label string) string {
		return path.Join(rapid.SampledFrom([]string{".", "envs", "a b/é", "s0", "x/y/z"}).Draw(t, "parent"), label)
	}
	var data, modules []string
	for i := range rapid.IntRange(1, 4).Draw(t, "data") {
		data = append(data, place(fmt.Sprintf("d%d/f.txt", i)))
		m.files[data[i]] = "#"
	}
	moduleCount := rapid.IntRange(0, 4).Draw(t, "modules")
	for i := range moduleCount + rapid.IntRange(1, 5).Draw(t, "stacks") {
		dir, config := place(fmt.Sprint("m", i)), resource
		if i >= moduleCount {
			dir, config = place(fmt.Sprint("s", i-moduleCount)), s3(fmt.Sprint(i))
			m.stacks = append(m.stacks, dir)
		}
		m.add(dir, "main.tf", config)
		m.files[dir+"/README.md"] = "#"
		for n := range rapid.IntRange(0, 3).Draw(t, "links") {
			if len(modules) > 0 && rapid.Bool().Draw(t, "calls") {
				m.call(t, dir, n, rapid.SampledFrom(modules).Draw(t, "module"))
			} else {
				m.read(t, dir, n, rapid.SampledFrom(data).Draw(t, "file"))
			}
		}
		if i < moduleCount {
			modules = append(modules, dir)
		}
	}
	return m
}

func (m model) add(dir, name, text string) {
	m.files[dir+"/"+name] = text
	m.reads[dir] = append(m.reads[dir], dir+"/"+name)
}

func (m model) call(t *rapid.T, dir string, n int, module string) {
	source := "./" + must(filepath.Rel(dir, module))
	switch rapid.IntRange(0, 2).Draw(t, "form") {
	case 0:
		m.add(dir, fmt.Sprint(n, ".tf.json"), fmt.Sprintf(`{"module": {"m%d": {"source": %q}}}`, n, source))
	case 1:
		m.add(dir, fmt.Sprint("link", n), "-> "+source)
		source = fmt.Sprint("./link", n)
		fallthrough
	default:
		m.add(dir, fmt.Sprint(n, ".tf"), fmt.Sprintf("module \"m%d\" {\nsource = %q\n}\n", n, source))
	}
	m.reads[dir] = append(m.reads[dir], m.reads[module]...)
	m.vague[dir] = m.vague[dir] || m.vague[module]
}

func (m model) read(t *rapid.T, dir string, n int, file string) {
	relative := must(filepath.Rel(dir, file))
	form := rapid.SampledFrom([]string{
		output(`file("DIR/f.txt")`), output(`templatefile(format("%s/%s", "DIR", "f.txt"), {})`), output(`fileset("DIR", "*.txt")`),
		output(`[for n in ["f"] : filemd5(abspath("DIR/${n}.txt"))]`), block(`source_dir = "DIR"`), block(`command = "cat 'DIR/f.txt'"`),
		"locals {\nNAME = \"DIR\"\n}\n" + output(`file("${local.NAME}/f.txt")`), output(`file("DIR/${x.y.z}")`), output(`file("DIR/${x.y.z}/../f.txt")`),
		"-> " + relative,
	}).Draw(t, "form")
	m.add(dir, fmt.Sprint(n, ".tf"), strings.NewReplacer("DIR", "${path.module}/"+path.Dir(relative), "NAME", fmt.Sprint("l", n)).Replace(form))
	m.reads[dir] = append(m.reads[dir], file)
	m.vague[dir] = m.vague[dir] || strings.Contains(form, "x.y.z")
}

func TestNoStackIsMissed(t *testing.T) {
	t.Parallel()
	source := testkit.NewRepo(t)
	repo, count := must(git.Open(t.Context(), source.Dir)), 0
	rapid.Check(t, func(rt *rapid.T) {
		m, edit := generate(rt), files{}
		for _, name := range rapid.SliceOfN(rapid.SampledFrom(slices.Sorted(maps.Keys(m.files))), 1, 3).Draw(rt, "edits") {
			edit[name] = m.files[name] + "\n"
			if strings.HasPrefix(edit[name], "-> ") || path.Base(name) != "main.tf" && rapid.Bool().Draw(rt, "deletes") {
				edit[name] = gone
			}
		}
		count++
		head := importCommits(t, source, fmt.Sprint("b", count), m.files, edit)
		got := must(Outside{}.Affected(t.Context(), repo, head+"^", head))
		if want := strings.Join(sorted(m.stacks), " "); names(got.Base) != want || names(got.Head) != want {
			rt.Fatalf("found %q and %q, want %q", names(got.Base), names(got.Head), want)
		}
		for _, s := range got.Base.Stacks {
			want := slices.ContainsFunc(m.reads[s.Dir], func(file string) bool { return edit[file] != "" })
			selected := slices.ContainsFunc(got.Changes, func(c stack.Change) bool { return c.Name == s.Name })
			if fault := cmp.Or(s.Error, s.Held); fault != "" || want && !selected || selected && !want && !m.vague[s.Dir] {
				rt.Fatalf("%s: selected is %v, want %v %s\nedit: %q\nfiles: %q", s.Name, selected, want, fault, edit, m.files)
			}
		}
	})
}
