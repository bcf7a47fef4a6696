// Package harness drives the built stepform binary as a user would. Each test
// gets a Site of its own, so all of them can run in parallel.
//
//	func TestMain(m *testing.M) { harness.Main(m) }
//
//	func TestApply(t *testing.T) {
//		harness.EachEngine(t, func(t *testing.T, s *harness.Site) {
//			s.Commit(harness.Files{"app/main.tf": `resource "terraform_data" "a" {}`})
//			s.Run(t, harness.Done, "run", "--yes").Want(t, harness.Stacks{"app": run.Applied})
//		})
//	}
package harness

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/testkit"
)

// EnvBinary names a stepform binary to test in place of a fresh build.
const EnvBinary = "STEPFORM_E2E_BINARY"

// Patience bounds every wait. Only a failing test uses it up.
const Patience = 4 * time.Minute

var buildDir string

// Main is the body of a package's TestMain. It removes the binary afterwards.
func Main(m *testing.M) {
	var err error
	if buildDir, err = os.MkdirTemp("", "stepform-e2e-"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(buildDir)
	// These tests also wait, for heartbeats and disks. A -parallel flag still wins.
	if err := flag.Set("test.parallel", strconv.Itoa(2*runtime.GOMAXPROCS(0))); err != nil {
		panic(err)
	}
	m.Run()
}

var build = sync.OnceValues(func() (string, error) {
	if given := os.Getenv(EnvBinary); given != "" {
		return filepath.Abs(given)
	}
	if buildDir == "" {
		return "", errors.New("the package's TestMain must call harness.Main")
	}
	// The test cache knows only the files that this process looks at.
	for _, source := range []string{"go.mod", "cmd", "internal", "statemachine"} {
		err := filepath.WalkDir(filepath.Join(testkit.Root(), source), func(_ string, _ fs.DirEntry, err error) error { return err })
		if err != nil {
			return "", err
		}
	}
	binary := filepath.Join(buildDir, "stepform")
	cmd := exec.Command("go", "build", "-o", binary, "./cmd/stepform")
	cmd.Dir = testkit.Root()
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, out)
	}
	return binary, nil
})

// Binary returns the path of stepform, which is built on first use.
func Binary(t testing.TB) string {
	t.Helper()
	binary, err := build()
	if err != nil {
		t.Fatalf("building stepform: %v", err)
	}
	return binary
}

// Eventually waits until done reports true.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 10 * time.Millisecond; !done(); pause = min(2*pause, 200*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

// Seeds returns the usual ones, unless STEPFORM_SEED is set. Then it returns as
// many in a row from that one as the variable count says.
func Seeds(t testing.TB, count string, usual ...uint64) (seeds []uint64) {
	t.Helper()
	if os.Getenv("STEPFORM_SEED") == "" {
		return usual
	}
	first, err := strconv.ParseUint(os.Getenv("STEPFORM_SEED"), 10, 64)
	must(t, err)
	n, err := strconv.ParseUint(cmp.Or(os.Getenv(count), "1"), 10, 64)
	must(t, err)
	for i := range n {
		seeds = append(seeds, first+i)
	}
	return seeds
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
