package e2e

import (
	"crypto/rand"
	"fmt"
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
	s.Run(t, h.Done, "run")
	s.Commit(nil)
	s.Run(t, h.Done, "run", "--plan-only", "--stack", "s0")

	if stored := s.StoredBytes(t); stored < size || stored > size*11/10 {
		t.Errorf("three plans and three runs of a tree of %d bytes store %d", size, stored)
	}
}
