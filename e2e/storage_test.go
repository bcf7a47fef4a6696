package e2e

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	h "github.com/stepform/stepform/e2e/harness"
)

func TestATreeIsStoredOnceWhateverUsesIt(t *testing.T) {
	const size = 2 << 20
	s, large := newSite(t), make([]byte, size)
	_, _ = rand.Read(large)
	files := h.Files{"large": string(large)}
	for i := range 3 {
		files[fmt.Sprintf("s%d/main.tf", i)] = onCreate("a", "test -s ../large")
	}
	deploy(t, s, files, "s0", "s1", "s2")
	stored, _ := filepath.Glob(filepath.Join(s.Data, "objects/source/trees/*/*/*"))
	if len(stored) != 1 {
		t.Fatalf("the trees are %v", stored)
	}
	first, _ := os.Stat(stored[0])
	s.Run(t, h.Done, "run")
	if again, err := os.Stat(stored[0]); err != nil || !os.SameFile(first, again) {
		t.Errorf("the tree was written again: %v", err)
	}
	// A damaged tree is written again.
	if err := os.Truncate(stored[0], 100); err != nil {
		t.Fatal(err)
	}
	s.Commit(nil)
	s.Run(t, h.Done, "run", "--plan-only", "--stack", "s0")

	if stored := s.StoredBytes(t); stored < size || stored > size*11/10 {
		t.Errorf("three plans and three runs of a tree of %d bytes store %d", size, stored)
	}
}
