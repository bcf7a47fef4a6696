package records

import (
	"compress/gzip"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"github.com/stepform/stepform/internal/access"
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

// A page of a log stays well inside a Lambda response, and its time limit.
const (
	pageBytes  = 256 << 10
	pageChunks = 64
)

// LogPage is a piece of the logs of some jobs, one after another.
type LogPage struct {
	Text   string
	Cursor string
	More   bool
}

// ReadLog reads on from a cursor through the logs of jobs, given by id.
func (db *DB) ReadLog(ctx context.Context, jobs []string, cursor string) (LogPage, error) {
	at, chunk := 0, 0
	if cursor != "" {
		if _, err := fmt.Sscanf(cursor, "%d.%d", &at, &chunk); err != nil || at < 0 || chunk < 0 {
			return LogPage{}, access.Refuse(access.Invalid, "%q is not a log's cursor", cursor)
		}
	}
	var text strings.Builder
	page := func(more bool) (LogPage, error) {
		return LogPage{Text: text.String(), Cursor: fmt.Sprintf("%d.%d", at, chunk), More: more}, nil
	}
	for read := 0; at < len(jobs); at, chunk = at+1, 0 {
		j, err := store.GetOrZero[run.Job](ctx, db.Records, JobKey(jobs[at]))
		if err != nil {
			return LogPage{}, err
		}
		for ; chunk < j.Chunks; chunk, read = chunk+1, read+1 {
			if read == pageChunks || text.Len() >= pageBytes {
				return page(true)
			}
			piece, err := store.Read(ctx, db.Objects, j.ChunkKey(chunk))
			if errors.Is(err, store.ErrNotFound) {
				piece = []byte("[this part of the log is no longer stored]\n")
			} else if err != nil {
				return LogPage{}, err
			}
			text.Write(piece)
		}
		if at == len(jobs)-1 {
			break
		}
	}
	return page(false)
}
