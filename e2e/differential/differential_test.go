package differential

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit"
)

func TestMain(m *testing.M) { h.Main(m) }

// Each side's home has these for provisioners: a directory to write to, and a file from long ago.
const witnessDir, oldFile = "witness", "old"

const commits = 3

// quickSeeds are those of an ordinary run.
var quickSeeds = []uint64{2, 3, 4, 5, 18, 23}

func TestStepformDoesWhatTheEngineDoes(t *testing.T) {
	locks := map[string]string{}
	for name, program := range testkit.Engines {
		m := testkit.NewModule(t, testkit.Program(t, program), testkit.ProviderMirror(t))
		m.Write("provider \"null\" {}\nprovider \"archive\" {}\n")
		m.Run("init")
		locks[name] = string(readFile(t, filepath.Join(m.Dir, ".terraform.lock.hcl")))
	}
	for _, seed := range h.Seeds(t, "STEPFORM_REPOSITORIES", quickSeeds...) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			compare(t, seed, locks[engineOf(seed)])
		})
	}
}

func TestTheQuickSeedsHaveEveryFeature(t *testing.T) {
	used := map[string]bool{}
	for _, seed := range quickSeeds {
		r := generate(seed, "/states", "")
		maps.Copy(used, r.used)
		if again := generate(seed, "/states", ""); !maps.Equal(r.files, again.files) {
			t.Errorf("seed %d does not repeat", seed)
		}
	}
	for _, f := range features {
		if !used[f.name] {
			t.Errorf("no quick seed has %s: choose others", f.name)
		}
	}
}

func compare(t *testing.T, seed uint64, lockFile string) {
	site := h.New(t, engineOf(seed))
	repo := generate(seed, t.TempDir(), lockFile)
	byHand := bare{t: t, site: site, repo: repo, home: t.TempDir(), states: t.TempDir()}
	for _, home := range []string{site.Home, byHand.home} {
		must(t, os.Mkdir(filepath.Join(home, witnessDir), 0o755))
		must(t, os.WriteFile(filepath.Join(home, oldFile), nil, 0o644))
		must(t, os.Chtimes(filepath.Join(home, oldFile), time.Time{}, time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)))
	}
	var story strings.Builder
	defer func() {
		if t.Failed() {
			t.Logf("repeat it with: STEPFORM_SEED=%d go test ./e2e/differential\n%s", seed, &story)
		}
	}()

	var earlier map[string]file
	var shell h.Shell
	for commit, what := 1, []string{"add everything"}; commit <= commits; commit++ {
		if commit > 1 {
			what = repo.change()
		}
		fmt.Fprintf(&story, "\n=== commit %d: %s\nenvironment: %s\n%s", commit, strings.Join(what, "; "), asEnvironment(repo.environment), describe(earlier, repo.files))
		writeFiles(t, site.Dir, earlier, repo.files)
		site.Commit(nil)
		earlier, shell = maps.Clone(repo.files), site.With(asEnvironment(repo.environment)...)
		if compareCommit(t, shell, byHand); t.Failed() {
			return
		}
	}
	for _, s := range anyRun(t, shell, "run", "--all", "--plan-only").Stacks {
		if s.Status != run.Unchanged && s.Path != heldPath {
			t.Errorf("after its apply, %s is %s: %s %s", s.Path, s.Status, s.Counts, s.Error)
		}
	}
}

// anyRun takes any exit status, since a held stack fails its run.
func anyRun(t *testing.T, shell h.Shell, args ...string) h.Run {
	t.Helper()
	r := h.Decode[h.Run](t, shell.Start(t, append(args, "--json")...).Wait(t))
	if r.ID == "" || len(r.Stacks) == 0 && r.Status != run.Succeeded {
		t.Fatalf("stepform %s: %s", strings.Join(args, " "), r)
	}
	return r
}

func compareCommit(t *testing.T, shell h.Shell, byHand bare) {
	shown := shell.Show(t, anyRun(t, shell, "run", "--yes").ID)
	statuses, plans := h.Stacks{}, map[string]plan.Summary{}
	for _, s := range shown.Stacks {
		statuses[s.Path], plans[s.Path] = s.Status, plan.Summary{Facts: plan.Facts{Counts: s.Counts}}
	}
	for _, p := range shown.Plans {
		p.Counts = plans[p.Path].Counts
		plans[p.Path] = p.Summary
	}
	for _, s := range byHand.repo.stacks() {
		status, selected := statuses[s.name()]
		if s.held != "" {
			h.Contains(t, string(readFile(t, filepath.Join(testkit.Root(), "docs", "stacks.md"))), s.held)
			if selected && status != run.Blocked {
				t.Errorf("%s should be held (%s) in %s", s.name(), s.held, shown)
			}
			continue
		}
		want := byHand.deploy(s)
		switch {
		case !selected && want.Changes:
			t.Fatalf("%s was left with nothing to do, and by hand it has %s", s.name(), want.Counts)
		case selected && !status.Clean():
			t.Fatalf("%s applies by hand, and not in %s", s.name(), shown)
		}
		agree(t, "the plan of "+s.name(), ofPlan(want), ofPlan(plans[s.name()]))

		var stored []byte
		if s.ownBackend {
			stored = readFile(t, stateFile(byHand.repo.states, s))
		} else {
			stored = []byte(shell.Text(t, h.Done, "state", "pull", s.name()).Stdout)
		}
		agree(t, "the state of "+s.name(), ofState(t, readFile(t, stateFile(byHand.states, s))), ofState(t, stored))
	}
	agree(t, "what provisioners saw", witnessed(t, byHand.home), witnessed(t, byHand.site.Home))
}

// writeFiles turns a working copy with the earlier files into one with the new.
func writeFiles(t *testing.T, dir string, earlier, files map[string]file) {
	for name, was := range earlier {
		if files[name] != was {
			must(t, os.Remove(filepath.Join(dir, name)))
		}
	}
	for name, f := range files {
		if f == earlier[name] {
			continue
		}
		name = filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(name), 0o755))
		switch {
		case f.link != "":
			must(t, os.Symlink(f.link, name))
		case f.executable:
			must(t, os.WriteFile(name, []byte(f.text), 0o755))
		default:
			must(t, os.WriteFile(name, []byte(f.text), 0o644))
		}
	}
}
