package e2e

import (
	"archive/zip"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit"
)

func TestTwoProcessesOnOneDataDirectory(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		t.Run("each applies its own stack in a new directory", func(t *testing.T) {
			a, b := s.Mark("a"), s.Mark("b")
			s.Commit(h.Files{"a/main.tf": onCreate("a", a.Hold()), "b/main.tf": onCreate("b", b.Hold())})
			first := s.Start(t, "run", "--json", "--yes", "--jobs", "2", "--stack", "a")
			second := s.Start(t, "run", "--json", "--yes", "--jobs", "2", "--stack", "b")
			first.Reaches(t, a)
			second.Reaches(t, b)
			a.Release(t)
			b.Release(t)
			first.Run(t, h.Done).Want(t, all(run.Applied, "a"))
			second.Run(t, h.Done).Want(t, all(run.Applied, "b"))
			a.Want(t, 1)
			b.Want(t, 1)
		})

		t.Run("the same plan is approved and applied twice", func(t *testing.T) {
			applying := s.Mark("applying")
			r := propose(t, s, h.Files{"a/more.tf": onCreate("more", applying.Hold())}, "a")
			first, second := s.Start(t, "approve", r.ID), s.Start(t, "approve", r.ID)
			applying.Await(t)
			third := s.Start(t, "resume", "--json", r.ID)
			third.Until(t, "it follows the apply", func() bool { return third.SoFar().Stderr != "" })
			applying.Release(t)

			exits := []int{first.Wait(t).Exit, second.Wait(t).Exit}
			if slices.Sort(exits); !slices.Equal(exits, []int{h.Done, h.Failed}) {
				t.Errorf("want one approval taken and one refused:\n%s\n%s", first.Wait(t), second.Wait(t))
			}
			third.Run(t, h.Done).Want(t, all(run.Applied, "a"))
			applying.Want(t, 1)
		})

		t.Run("a newer commit waits for the apply under way", func(t *testing.T) {
			applying := s.Mark("older")
			older := onCreate("older", applying.Hold())
			s.Commit(h.Files{"b/more.tf": older})
			first := s.Start(t, "run", "--json", "--yes")
			first.Reaches(t, applying)
			s.Commit(h.Files{"b/more.tf": older + value("newer")})
			second := s.Start(t, "run", "--json", "--yes")
			second.Until(t, "it has chosen its stack", func() bool {
				newest := s.Runs(t)[0]
				return newest.Commit == s.Git("rev-parse", "HEAD") && len(newest.Stacks) > 0
			})
			s.Show(t, "last").Want(t, all(run.Queued, "b"))
			applying.Release(t)

			first.Run(t, h.Done).Want(t, all(run.Applied, "b"))
			second.Run(t, h.Done).Want(t, all(run.Applied, "b"))
			applying.Want(t, 1)
			pull(t, s.Shell, "b").wantResources(t, "b", "older", "value")
		})
	})
}

func TestJobsBoundsHowManyRunAtOnce(t *testing.T) {
	s := newSite(t)
	applying := s.Mark("applying")
	body := onCreate("a", applying.Hold())
	s.Commit(h.Files{"a/main.tf": body, "b/main.tf": body, "c/main.tf": body})
	id := s.Run(t, h.Waiting, "run", "--jobs", "2").ID
	p := s.Start(t, "approve", "--json", id)
	p.Until(t, "two applies", func() bool { return applying.Count() >= 2 })

	var statuses []run.StackStatus
	for _, stack := range s.Show(t, id).Stacks {
		statuses = append(statuses, stack.Status)
	}
	if slices.Sort(statuses); !slices.Equal(statuses, []run.StackStatus{run.Applying, run.Applying, run.Queued}) {
		t.Errorf("the stacks are %v", statuses)
	}
	applying.Want(t, 2)
	applying.Release(t)
	p.Run(t, h.Done).Want(t, all(run.Applied, "a", "b", "c"))
}

func TestTenStacksInitAtOnceWithOneEmptyProviderCache(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		files, want := h.Files{}, h.Stacks{}
		for i := range 10 {
			name := fmt.Sprint("stack-", i)
			files[name+"/main.tf"], want[name] = `resource "null_resource" "a" {}`, run.Planned
		}
		s.Commit(files)
		s.With("TF_CLI_CONFIG_FILE="+testkit.CLIConfig(t, packedMirror(t, s.Engine))).
			Run(t, h.Done, "run", "--plan-only", "--jobs", "10").Want(t, want)
	})
}

// packedMirror has the null provider as a zip, which an engine must unpack as
// it would a download. An unpacked mirror is only linked to.
func packedMirror(t *testing.T, engine string) string {
	t.Helper()
	platform := runtime.GOOS + "_" + runtime.GOARCH
	provider := filepath.Join(map[string]string{h.Terraform: "registry.terraform.io", h.OpenTofu: "registry.opentofu.org"}[engine], "hashicorp", "null")
	programs, _ := filepath.Glob(filepath.Join(testkit.ProviderMirror(t), provider, "*", platform, "terraform-provider-*"))
	if len(programs) == 0 {
		t.Fatalf("the mirror has no program for %s", provider)
	}
	mirror, version := t.TempDir(), filepath.Base(filepath.Dir(filepath.Dir(programs[0])))
	check(t, os.MkdirAll(filepath.Join(mirror, provider), 0o755))
	file, err := os.Create(filepath.Join(mirror, provider, fmt.Sprintf("terraform-provider-null_%s_%s.zip", version, platform)))
	check(t, err)
	defer file.Close()

	archive, header := zip.NewWriter(file), &zip.FileHeader{Name: filepath.Base(programs[0]), Method: zip.Store}
	header.SetMode(0o755)
	entry, err := archive.CreateHeader(header)
	check(t, err)
	_, err = entry.Write([]byte(readFile(t, programs[0])))
	check(t, err)
	check(t, archive.Close())
	return mirror
}
