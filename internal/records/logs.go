package records

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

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
