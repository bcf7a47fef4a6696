package testkit

import (
	"os"
	"path/filepath"
	"testing"
)

// Terraforms maps the version of each further release that `make tools` obtains to its program.
func Terraforms(t testing.TB) map[string]string {
	t.Helper()
	NeedsTools(t)
	dir := filepath.Join(Root(), ".tools", "terraforms")
	entries, _ := os.ReadDir(dir)
	if len(entries) == 0 {
		t.Fatalf("%s has no release of Terraform: run make tools", dir)
	}
	programs := map[string]string{}
	for _, entry := range entries {
		programs[entry.Name()] = filepath.Join(dir, entry.Name())
	}
	return programs
}
