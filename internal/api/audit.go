package api

import (
	"context"
	"strconv"

	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/records"
)

// AuditSearch narrows the audit trail, as audit.Search does.
type AuditSearch audit.Search

// Page may be short or empty while its Next is set.
func (s AuditSearch) Page(ctx context.Context, c *Client, before string, limit int) (Audit, error) {
	query := audit.Search(s).Query()
	query.Set("before", before)
	query.Set("limit", strconv.Itoa(limit))
	return get[Audit](ctx, c, "/audit", query)
}

func (c *call) audit(ctx context.Context, _ none) (Audit, error) {
	limit, err := c.number("limit", 100, 1000)
	if err != nil {
		return Audit{}, err
	}
	events, next, err := records.Trail(c.DB, c.actor).Page(ctx, audit.SearchIn(c.query), c.query.Get("before"), limit)
	return Audit{Events: each(events, func(e audit.Event) RunEvent { return RunEvent(e) }), Next: next}, err
}
