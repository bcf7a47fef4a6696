// Package testkit gives tests the real programs and repositories that they need.
package testkit

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
)

// Engines maps each engine's name to its program.
var Engines = map[string]string{"terraform": "terraform", "opentofu": "tofu"}

// Root returns the project's top directory.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// Program returns the path of a program in .tools/bin or on PATH. A missing
// one fails the test: a skipped test would pass for a green one.
func Program(t testing.TB, name string) string {
	t.Helper()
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
