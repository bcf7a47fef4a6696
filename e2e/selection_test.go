package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit"
)

func TestAChangedInputReachesItsStack(t *testing.T) {
	t.Parallel()
	// Only OpenTofu reads every kind of file here.
	s := h.New(t, h.OpenTofu)
	inputs := func(text string) h.Files {
		return h.Files{
			"lib/inner/main.tf":       output(fmt.Sprintf("%q", text)),
			"config/literal.txt":      text,
			"config/envs/prod.tftpl":  text,
			"vars/x.auto.tfvars.json": fmt.Sprintf(`{"text": %q}`, text),
			"modules/shared.tf":       output(fmt.Sprintf("%q", text)),
			"json/main.tf.json":       fmt.Sprintf(`{"output": {"value": {"value": %q}}}`, text),
			"tofu/main.tofu":          output(fmt.Sprintf("%q", text)),
			"README.md":               text,
			"idle/README.md":          text,
		}
	}
	s.Write(h.Files{
		"stepform.yaml":     "version: 1\nstacks:\n  - {match: nested, watch: [other/**]}\n",
		"lib/outer/main.tf": "module \"m\" { source = \"../inner\" }\n" + output("module.m.value"),
		"nested/main.tf":    "module \"m\" { source = \"../lib/outer\" }\n" + output("module.m.value"),
		"literal/main.tf":   output(`file("${path.module}/../config/literal.txt")`),
		"computed/main.tf":  output(`templatefile("../config/envs/${substr("prod${sha1("x")}", 0, 4)}.tftpl", {})`),
		"vars/main.tf":      "variable \"text\" {}\n" + output("var.text"),
		"link-1/main.tf":    "", "link-2/main.tf": "",
		"from/main.tf": output(`"from"`), "from/moving.tf": `resource "terraform_data" "moving" {}`,
		"to/main.tf":   output(`"to"`),
		"idle/main.tf": output(`"idle"`),
	})
	for _, stack := range []string{"link-1", "link-2"} {
		check(t, os.Symlink("../modules/shared.tf", filepath.Join(s.Dir, stack, "shared.tf")))
	}
	selected := []string{"nested", "literal", "computed", "vars", "link-1", "link-2", "json", "tofu", "from", "to"}
	deploy(t, s, inputs("one"), append(selected, "idle")...)
	s.Git("mv", "from/moving.tf", "to/")
	r := deploy(t, s, inputs("two"), selected...)

	for row, stacks := range map[string][]string{
		"a module called by a module called by a stack changes": {"nested"},
		"a file read by file or templatefile changes":           {"literal", "computed"},
		"only x.auto.tfvars.json changes":                       {"vars"},
		"the target of a symlinked tf file changes":             {"link-1", "link-2"},
		"a stack made only of tf.json or tofu files":            {"json", "tofu"},
	} {
		t.Run(row, func(t *testing.T) {
			for _, stack := range stacks {
				pull(t, s.Shell, stack).wantValue(t, "two")
			}
		})
	}
	t.Run("a file moves from one stack to another", func(t *testing.T) {
		r.Has(t, "from", run.Applied, plan.Counts{Destroy: 1})
		r.Has(t, "to", run.Applied, plan.Counts{Add: 1})
	})
}

func TestSelectionByFingerprint(t *testing.T) {
	s := newSite(t)
	edit := func(stack, text string) h.Files { return h.Files{stack + "/main.tf": output(fmt.Sprintf("%q", text))} }
	// Once every commit is gone, only the origin says that this is the same project.
	s.Git("remote", "add", "origin", t.TempDir())
	s.Write(edit("a", "first"))
	s.Write(edit("b", "first"))
	first := deploy(t, s, edit("c", "first"), "a", "b", "c").Commit

	t.Run("two commits land at once", func(t *testing.T) {
		s.Commit(edit("a", "second"))
		s.Commit(edit("b", "second"))
		deploy(t, s, h.Files{"README.md": "The last commit touches no stack."}, "a", "b")
	})
	t.Run("a force push drops the edit to one stack", func(t *testing.T) {
		s.Git("reset", "-q", "--hard", first)
		s.Git("reflog", "expire", "--expire=now", "--all")
		s.Git("gc", "-q", "--prune=now")
		deploy(t, s, edit("b", "second"), "a")
		pull(t, s.Shell, "a").wantValue(t, "first")
	})
	t.Run("history that is squashed selects nothing", func(t *testing.T) {
		s.Git("reset", "-q", "--hard", s.Git("commit-tree", "-m", "Squash", "HEAD^{tree}"))
		s.Git("reflog", "expire", "--expire=now", "--all")
		s.Git("gc", "-q", "--prune=now")
		s.Run(t, h.Done, "run").Want(t, h.Stacks{})
	})
	t.Run("the branch edits a and main then edits b", func(t *testing.T) {
		s.Git("switch", "-q", "-c", "topic")
		s.Commit(edit("a", "topic"))
		s.Git("switch", "-q", "main")
		s.Commit(edit("b", "third"))
		s.Run(t, h.Done, "run", "--plan-only", "--rev", "topic", "--base", "main").Want(t, all(run.Planned, "a"))
	})
}

