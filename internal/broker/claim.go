package broker

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/http"
	"time"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// beatEvery spares the table a write for each silent heartbeat.
const beatEvery = 30 * time.Second

// secretOf lets a repeated claim get the same secret, which is stored nowhere.
func secretOf(id, nonce string) string {
	mac := hmac.New(sha256.New, []byte(nonce))
	mac.Write([]byte(id))
	return hex.EncodeToString(mac.Sum(nil))
}

func proof(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

var errGone = refuse(http.StatusGone, "the job is no longer wanted")

func (c *call) claim(ctx context.Context, in job.ClaimRequest) (job.Claim, error) {
	if len(in.Nonce) < 16 {
		return job.Claim{}, refuse(http.StatusBadRequest, "the nonce is too short")
	}
	secret := secretOf(c.job.ID, in.Nonce)
	j, err := c.Pipeline.UpdateJob(ctx, c.job.ID, func(j *run.Job) error {
		switch {
		case j.Result != nil || c.holds(secret, *j):
			return store.ErrKeep
		case j.Claimed():
			j.Contested = true
		default:
			j.Proof, j.Session, j.Beat = proof(secret), c.caller.Session, c.Pipeline.Now()
		}
		return nil
	})
	if err != nil {
		return job.Claim{}, err
	}
	if c.job = j; j.Claimed() && !c.holds(secret, j) {
		c.alarm("a job was claimed twice")
		return job.Claim{}, refuse(http.StatusConflict, "the job has already been claimed")
	}
	description, err := c.admit(ctx)
	if fault, ok := errors.AsType[*fault](err); ok {
		return job.Claim{}, c.turnAway(ctx, job.Result{Outcome: job.Failed, Error: fault.Error()})
	} else if unready, ok := errors.AsType[*unready](err); ok {
		return job.Claim{}, c.turnAway(ctx, job.Result{Outcome: job.Unready, Unmet: -1, Error: unready.Error()})
	} else if errors.Is(err, errGone) {
		return job.Claim{}, c.turnAway(ctx, job.Result{Outcome: job.Canceled})
	}
	return job.Claim{Secret: secret, Description: description}, err
}

// admit begins an apply last, so that one which cannot start leaves no mark.
func (c *call) admit(ctx context.Context) (job.Description, error) {
	wanted, err := c.Pipeline.Wanted(ctx, c.job)
	if err != nil {
		return job.Description{}, err
	} else if !wanted {
		return job.Description{}, errGone
	}
	description, s, err := c.describe(ctx)
	if err != nil || c.job.Kind != job.Apply {
		return description, err
	}
	if begun, err := c.Pipeline.BeginApply(ctx, s); err != nil {
		return job.Description{}, err
	} else if !begun {
		return job.Description{}, errGone
	}
	return description, nil
}

func (c *call) turnAway(ctx context.Context, result job.Result) error {
	if _, err := c.finish(ctx, result); err != nil {
		return err
	}
	return errGone
}

func (c *call) heartbeat(ctx context.Context, in job.Heartbeat) (job.Pulse, error) {
	if len(in.Log) > job.MaxChunk || len(in.Log) > 0 && in.Chunk > c.job.Chunks {
		return job.Pulse{}, refuse(http.StatusBadRequest, "log chunk %d is too large, or out of order", in.Chunk)
	}
	// A job given up for lost may still say what it did. One that has reported may not.
	writes := len(in.Log) > 0 && in.Chunk == c.job.Chunks && (c.job.Result == nil || c.job.Result.Outcome == job.Lost)
	if writes {
		if err := c.Pipeline.Objects.Put(ctx, c.job.ChunkKey(in.Chunk), in.Log); err != nil {
			return job.Pulse{}, err
		}
	}
	if now := c.Pipeline.Now(); writes || now.Sub(c.job.Beat) >= beatEvery {
		var err error
		c.job, err = c.Pipeline.UpdateJob(ctx, c.job.ID, func(j *run.Job) error {
			if j.Beat = now; writes {
				j.Chunks = max(j.Chunks, in.Chunk+1)
			}
			return nil
		})
		if err != nil {
			return job.Pulse{}, err
		}
	}
	wanted, err := c.Pipeline.Wanted(ctx, c.job)
	return job.Pulse{Cancel: !wanted}, err
}

// finish keeps the first result, and bounds what unreviewed code can put in a record.
func (c *call) finish(ctx context.Context, in job.Result) (empty, error) {
	switch in.Outcome {
	case job.Succeeded, job.Failed, job.Canceled, job.Interrupted, job.Unready:
	case job.Stale:
		if c.job.Kind != job.Apply {
			return empty{}, refuse(http.StatusBadRequest, "only an apply can be stale")
		}
	default:
		return empty{}, refuse(http.StatusBadRequest, "unknown outcome %q", in.Outcome)
	}
	in.Error = text.Cut(in.Error, job.MaxError)
	for _, field := range []*string{&in.Digest, &in.Outputs, &in.Bindings, &in.Engine.Name, &in.Engine.Version} {
		*field = text.Cut(*field, 100)
	}
	in.Facts.Unusual = in.Facts.Unusual[:min(len(in.Facts.Unusual), 20)]
	for i, unusual := range in.Facts.Unusual {
		in.Facts.Unusual[i] = text.Cut(unusual, 300)
	}
	in.Notes = in.Notes[:min(len(in.Notes), job.MaxNotes)]
	for i, note := range in.Notes {
		in.Notes[i] = job.Note{Script: text.Cut(note.Script, 100), Text: text.Cut(note.Text, job.MaxNote)}
	}
	var err error
	if in.Outputs, err = c.keyOutputs(ctx, in.Outputs); err != nil {
		return empty{}, err
	}
	_, err = c.Pipeline.UpdateJob(ctx, c.job.ID, func(j *run.Job) error {
		if j.Result != nil {
			return store.ErrKeep
		}
		j.Result = &in
		return nil
	})
	return empty{}, err
}
