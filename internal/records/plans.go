package records

import (
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// maxPlanJSON bounds what an upload may unpack to.
const maxPlanJSON = 200 << 20

// ErrUnreadable is for a stored plan that trying again will not mend.
var ErrUnreadable = errors.New("the plan cannot be read")

// NoLongerStored stands in for what retention has removed.
const NoLongerStored = "this run's plans and logs are past retention, and no longer stored"

// Summary returns a stack's plan as people read it. The stack must have one.
func (db *DB) Summary(ctx context.Context, s run.Stack) (plan.Summary, error) {
	return store.ReadJSON[plan.Summary](ctx, db.Objects, s.PlanKey(job.ObjectSummary))
}

// PlanJSON returns the engine's own JSON of a stack's plan, with its secrets in clear.
func (db *DB) PlanJSON(ctx context.Context, s run.Stack) ([]byte, error) {
	body, err := db.Objects.Open(ctx, s.PlanKey(job.ObjectPlan))
	if err != nil {
		return nil, err
	}
	defer body.Close()
	unpacked, err := gzip.NewReader(body)
	if err != nil {
		return nil, errors.Join(ErrUnreadable, err)
	}
	raw, err := bounded.ReadAll(unpacked, maxPlanJSON)
	if errors.Is(err, bounded.TooLarge(maxPlanJSON)) {
		err = fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	return raw, err
}

// UploadPrefix holds what people upload. It is under runs/, so that expires as plans and logs do.
const UploadPrefix = "runs/uploads/"

// TreeUploadKey locates a working tree. The uploader is part of the key, so
// its id is of no use to anyone else.
func TreeUploadKey(uploader, repository, id string) string {
	owner := sha256.Sum256(fmt.Appendf(nil, "%q %q", uploader, repository))
	return fmt.Sprintf("%s%s-%x.tar.gz", UploadPrefix, id, owner[:16])
}
