package engine_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/testkit"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// script returns a directory with one shell script in it.
func script(t *testing.T, name, body string) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "mes outils")
	must(t, os.Mkdir(dir, 0o755))
	must(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+body+"\n"), 0o755))
	return dir
}

func pathOf(dirs ...string) string { return strings.Join(dirs, string(os.PathListSeparator)) }

// realPath returns a directory with links to the real programs.
func realPath(t *testing.T, programs ...string) string {
	dir := t.TempDir()
	for _, program := range programs {
		must(t, os.Symlink(testkit.Program(t, program), filepath.Join(dir, program)))
	}
	return dir
}

// finds checks the answer, written as "name version".
func finds(t *testing.T, f engine.Finder, name, constraint, want string) engine.Binary {
	t.Helper()
	b, err := f.Find(t.Context(), name, constraint)
	if got := b.Name + " " + b.Version; err != nil || got != want {
		t.Fatalf("Find(%q, %q) = %q, %v; want %q", name, constraint, got, err, want)
	}
	return b
}

func fails(t *testing.T, f engine.Finder, name, constraint string, words ...string) error {
	t.Helper()
	b, err := f.Find(t.Context(), name, constraint)
	if err == nil {
		t.Fatalf("Find(%q, %q) = %+v; want an error", name, constraint, b)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("the error lacks %q: %v", word, err)
		}
	}
	return err
}

func TestChoosesAmongInstalled(t *testing.T) {
	var log strings.Builder
	f := engine.Finder{CacheDir: t.TempDir(), Log: &log, Path: pathOf(
		script(t, "tofu", "echo OpenTofu v1.8.2"),
		script(t, "terraform", "echo no version is set >&2; exit 1"),
		script(t, "terraform", "echo Terraform v1.5.7"),
		script(t, "terraform", "echo Terraform v1.9.0-dev"),
		script(t, "terraform", "echo OpenTofu v1.6.0"),
	)}
	finds(t, f, "", "", "terraform 1.5.7")
	finds(t, f, "", ">= 1.6", "terraform 1.9.0-dev")
	finds(t, f, "", "~> 1.8.0", "opentofu 1.8.2")
	finds(t, f, "opentofu", "< 1.7", "opentofu 1.6.0")
	finds(t, f, "terraform", " >= 1.0, v1.5.7\r\n", "terraform 1.5.7")
	_ = fails(t, f, "terraform", "= 1.9.0", `no Terraform matching "= 1.9.0" is installed`, "Terraform 1.5.7 at ")
	if !strings.Contains(log.String(), "no version is set") {
		t.Errorf("the broken program is not in the log: %s", &log)
	}
	if got := f.Installed(t.Context()); len(got) != 4 {
		t.Errorf("installed: %+v", got)
	}
}

func TestNeverPicksAReleaseThatIsTooOld(t *testing.T) {
	old, newer := script(t, "terraform", "echo Terraform v0.15.5"), script(t, "terraform", "echo Terraform v1.0.0")
	f := engine.Finder{CacheDir: t.TempDir(), Path: pathOf(old, script(t, "tofu", "echo OpenTofu v1.8.2")), Install: true, Mirror: "not an address"}
	_ = fails(t, f, "", "", "is Terraform 0.15.5", "the oldest that Stepform runs is 1.0.0")
	_ = fails(t, f, "", ">= 0.13", "is Terraform 0.15.5")
	_ = fails(t, f, engine.Terraform, "~> 0.14.0", "allows only Terraform before 1.0.0")
	finds(t, f, engine.OpenTofu, "", "opentofu 1.8.2")
	finds(t, engine.Finder{CacheDir: t.TempDir(), Path: pathOf(old, newer)}, "", "< 1.3", "terraform 1.0.0")
	f.Planned = true
	finds(t, f, engine.Terraform, "= 0.15.5", "terraform 0.15.5")
}

func TestErrorsNameTheCause(t *testing.T) {
	f := engine.Finder{CacheDir: t.TempDir()}
	_ = fails(t, f, "", "", "no Terraform or OpenTofu is installed", "opentofu.org", "PATH")
	_ = fails(t, f, "tofu", "", `unknown engine "tofu"`, "opentofu")
	_ = fails(t, f, "", "latest", `"latest" is not a version constraint`)
	_ = fails(t, f, "", "../1.0.0", "is not a version constraint")
}

func TestRelativePathIsIgnored(t *testing.T) {
	t.Chdir(script(t, "terraform", "echo Terraform v1.5.7"))
	_ = fails(t, engine.Finder{CacheDir: t.TempDir(), Path: pathOf(".", "")}, "", "", "is installed")
}

func TestRealEnginesDespiteWarningsAndArguments(t *testing.T) {
	t.Setenv("TF_CLI_CONFIG_FILE", filepath.Join(t.TempDir(), "missing"))
	t.Setenv("TF_CLI_ARGS", "-json")
	f := engine.Finder{CacheDir: t.TempDir(), Path: realPath(t, "terraform", "tofu")}
	for name, program := range testkit.Engines {
		b, err := f.Find(t.Context(), name, ">= 1.6")
		must(t, err)
		said := testkit.NewModule(t, testkit.Program(t, program)).Run("version")
		if b.Name != name || !strings.Contains(string(said), " v"+b.Version+"\n") {
			t.Errorf("found %+v, which says %s", b, said)
		}
	}
}

func TestRealBuildIsAskedOnce(t *testing.T) {
	for name, program := range testkit.Engines {
		content, err := os.ReadFile(testkit.Program(t, program))
		must(t, err)
		f := engine.Finder{CacheDir: t.TempDir(), Path: t.TempDir()}
		path := filepath.Join(f.Path, program)
		must(t, os.WriteFile(path, content, 0o755))
		b, err := f.Find(t.Context(), name, "")
		must(t, err)

		// Nothing can be started in a missing directory, so only memory can answer.
		f.Dir = filepath.Join(f.Path, "missing")
		finds(t, f, name, "", name+" "+b.Version)
		must(t, os.Chtimes(path, time.Time{}, time.Now().Add(time.Hour)))
		_ = fails(t, f, name, "", "is installed")
	}
}

func TestShimIsAskedInEachDirectory(t *testing.T) {
	f := engine.Finder{CacheDir: t.TempDir(), Path: script(t, "terraform", `echo "Terraform v$(cat .terraform-version)"`)}
	for _, version := range []string{"1.5.7", "1.9.8"} {
		f.Dir = t.TempDir()
		must(t, os.WriteFile(filepath.Join(f.Dir, ".terraform-version"), []byte(version), 0o644))
		finds(t, f, "", "", fmt.Sprint("terraform ", version))
	}
}
