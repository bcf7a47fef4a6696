package engine_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/testkit/enginetest"
)

// serve publishes releases written as "name version".
func serve(t *testing.T, releases ...string) *enginetest.Server {
	var list []enginetest.Release
	for _, release := range releases {
		name, version, _ := strings.Cut(release, " ")
		list = append(list, enginetest.Release{Name: name, Version: version})
	}
	return enginetest.Serve(t, list...)
}

func requests(s *enginetest.Server, ending string) int {
	return len(slices.DeleteFunc(s.Requests(), func(path string) bool { return !strings.HasSuffix(path, ending) }))
}

func served(t *testing.T, s *enginetest.Server, pattern string) string {
	t.Helper()
	var found []string
	for _, dir := range []string{"terraform/", "tofu/v"} {
		more, _ := filepath.Glob(filepath.Join(s.Dir, dir+pattern))
		found = append(found, more...)
	}
	if len(found) != 1 {
		t.Fatalf("%s matches %v", pattern, found)
	}
	return found[0]
}

func TestOldConstraintWithNewerDefaultEngine(t *testing.T) {
	s := serve(t, "terraform 1.0.11", "terraform 1.1.9", "terraform 1.1.2", "terraform 1.1.10-rc1", "terraform 1.1.11+ent", "terraform 1.2.0")
	f := s.Finder()
	f.Path = realPath(t, "terraform")
	planned := finds(t, f, "", "~> 1.1.0", "terraform 1.1.9")
	m := testkit.NewModule(t, planned.Path)
	m.Write(`terraform { required_version = "~> 1.1.0" }` + "\n" + `output "o" { value = 1 }`)
	m.Run("plan", "-out=plan")

	// The apply is on another machine, with an empty cache.
	f.CacheDir = t.TempDir()
	applier := testkit.NewModule(t, finds(t, f, planned.Name, "= "+planned.Version, "terraform 1.1.9").Path)
	applier.Dir = m.Dir
	applier.Run("apply", "plan")
	if got := s.Calls(); !slices.Equal(got, []string{"terraform 1.1.9 plan", "terraform 1.1.9 apply"}) {
		t.Errorf("ran %q", got)
	}
	if n := requests(s, "index.json"); n != 1 {
		t.Errorf("the index was read %d times: an exact version needs none", n)
	}

	before := len(s.Requests())
	finds(t, f, "", "~> 1.1.0", "terraform 1.1.9")
	if b, err := f.Find(t.Context(), "", ""); err != nil || b.Version == "1.1.9" || len(s.Requests()) != before {
		t.Errorf("the default became %+v, %v, after %q", b, err, s.Requests())
	}
}

func TestNothingInstalledMeansOpenTofu(t *testing.T) {
	s := serve(t, "opentofu 1.9.1", "opentofu 1.10.0", "opentofu 1.11.0-beta1", "terraform 1.1.9")
	f := s.Finder()
	finds(t, f, "", "", "opentofu 1.10.0")
	_ = fails(t, f, "", "~> 1.1.0", "no such release", "engine: terraform")
	_ = fails(t, f, "opentofu", "1.7.77", "no such release", "404")
	_ = fails(t, f, "opentofu", "1.9.1, > 1.9.1", "no version can satisfy")
	finds(t, f, "terraform", "", "terraform 1.1.9")
	finds(t, f, "", "", "opentofu 1.10.0")
	finds(t, f, "opentofu", "1.11.0-beta1", "opentofu 1.11.0-beta1")
	finds(t, f, "", "", "opentofu 1.10.0")
}

func TestRealBuildInstallsAndRuns(t *testing.T) {
	s := enginetest.Serve(t, enginetest.Release{Name: "opentofu", Version: "1.99.0", Program: testkit.Program(t, "tofu")})
	m := testkit.NewModule(t, finds(t, s.Finder(), "", "", "opentofu 1.99.0").Path)
	if said := m.Run("version"); !strings.HasPrefix(string(said), "OpenTofu v") {
		t.Errorf("it says %s", said)
	}
}

