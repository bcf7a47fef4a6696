package e2e

import (
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/run"
)

func TestBadInputNamesItsCauseAndLosesNothing(t *testing.T) {
	s := newSite(t)
	t.Run("not a repository", func(t *testing.T) {
		s.In(s.Home).Refused(t, "not a Git repository", "run")
		s.Refused(t, "not a Git repository", "stacks", "--repo", s.Home)
	})
	t.Run("no commits", func(t *testing.T) {
		s.Refused(t, "no commits", "run")
		s.Refused(t, "no commits", "stacks")
	})

	waiting := propose(t, s, h.Files{"envs/prod/main.tf": value("one")}, "envs/prod")
	t.Run("an unknown revision", func(t *testing.T) {
		s.Refused(t, `"mian"`, "run", "--rev", "mian")
		s.Refused(t, `"mian"`, "run", "--base", "mian")
		s.Refused(t, `"mian"`, "affected", "--base", "mian")
	})
	t.Run("an unknown stack", func(t *testing.T) {
		for _, args := range [][]string{{"run", "--stack"}, {"approve", waiting.ID}, {"logs", waiting.ID}, {"state", "pull"}} {
			h.Contains(t, s.Text(t, h.Failed, append(args, "envs/prd")...).Stderr, `"envs/prd"`, "envs/prod")
		}
	})
	t.Run("an unknown run", func(t *testing.T) {
		s.Refused(t, "no run", "approve", "20200101-000000-000abcd")
	})
	t.Run("invalid HCL", func(t *testing.T) {
		s.Commit(h.Files{"envs/dev/main.tf": "locals {\n  a = = 1\n}\n"})
		h.Contains(t, s.Text(t, h.Failed, "run", "--stack", "envs/dev").Output(), "envs/dev/main.tf:2")
	})
	t.Run("a misspelled key", func(t *testing.T) {
		s.Commit(h.Files{"stepform.yaml": "version: 1\nstacks:\n  - match: envs/prod\n    depend_on: [envs/dev]\n"})
		for _, command := range []string{"run", "stacks", "validate"} {
			h.Contains(t, s.Text(t, h.Failed, command).Stderr, "stepform.yaml:4", "depend_on", "depends_on")
		}
	})
	s.Run(t, h.Done, "approve", waiting.ID).Want(t, all(run.Applied, "envs/prod"))
}

func TestNoEngine(t *testing.T) {
	t.Parallel()
	s := h.New(t, h.NoEngine)
	s.Commit(h.Files{"app/main.tf": value("one")})
	h.Contains(t, strings.ToLower(s.Text(t, h.Failed, "run", "--yes").Output()), "terraform", "tofu", "install")
	s.Refused(t, "engine", "doctor")

	s.Link(t, "tofu")
	s.Text(t, h.Done, "doctor")
	deploy(t, s, nil, "app")
}

func TestStepformYAMLAsPeopleSaveIt(t *testing.T) {
	s := newSite(t)
	const clean = "version: 1\nexclude: [sandbox]\nstacks:\n  - match: envs/prod\n    depends_on: [envs/dev]\n    var_files: [prod.tfvars]\n"
	deploy(t, s, h.Files{
		"stepform.yaml": clean, "sandbox/main.tf": output(`"one"`), "envs/dev/main.tf": output(`"one"`),
		"envs/prod/main.tf": "variable \"text\" {}\n" + output("var.text"), "envs/prod/prod.tfvars": `text = "one"`,
	}, "envs/dev", "envs/prod")
	want := s.Text(t, h.Done, "stacks", "--json").Stdout

	for name, text := range map[string]string{
		"a BOM":            "\ufeff" + clean,
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"dots and slashes": strings.NewReplacer("envs/prod", "./envs/prod/", "envs/dev", "./envs/dev/", "sandbox", "./sandbox/", "prod.tfvars", "./prod.tfvars").Replace(clean),
	} {
		t.Run(name, func(t *testing.T) {
			s.Commit(h.Files{"stepform.yaml": text})
			same(t, "the list of stacks", s.Text(t, h.Done, "stacks", "--json").Stdout, want)
			s.Run(t, h.Done, "run").Want(t, h.Stacks{})
		})
	}
}

func TestUncommittedChangesAreLeftOutWithAWarning(t *testing.T) {
	s := newSite(t)
	s.Commit(h.Files{"app/main.tf": value("committed")})
	s.Write(h.Files{"app/main.tf": value("edited")})
	r := s.Text(t, h.Done, "run", "--yes")
	h.Contains(t, r.Stderr, "uncommitted", "app/main.tf")
	h.Lacks(t, r.Output(), "\x1b")
	pull(t, s.Shell, "app").wantValue(t, "committed")
}
