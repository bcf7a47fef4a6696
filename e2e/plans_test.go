package e2e

import (
	"archive/zip"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/enginetest"
)

func TestPlansThatCreateAndDestroyNothing(t *testing.T) {
	const old = "resource \"terraform_data\" \"old\" {}\n"
	const renamed = "resource \"terraform_data\" \"new\" {}\n"
	rows := []struct {
		name, stack, before, after string
		counts                     plan.Counts
		shown                      string
		resources                  []string
	}{
		{"only an output changes", "output", output(`"one"`), output(`"two"`), plan.Counts{Outputs: 1}, `"two"`, nil},
		{
			"only a moved block", "moved", old, renamed + "moved {\n  from = terraform_data.old\n  to   = terraform_data.new\n}\n",
			plan.Counts{Move: 1}, "1 to move", []string{"new"},
		},
		{
			"only an import block", "import", "", renamed + "import {\n  to = terraform_data.new\n  id = \"existing\"\n}\n",
			plan.Counts{Import: 1}, "1 to import", []string{"new"},
		},
		{
			"only a removed block", "removed", old, "removed {\n  from = terraform_data.old\n  lifecycle {\n    destroy = false\n  }\n}\n",
			plan.Counts{Forget: 1}, "1 to forget", nil,
		},
	}
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		before, after := h.Files{}, h.Files{}
		for _, row := range rows {
			if after[row.stack+"/main.tf"] = row.after; row.before != "" {
				before[row.stack+"/main.tf"] = row.before
			}
		}
		deploy(t, s, before, "output", "moved", "removed")
		waiting := propose(t, s, after, "output", "moved", "import", "removed")
		applied := s.Run(t, h.Done, "approve", waiting.ID)
		for _, row := range rows {
			t.Run(row.name, func(t *testing.T) {
				waiting.Has(t, row.stack, run.AwaitingApproval, row.counts)
				applied.Has(t, row.stack, run.Applied, row.counts)
				h.Contains(t, s.Text(t, h.Done, "show", waiting.ID, row.stack).Stdout, row.shown)
				pull(t, s.Shell, row.stack).wantResources(t, row.resources...)
			})
		}
		pull(t, s.Shell, "output").wantValue(t, "two")
	})
}

func TestAPlanActionThatTheCodeDoesNotKnow(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		s.WrapEngine(t, `[ "$1" = show ] || exec "$ENGINE" "$@"
"$ENGINE" "$@" | sed 's/"actions":\["create"\]/"actions":["teleport"]/'`)
		s.Commit(h.Files{"app/main.tf": `resource "terraform_data" "a" {}`})

		r := s.Run(t, h.Waiting, "run", "--yes").Want(t, all(run.AwaitingApproval, "app"))
		h.Contains(t, cautions(t, r, "app"), "teleport")
		h.Contains(t, s.Text(t, h.Done, "show", r.ID).Stdout, "terraform_data.a", "teleport")
		s.Run(t, h.Done, "approve", r.ID).Want(t, all(run.Applied, "app"))
	})
}

func TestArchiveFileWritesAZipDuringPlan(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		uploaded := filepath.Join(t.TempDir(), "uploaded.zip")
		r := propose(t, s, h.Files{
			"src/handler.py": "print('hello')\n",
			"app/main.tf": `data "archive_file" "code" {
  type        = "zip"
  source_dir  = "${path.module}/../src"
  output_path = "${path.module}/../build/code.zip"
}
` + onCreate("upload", "cp ${data.archive_file.code.output_path} '"+uploaded+"'"),
		}, "app")

		// Another machine has neither the plan's directory nor its providers.
		for _, name := range []string{"work", "cache"} {
			dir := filepath.Join(s.Data, name)
			check(t, os.Rename(dir, filepath.Join(t.TempDir(), name)))
		}
		s.Run(t, h.Done, "approve", r.ID).Want(t, all(run.Applied, "app"))
		archive, err := zip.OpenReader(uploaded)
		check(t, err)
		defer archive.Close()
		same(t, "the archive's file", archive.File[0].Name, "handler.py")
	})
}

func TestTheEnginePrintsA100KBLineAndThenItsError(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		// The engines drop a provisioner's line of this length by themselves.
		s.WrapEngine(t, `line() { head -c 100000 /dev/zero | tr '\0' "$1"; echo; }
if [ "$1" = apply ]; then line x; line y >&2; fi
exec "$ENGINE" "$@"`)
		s.Commit(h.Files{"app/main.tf": onCreate("failing", "echo the cause | tr a-z A-Z; exit 1")})
		r := s.Run(t, h.Failed, "run", "--yes").Want(t, all(run.Failed, "app"))
		h.Contains(t, r.Stack(t, "app").Error, "THE CAUSE")
		h.Contains(t, s.Log(t, r.ID, "app"), strings.Repeat("x", 100000), strings.Repeat("y", 100000), "THE CAUSE")
	})
}

func TestRequiredVersionAndANewerDefaultEngine(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		series := map[string]string{h.Terraform: "1.1", h.OpenTofu: "1.6"}[s.Engine]
		release := func(version string) enginetest.Release { return enginetest.Release{Name: s.Engine, Version: version} }
		then := enginetest.Serve(t, release(series+".2"), release(series+".3"), release("1.7.0"))
		s.Commit(h.Files{"app/main.tf": fmt.Sprintf("terraform {\n  required_version = \"~> %s.0\"\n}\n", series) + value("one")})
		r := s.With(then.Env()...).Run(t, h.Waiting, "run")
		want := s.Engine + " " + series + ".3"
		same(t, "the plan's engine", r.Stack(t, "app").Engine, want)

		// By the time of the apply there is a better match, and the cache is empty.
		now := enginetest.Serve(t, release(series+".3"), release(series+".4"))
		s.With(now.Env()...).Run(t, h.Done, "approve", r.ID).Want(t, all(run.Applied, "app"))
		if !slices.Contains(then.Calls(), want+" plan") || !slices.Contains(now.Calls(), want+" apply") {
			t.Errorf("the plan ran %q and the apply %q, want %s for both", then.Calls(), now.Calls(), want)
		}
	})
}