func TestNothingUnverifiedIsInstalled(t *testing.T) {
	type damage func(t *testing.T, s *enginetest.Server, f *engine.Finder)
	appendTo := func(pattern string) damage {
		return func(t *testing.T, s *enginetest.Server, _ *engine.Finder) {
			text, err := os.ReadFile(served(t, s, pattern))
			must(t, err)
			must(t, os.WriteFile(served(t, s, pattern), append(text, '\n'), 0o644))
		}
	}
	for what, c := range map[string]struct {
		damage damage
		error  string
	}{
		"changed archive":   {appendTo("1.9.0/*.zip"), "not the signed"},
		"changed checksums": {appendTo("1.9.0/*SUMS"), "no valid signature"},
		"no signature": {func(t *testing.T, s *enginetest.Server, _ *engine.Finder) {
			must(t, os.Remove(served(t, s, "1.9.0/*sig")))
		}, "fetch the signature"},
		"empty signature": {func(t *testing.T, s *enginetest.Server, _ *engine.Finder) {
			must(t, os.Truncate(served(t, s, "1.9.0/*sig"), 0))
		}, "no valid signature"},
		"untrusted key": {func(_ *testing.T, _ *enginetest.Server, f *engine.Finder) { f.KeyFile = "" }, "no valid signature"},
		"another release's files": {func(t *testing.T, s *enginetest.Server, _ *engine.Finder) {
			for _, file := range []string{"/*.zip", "/*SUMS", "/*sig"} {
				must(t, os.Rename(served(t, s, "1.8.0"+file), served(t, s, "1.9.0"+file)))
			}
		}, "does not list"},
	} {
		for name := range testkit.Engines {
			t.Run(what+"/"+name, func(t *testing.T) {
				s := serve(t, name+" 1.8.0", name+" 1.9.0")
				f := s.Finder()
				c.damage(t, s, &f)
				_ = fails(t, f, name, "", c.error)
				if left, _ := filepath.Glob(filepath.Join(f.CacheDir, "*", name, "*", "*")); len(left) > 0 {
					t.Errorf("left in the cache: %q", left)
				}
			})
		}
	}
}

func TestKeyFileAsPeopleSaveIt(t *testing.T) {
	s, other := serve(t, "opentofu 1.9.0"), serve(t)
	first, err := os.ReadFile(other.KeyFile)
	must(t, err)
	second, err := os.ReadFile(s.KeyFile)
	must(t, err)
	text := "\ufeff" + string(first) + "Our mirror:\n" + string(second) + "\n\n"
	for _, ending := range []string{"\r\n", " \n"} {
		f := s.Finder()
		f.CacheDir = t.TempDir()
		must(t, os.WriteFile(s.KeyFile, []byte(strings.ReplaceAll(text, "\n", ending)), 0o644))
		finds(t, f, "", "", "opentofu 1.9.0")
	}
	must(t, os.WriteFile(s.KeyFile, []byte("ssh-ed25519 AAAA"), 0o644))
	_ = fails(t, s.Finder(), "", "", s.KeyFile, "gpg --armor --export")
}

func TestMirrorBehindAPasswordAndAHiccup(t *testing.T) {
	s := serve(t, "opentofu 1.9.0")
	var calls atomic.Int32
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "hunter2" {
			w.WriteHeader(http.StatusUnauthorized)
		} else if calls.Add(1) == 1 {
			w.WriteHeader(http.StatusBadGateway)
		} else {
			http.StripPrefix("/engines", http.FileServer(http.Dir(s.Dir))).ServeHTTP(w, r)
		}
	}))
	defer front.Close()
	var log strings.Builder
	f := s.Finder()
	f.Log = &log
	f.Mirror = strings.Replace(front.URL, "//", "//me:hunter2@", 1) + "/engines/"
	finds(t, f, "", "", "opentofu 1.9.0")
	said := log.String() + fails(t, f, "", "2.0.0", "404").Error()
	f.Mirror = "ftp://me:hunter2@127.0.0.1"
	said += fails(t, f, "", "2.0.0", "not an http or https URL").Error()
	if strings.Contains(said, "hunter2") || !strings.Contains(said, "Downloading OpenTofu 1.9.0") {
		t.Errorf("said: %s", said)
	}
}

func TestProcessesShareOneDownload(t *testing.T) {
	const child = "ENGINE_TEST_CHILD"
	if os.Getenv(child) != "" {
		b := finds(t, engine.Finder{Install: true}, "", "", "opentofu 1.9.0")
		testkit.NewModule(t, b.Path).Run("version")
		return
	}
	s := serve(t, "opentofu 1.9.0")
	var commands []*exec.Cmd
	for range 6 {
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env = slices.Concat(os.Environ(), s.Env(), []string{child + "=1"})
		cmd.Stdout = new(strings.Builder)
		must(t, cmd.Start())
		commands = append(commands, cmd)
	}
	for _, cmd := range commands {
		if err := cmd.Wait(); err != nil {
			t.Errorf("%v: %s", err, cmd.Stdout)
		}
	}
	if n := requests(s, ".zip"); n != 1 {
		t.Errorf("%d downloads", n)
	}
}
