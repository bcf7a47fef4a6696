package notify

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/records"
)

// unlessSuspended mails nothing to someone who is suspended. A task's key ends in its recipient.
func (n *Notifier) unlessSuspended(deliver outbox.Handler) outbox.Handler {
	return func(ctx context.Context, key string, payloads []json.RawMessage) error {
		_, address, _ := strings.Cut(key, " "+byEmail+" ")
		if revoked, err := records.Revocation(ctx, n.DB.Records, address); err != nil || revoked.Suspension != nil {
			return err
		}
		return deliver(ctx, key, payloads)
	}
}
