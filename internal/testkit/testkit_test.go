package testkit

import (
	"os"
	"path/filepath"
	"testing"
)

func TestProviderMirrorServesBothEngines(t *testing.T) {
	for name, program := range Engines {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := NewModule(t, Program(t, program), ProviderMirror(t))
			m.Write(`
resource "null_resource" "a" {}
data "archive_file" "a" {
  type        = "zip"
  source_file = "main.tf"
  output_path = "main.zip"
}`)
			m.Run("init")
			m.Run("plan")
			if _, err := os.Stat(filepath.Join(m.Dir, "main.zip")); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestRepoWithSpacesAndAccents(t *testing.T) {
	r := NewRepo(t, "équipe infra")
	r.Commit(map[string]string{"envs/pré prod/main.tf": ""})
	if got := filepath.Base(r.Dir); got != "équipe infra" {
		t.Errorf("the directory is %q", got)
	}
	if got := r.Git("ls-files"); got != "envs/pré prod/main.tf" {
		t.Errorf("git lists %q", got)
	}
}
