package pipeline

import (
	"context"
	"crypto/rand"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// The chores that a run's progress causes. Their key is the run's id. They are
// apart so that a forge's outage delays no email, nor the other way round.
const (
	ChoreReport = "report"
	ChoreNotify = "notify"
)

// announce has the outside told that a deployment's run has moved.
func (p *Pipeline) announce(ctx context.Context, r run.Run) error {
	if p.Chores == nil || p.Config == nil || r.Local() {
		return nil
	}
	repository, _ := p.Config.Repository(r.Request.Repository)
	if repository.Provider != deployment.ProviderGit && (r.Origin.Pull != nil || r.Request.Kind == run.Deploy) {
		if err := p.Chores.Add(ctx, ChoreReport, r.ID, nil); err != nil {
			return err
		}
	}
	if p.Config.Notifies() && (r.Request.Kind == run.Deploy || r.Request.Kind == run.Unlock) {
		return p.Chores.Add(ctx, ChoreNotify, r.ID, nil)
	}
	return nil
}

// NoteDelivery shows on a run that a message through the channel is failing,
// or stops showing it when failure is nil.
func (p *Pipeline) NoteDelivery(ctx context.Context, runID, channel string, failure error) error {
	message := ""
	if failure != nil {
		message = text.Cut(failure.Error(), 500)
	}
	_, err := p.updateRun(ctx, runID, func(r *run.Run) error {
		if r.Undelivered[channel] == message {
			return store.ErrKeep
		}
		if delete(r.Undelivered, channel); message == "" {
			return nil
		}
		if r.Undelivered == nil {
			r.Undelivered = map[string]string{}
		}
		r.Undelivered[channel] = message
		return nil
	})
	return err
}

// SigningKey returns the deployment's own random key for one purpose, such as
// links or cookies. It is made at its first use, and kept with the records.
func (p *Pipeline) SigningKey(ctx context.Context, purpose string) ([]byte, error) {
	return store.Upsert(ctx, p.Records, store.Key{Partition: "keys", Sort: purpose}, func(key *[]byte) error {
		if len(*key) > 0 {
			return store.ErrKeep
		}
		*key = make([]byte, 32)
		_, err := rand.Read(*key)
		return err
	})
}
