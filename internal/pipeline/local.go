package pipeline

import (
	"context"
	"fmt"
	"slices"

	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// LocalRepository is a working copy that has had local runs.
type LocalRepository struct {
	Name   string   `json:"name"`
	Dirs   []string `json:"dirs"`
	Origin string   `json:"origin,omitempty"`
	// Commits are some that it has had, by which it is known after a move.
	Commits []string `json:"commits,omitempty"`
}

// LocalMark is in the name of every local repository, and of no other.
const LocalMark = "~"

// LocalRepositories is the record that lists them.
var LocalRepositories = store.Key{Partition: "local", Sort: "repositories"}

// predecessors warns a working copy that starts afresh where another one had
// runs, since its history may only have been rewritten.
func (p *Pipeline) predecessors(ctx context.Context, request run.Request) (warnings []string, err error) {
	locals, err := store.GetOrZero[[]LocalRepository](ctx, p.Records, LocalRepositories)
	for _, local := range locals {
		if local.Name != request.Repository && slices.Contains(local.Dirs, request.Dir) {
			warnings = append(warnings, fmt.Sprintf(
				"an earlier repository at this path shares no commit with this one, which starts with empty state: `stepform state pull --repository %s STACK` gives the earlier one's",
				text.ShellQuote(local.Name)))
		}
	}
	return warnings, err
}
