package simulation

import (
	"context"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/notify/email"
	"github.com/stepform/stepform/internal/store"
)

// recordsPort, objects, host and chat put the weather before each port of the control plane.
type (
	recordsPort struct{ *site }
	objects     struct{ *site }
	host        struct {
		forge.Forge
		*site
	}
	chat struct{ *site }
)

func (r recordsPort) Get(ctx context.Context, key store.Key) (store.Record, error) {
	return ask(ctx, r.site, "record get", key.Partition+key.Sort, func() (store.Record, error) { return r.table.Get(ctx, key) })
}

func (r recordsPort) Query(ctx context.Context, q store.Query) ([]store.Record, error) {
	return ask(ctx, r.site, "record query", q.Partition+q.After, func() ([]store.Record, error) { return r.table.Query(ctx, q) })
}

func (r recordsPort) Commit(ctx context.Context, ops ...store.Op) error {
	if by, ok := ctx.Value(runnerKey{}).(*runner); ok && by.kind == job.Apply && by.Work == nil && by.beforeClaim != nil {
		by.beforeClaim(by.execution)
		r.sleep(5*time.Second, by.id)
	}
	return r.call(ctx, "record commit", ops[0].Key.Partition+ops[0].Key.Sort, func() error {
		if r.collides(ctx, ops) {
			r.seen["commits collided"]++
			return store.ErrConflict
		}
		before := make([]store.Record, len(ops))
		for i, op := range ops {
			before[i] = r.table.partitions[op.Key.Partition][op.Key.Sort]
		}
		err := r.table.Commit(ctx, ops...)
		if err == nil {
			r.committed(ops, before)
		}
		return err
	})
}

// collides is DynamoDB's cancelling of a transaction that meets another on any item, even one that both only check.
func (s *site) collides(ctx context.Context, ops []store.Op) (met bool) {
	p, ok := ctx.Value(processKey{}).(*process)
	if !ok {
		return false
	}
	for _, op := range ops {
		met = met || time.Since(s.touched[op.Key]) < beat
	}
	if met && s.roll(4, "collide", p.name) > 0 || s.odds > 0 && s.roll(s.odds, "collide", p.name) == 0 {
		return true
	}
	for _, op := range ops {
		s.touched[op.Key] = time.Now()
	}
	return false
}

func (o objects) Open(ctx context.Context, key string) (io.ReadCloser, error) {
	return ask(ctx, o.site, "object open", key, func() (io.ReadCloser, error) { return o.bucket.Open(ctx, key) })
}

func (o objects) Put(ctx context.Context, key string, body []byte) error {
	return o.call(ctx, "object put", key, func() error { return o.bucket.Put(ctx, key, body) })
}

func (o objects) Link(ctx context.Context, method, key string, ttl time.Duration) (string, error) {
	return ask(ctx, o.site, "object link", key, func() (string, error) { return o.bucket.Link(ctx, method, key, ttl) })
}

func (o objects) Prune(ctx context.Context, prefix string, before time.Time) error {
	return o.call(ctx, "object prune", prefix, func() error { return o.bucket.Prune(ctx, prefix, before) })
}

const forgeRead, forgeWrite = "forge read", "forge write"

func (h host) Head(ctx context.Context) (forge.Branch, error) {
	return ask(ctx, h.site, forgeRead, "head", func() (forge.Branch, error) { return h.Forge.Head(ctx) })
}

func (h host) Pull(ctx context.Context, number string) (forge.Pull, error) {
	return ask(ctx, h.site, forgeRead, number, func() (forge.Pull, error) { return h.Forge.Pull(ctx, number) })
}

func (h host) OpenPulls(ctx context.Context, branch string) ([]forge.Pull, error) {
	return ask(ctx, h.site, forgeRead, "pulls", func() ([]forge.Pull, error) { return h.Forge.OpenPulls(ctx, branch) })
}

func (h host) Groups(ctx context.Context, branch string) ([]forge.Group, error) {
	return ask(ctx, h.site, forgeRead, "groups", func() ([]forge.Group, error) { return h.Forge.Groups(ctx, branch) })
}

func (h host) Comments(ctx context.Context, number string) ([]forge.Comment, error) {
	return ask(ctx, h.site, forgeRead, number, func() ([]forge.Comment, error) { return h.Forge.Comments(ctx, number) })
}

func (h host) CanWrite(ctx context.Context, account string) (bool, error) {
	return ask(ctx, h.site, forgeRead, account, func() (bool, error) { return h.Forge.CanWrite(ctx, account) })
}

func (h host) Landed(ctx context.Context, branch, from, to string) ([]forge.Landing, error) {
	return ask(ctx, h.site, forgeRead, to, func() ([]forge.Landing, error) { return h.Forge.Landed(ctx, branch, from, to) })
}

func (h host) Post(ctx context.Context, pull forge.Pull, id, body string) (string, error) {
	h.published("comment", body)
	return ask(ctx, h.site, forgeWrite, pull.Number, func() (string, error) { return h.Forge.Post(ctx, pull, id, body) })
}

func (h host) Label(ctx context.Context, number string, add, remove []string) error {
	h.published("label", add...)
	return h.call(ctx, forgeWrite, number, func() error { return h.Forge.Label(ctx, number, add, remove) })
}

func (h host) Check(ctx context.Context, check forge.Check) error {
	h.published("check", check.Title, check.URL)
	return h.call(ctx, forgeWrite, check.Commit, func() error { return h.Forge.Check(ctx, check) })
}

func (w *site) mail(ctx context.Context, to string, m email.Message) error {
	return w.call(ctx, "message", to, func() error { w.published("mail", m.Subject, m.Text, m.HTML); return nil })
}

// RoundTrip stands for Slack's incoming webhook, and for the whole network.
func (c chat) RoundTrip(r *http.Request) (*http.Response, error) {
	defer r.Body.Close()
	return ask(r.Context(), c.site, "message", "chat", func() (*http.Response, error) {
		body, err := io.ReadAll(r.Body)
		c.published("chat message", string(body))
		return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader("ok"))}, err
	})
}
