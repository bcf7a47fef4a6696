package embedded

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/runner"
)

func (d *data) workDir() string { return filepath.Join(d.dir, "work") }

// salvage follows a runner's end. If that was killed during an apply, its engine
// is still stopping, and has nowhere to write kept state but its directory.
func (d *data) salvage(ctx context.Context, id string) error {
	j, err := d.db.Job(ctx, id)
	if err != nil || j.Kind != job.Apply || !j.Claimed() || j.Result != nil {
		return err
	}
	s, err := d.db.Stack(ctx, j.Ref)
	if err != nil {
		return err
	}
	file, err := runner.Unsaved(ctx, d.workDir(), s.Repository, s.Name(), s.Run)
	if err != nil || file == "" {
		return err
	}
	unsaved, err := os.ReadFile(file)
	if err == nil {
		err = d.states().Salvage(ctx, j, s, unsaved)
	}
	if err != nil {
		return fmt.Errorf("the state that the engine could not write is in %s: %w", file, err)
	}
	return os.Remove(file)
}
