package harness

import (
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/text"
)

// The engines that New takes, besides NoEngine.
const (
	Terraform = engine.Terraform
	OpenTofu  = engine.OpenTofu
	NoEngine  = ""
)

// User is the caller of local commands, as Git's configuration names them.
const User = "dev@example.com"

// tools are linked one by one, since their directories may hold an engine too.
var tools = strings.Fields("git sh cat cp env grep head mkdir mv rm sed sleep touch tr uname")

// emptyMirror keeps a test from ever downloading an engine.
var emptyMirror = sync.OnceValue(func() string { return httptest.NewServer(http.NotFoundHandler()).URL })

// Files maps paths to their text.
type Files = map[string]string

// Site is one user's machine: a repository, a data directory, a home, and a
// PATH with one engine. Its Shell starts in the repository.
type Site struct {
	*testkit.Repo
	Shell
	Engine          string
	Data, Home, Bin string
	marks           string
}

// New returns a site whose repository has no commits. The elements of path,
// if any, name the directories of the repository and of everything else.
func New(t testing.TB, engineName string, path ...string) *Site {
	t.Helper()
	base := filepath.Join(t.TempDir(), filepath.Join(path...))
	s := &Site{
		Repo: testkit.NewRepo(t, path...), Engine: engineName,
		Data: filepath.Join(base, "data"), Home: filepath.Join(base, "home"), Bin: filepath.Join(base, "bin"), marks: t.TempDir(),
	}
	for _, dir := range []string{s.Home, s.Bin} {
		must(t, os.MkdirAll(dir, 0o755))
	}
	must(t, os.WriteFile(filepath.Join(s.Home, ".gitconfig"), []byte("[user]\n\temail = "+User+"\n"), 0o644))
	for _, name := range tools {
		s.Link(t, name)
	}
	if engineName != NoEngine {
		s.Link(t, testkit.Engines[engineName])
	}
	s.Shell = Shell{Cwd: s.Dir, Env: []string{
		"PATH=" + s.Bin, "HOME=" + s.Home, "STEPFORM_DATA=" + s.Data, "LANG=C.UTF-8",
		"GIT_CONFIG_NOSYSTEM=1", "CHECKPOINT_DISABLE=1", "AWS_EC2_METADATA_DISABLED=true",
		"TF_CLI_CONFIG_FILE=" + testkit.CLIConfig(t, testkit.ProviderMirror(t)),
		engine.EnvMirror + "=" + emptyMirror(),
	}}
	return s
}

// EachEngine runs a test in parallel on a new site for each engine.
func EachEngine(t *testing.T, test func(*testing.T, *Site)) {
	t.Helper()
	t.Parallel()
	for _, name := range testkit.EnginesFor(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, New(t, name))
		})
	}
}

// Link puts another of the machine's programs on the site's PATH.
func (s *Site) Link(t testing.TB, name string) {
	t.Helper()
	must(t, os.Symlink(testkit.Program(t, name), filepath.Join(s.Bin, name)))
}

// WrapEngine replaces the engine with a shell script, in which $ENGINE is the real one.
func (s *Site) WrapEngine(t testing.TB, script string) {
	t.Helper()
	name := testkit.Engines[s.Engine]
	path := filepath.Join(s.Bin, name)
	must(t, os.Remove(path))
	wrapper := fmt.Sprintf("#!/bin/sh\nENGINE=%s\n%s\n", text.ShellQuote(testkit.Program(t, name)), script)
	// A child forked while the file is open for writing would keep it from running.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	must(t, os.WriteFile(path, []byte(wrapper), 0o755))
}

// Mark returns a marker file that nothing has touched, unless the name was used before.
func (s *Site) Mark(name string) Mark { return Mark(filepath.Join(s.marks, name)) }

// StoredBytes sums the sizes of the objects in the data directory.
func (s *Site) StoredBytes(t testing.TB) (size int64) {
	t.Helper()
	must(t, filepath.WalkDir(filepath.Join(s.Data, "objects"), func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			size += info.Size()
		}
		return err
	}))
	return size
}
