// Package testkit gives tests the real programs and repositories that they need.
package testkit

import (
	"hash/crc32"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
)

// Engines maps each engine's name to its program.
var Engines = map[string]string{"terraform": "terraform", "opentofu": "tofu"}

// EnginesFor names the engines for a slow test: both, or with STEPFORM_TEST_ENGINES=one
// the one that its name picks, so that each engine gets about half of such tests.
func EnginesFor(t testing.TB) []string {
	names := slices.Sorted(maps.Keys(Engines))
	if os.Getenv("STEPFORM_TEST_ENGINES") != "one" {
		return names
	}
	return []string{names[crc32.ChecksumIEEE([]byte(t.Name()))%uint32(len(names))]}
}

// Root returns the project's top directory.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// NeedsTools leaves a test out of `make check`, which obtains no tools.
func NeedsTools(t testing.TB) {
	if testing.Short() {
		t.Skip("-short leaves out tests that need an engine")
	}
}

// Program returns the path of a program in .tools/bin or on PATH. A missing
// one fails the test: a skipped test would pass for a green one.
func Program(t testing.TB, name string) string {
	t.Helper()
	NeedsTools(t)
	path := filepath.Join(Root(), ".tools", "bin", name)
	if _, err := os.Stat(path); err == nil {
		return path
	}
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("%s is not installed: run make tools", name)
	}
	return path
}
