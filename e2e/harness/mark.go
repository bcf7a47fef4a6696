package harness

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stepform/stepform/internal/text"
)

// Mark is a file through which a test and a provisioner wait for each other.
// It counts how often it was hit.
type Mark string

// Hit is a shell command that adds one to the count.
func (m Mark) Hit() string { return "echo >>" + text.ShellQuote(string(m)) }

// Hold is a shell command that hits the mark, and then waits until Release is
// called or the test ends.
func (m Mark) Hold() string {
	return fmt.Sprintf("%s; while [ -d %s ] && ! %s; do sleep 0.1; done", m.Hit(), text.ShellQuote(filepath.Dir(string(m))), m.Released())
}

// Released is a shell command that fails until Release is called.
func (m Mark) Released() string { return "test -e " + text.ShellQuote(m.release()) }

func (m Mark) release() string { return string(m) + ".released" }

// Release lets every Hold go on, now and later.
func (m Mark) Release(t testing.TB) {
	t.Helper()
	must(t, os.WriteFile(m.release(), nil, 0o644))
}

// Count says how often the mark was hit.
func (m Mark) Count() int {
	text, _ := os.ReadFile(string(m))
	return bytes.Count(text, []byte("\n"))
}

// Await waits for the first hit.
func (m Mark) Await(t testing.TB) {
	t.Helper()
	Eventually(t, "the mark "+filepath.Base(string(m)), func() bool { return m.Count() > 0 })
}

// Want checks the count.
func (m Mark) Want(t testing.TB, count int) {
	t.Helper()
	if got := m.Count(); got != count {
		t.Errorf("the mark %s was hit %d times, want %d", filepath.Base(string(m)), got, count)
	}
}
