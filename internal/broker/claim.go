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
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/steps"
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

func (c *call) claim(ctx context.Context, in job.ClaimRequest) (job.Claim, error) {
	if len(in.Nonce) < 16 {
		return job.Claim{}, refuse(http.StatusBadRequest, "the nonce is too short")
	}
	secret := secretOf(c.job.ID, in.Nonce)
	// The description comes first, so that an apply which cannot start leaves no mark.
	var description job.Description
	var refusal *job.Result
	wanted, err := steps.Wanted(ctx, c.DB, c.job)
	if wanted && in.Format < job.Format {
		// It was launched just before an upgrade. The job is left unclaimed, so another takes its place.
		refusal = &job.Result{Outcome: job.Lost, Error: "its runner is from an older Stepform"}
	} else if wanted && (!c.job.Claimed() || c.holds(secret, c.job)) {
		c.job.Proof = proof(secret) // The registry's token is signed with it.
		description, err = describer{c}.describe(ctx)
	}
	if fault, ok := errors.AsType[*fault](err); ok {
		refusal = &job.Result{Outcome: job.Failed, Error: text.Cut(fault.Error(), job.MaxError)}
	} else if unready, ok := errors.AsType[*unready](err); ok {
		refusal = &job.Result{Outcome: job.Unready, Unmet: -1, Error: unready.Error()}
	} else if err != nil {
		return job.Claim{}, err
	} else if !wanted {
		refusal = &job.Result{Outcome: job.Canceled}
	}
	switch err := c.DB.Transact(ctx, func(tx records.Tx) error { return c.take(ctx, tx, secret, refusal) }); {
	case err != nil:
		return job.Claim{}, err
	case c.job.Claimed() && !c.holds(secret, c.job):
		c.alarm("a job was claimed twice")
		return job.Claim{}, refuse(http.StatusConflict, "the job has already been claimed")
	case c.job.Result != nil:
		return job.Claim{}, refuse(http.StatusGone, "the job is no longer wanted")
	}
	return job.Claim{Secret: secret, Description: description}, nil
}

// take gives the job to its claimant, or ends it with the refusal, or with a cancel if it may not start.
func (c *call) take(ctx context.Context, tx records.Tx, secret string, refusal *job.Result) error {
	j, err := tx.Job(ctx, c.job.ID)
	switch {
	case err != nil || j.Result != nil:
	case j.Claimed() && !c.holds(secret, j):
		j.Contested = true
	case refusal != nil:
		j.Result = refusal
	default:
		var admitted bool
		if admitted, err = steps.Admit(ctx, c.DB, c.Access, tx, j); admitted {
			j.Proof, j.Session, j.Beat = proof(secret), c.caller.Session, c.DB.Now()
		} else {
			j.Result = &job.Result{Outcome: job.Canceled}
		}
	}
	c.job = j
	tx.Put(records.JobKey(j.ID), j)
	return err
}

func (c *call) heartbeat(ctx context.Context, in job.Heartbeat) (job.Pulse, error) {
	if len(in.Log) > job.MaxChunk || len(in.Log) > 0 && in.Chunk > c.job.Chunks {
		return job.Pulse{}, refuse(http.StatusBadRequest, "log chunk %d is too large, or out of order", in.Chunk)
	}
	// A job given up for lost may still say what it did. One that has reported may not.
	writes := len(in.Log) > 0 && in.Chunk == c.job.Chunks && (c.job.Result == nil || c.job.Result.Outcome == job.Lost)
	if writes {
		if err := c.DB.Objects.Put(ctx, c.job.ChunkKey(in.Chunk), in.Log); err != nil {
			return job.Pulse{}, err
		}
	}
	if now := c.DB.Now(); writes || now.Sub(c.job.Beat) >= beatEvery {
		var err error
		c.job, err = c.DB.UpdateJob(ctx, c.job.ID, func(j *run.Job) error {
			if j.Beat = now; writes {
				j.Chunks = max(j.Chunks, in.Chunk+1)
			}
			return nil
		})
		if err != nil {
			return job.Pulse{}, err
		}
	}
	wanted, err := steps.Wanted(ctx, c.DB, c.job)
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
	if in.SecretPaths = in.SecretPaths.With(nil); c.job.Kind != job.Plan {
		in.SecretPaths = nil
	}
	in.Errors, in.Warnings = in.Errors.First(plan.MaxRecordedDiagnostics), in.Warnings.First(plan.MaxRecordedDiagnostics)
	for _, field := range []*string{&in.Digest, &in.Outdated, &in.Outputs, &in.Bindings, &in.Engine.Name, &in.Engine.Version} {
		*field = text.Cut(*field, 100)
	}
	in.State.Lineage, in.State.Objects = text.Cut(in.State.Lineage, 200), text.Cut(in.State.Objects, 100)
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
	_, err = c.DB.FinishJob(ctx, c.job.ID, in)
	return empty{}, err
}
