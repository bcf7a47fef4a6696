package link

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/store/sqlite"
)

func TestARequestPinsAnyNumberOfDigests(t *testing.T) {
	records, err := sqlite.Open(filepath.Join(t.TempDir(), "records.db"), func() {})
	if err != nil {
		t.Fatal(err)
	}
	defer records.Close()
	stacks := make([]run.Stack, 10_000)
	for i := range stacks {
		stacks[i] = run.Stack{Ref: run.Ref{Index: i}, Plan: &run.Plan{Digest: fmt.Sprintf("sha256:%064x", i)}, Gate: &approval.Gate{}}
	}
	backwards := slices.Clone(stacks)
	slices.Reverse(backwards)
	id, err := SaveRequest(t.Context(), records, "run", backwards)
	if err != nil {
		t.Fatal(err)
	}
	stacks[9999].Plan = &run.Plan{Digest: "sha256:newer"}
	items, err := LoadRequest(t.Context(), records, "run", id, stacks)
	if err != nil || len(items) != len(stacks) || !items[9998].Current() || items[9999].Current() {
		t.Fatalf("%d items, %v", len(items), err)
	}
	if _, err := LoadRequest(t.Context(), records, "another", id, stacks); !errors.Is(err, store.ErrNotFound) {
		t.Errorf("another run's request: %v", err)
	}
}