func TestAChangeAmong3001Files(t *testing.T) {
	s := newSite(t)
	base := s.Commit(h.Files{"a/main.tf": output(`"one"`), "z/main.tf": output(`"one"`)})
	files := h.Files{"z/main.tf": output(`"two"`)}
	for i := range 3000 {
		files[fmt.Sprintf("docs/%04d.md", i)] = ""
	}
	s.Commit(files)
	s.Run(t, h.Done, "run", "--plan-only", "--base", base).Want(t, all(run.Planned, "z"))
}

func TestSpacesAndAccentsInPaths(t *testing.T) {
	t.Parallel()
	const up, down = "envs/réseau privé", "envs/l'été à Paris"
	for engine := range testkit.Engines {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			s := h.New(t, engine, "équipe infra")
			s.Commit(h.Files{
				"stepform.yaml":                "version: 1\nstacks:\n  - {match: " + up + ", var_files: [mes réglages.tfvars]}\n",
				"modules/côté commun/main.tf":  `resource "null_resource" "a" {}`,
				up + "/main.tf":                "module \"m\" { source = \"../../modules/côté commun\" }\nvariable \"text\" {}\n" + holding("var.text"),
				up + "/mes réglages.tfvars":    `text = "déjà vu"`,
				down + "/fichier principal.tf": reading("réseau privé"),
			})
			r := s.Run(t, h.Waiting, "run", "--stack", "./"+up+"/", down)
			s.Run(t, h.Waiting, "approve", r.ID, up)
			s.Run(t, h.Done, "approve", r.ID, down).Want(t, all(run.Applied, up, down))
			h.Contains(t, s.Log(t, r.ID, down), "Apply complete!")
			pull(t, s.Shell, down).wantValue(t, "déjà vu")
		})
	}
}

func TestWorkspacesAndVarFiles(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		dir := t.TempDir()
		s.Commit(h.Files{
			"app/main.tf":   ownBackend(filepath.Join(dir, "default.tfstate")) + "variable \"size\" {}\n" + holding(`"${terraform.workspace} ${var.size}"`),
			"app/eu.tfvars": `size = "small"`, "app/us.tfvars": `size = "large"`,
		})
		h.Contains(t, s.Run(t, h.Failed, "run", "--yes").Want(t, all(run.Blocked, "app")).Stack(t, "app").Error, "terraform.workspace")

		deploy(t, s, h.Files{"stepform.yaml": fmt.Sprintf(`version: 1
stacks:
  - path: app
    workspaces: [eu, us]
    var_files: ["{workspace}.tfvars"]
    backend_config: {workspace_dir: %q}
`, dir)}, "app@eu", "app@us")
		deploy(t, s, h.Files{"app/us.tfvars": `size = "larger"`}, "app@us")
		for workspace, want := range map[string]string{"eu": "eu small", "us": "us larger"} {
			parseState(t, readFile(t, filepath.Join(dir, workspace, "terraform.tfstate"))).wantValue(t, want)
		}
	})
}

func TestOnlyTheStacksAtFaultAreStopped(t *testing.T) {
	s := newSite(t)
	dir := t.TempDir()
	own := func(file string) string { return ownBackend(filepath.Join(dir, file)) + output(`"one"`) }
	const call = "module \"m\" { source = \"../modules/broken\" }\n"
	s.Commit(h.Files{
		"twin-1/main.tf": own("shared"), "twin-2/main.tf": own("shared"),
		"modules/broken/main.tf": "locals {\n  a = 1\n  b = = 2\n}\n",
		"caller-1/main.tf":       own("caller-1") + call, "caller-2/main.tf": own("caller-2") + call,
		"good/main.tf": own("good"),
	})
	r := s.Run(t, h.Failed, "run", "--yes").Want(t, h.Stacks{
		"twin-1": run.Blocked, "twin-2": run.Blocked, "caller-1": run.Failed, "caller-2": run.Failed, "good": run.Applied,
	})
	t.Run("two stacks claim one state", func(t *testing.T) {
		h.Contains(t, r.Stack(t, "twin-1").Error, "same state", "twin-2")
		h.Contains(t, r.Stack(t, "twin-2").Error, "same state", "twin-1")
	})
	t.Run("a file does not parse", func(t *testing.T) {
		h.Contains(t, r.Stack(t, "caller-1").Error, "modules/broken/main.tf:3")
		s.Refused(t, "modules/broken/main.tf:3", "validate")
	})
	// Three of these stacks have the files that they had, and must not be forgotten.
	deploy(t, s, h.Files{"twin-2/main.tf": own("apart"), "modules/broken/main.tf": ""}, "twin-1", "twin-2", "caller-1", "caller-2")
}
