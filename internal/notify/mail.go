package notify

import (
	"context"
	"errors"

	"github.com/stepform/stepform/internal/notify/email"
	"github.com/stepform/stepform/internal/notify/link"
	"github.com/stepform/stepform/internal/view"
)

func (d *delivery) mail(ctx context.Context, work due) error {
	return errors.Join(d.mailAsk(ctx, work), d.mailTrouble(ctx, work))
}

// mailAsk covers all that waits for the person, so their newest mail is the only one that they need.
func (d *delivery) mailAsk(ctx context.Context, work due) error {
	if len(work.fresh)+len(work.overdue) == 0 {
		return nil
	}
	sum, err := link.Describe(ctx, d.DB, d.Access, d.base, d.run, work.waiting, email.Detailed)
	if err != nil {
		return err
	}
	to := d.who.address()
	address, err := link.Make(ctx, d.DB, d.base, to, "email", work.waiting)
	if err != nil {
		return err
	}
	m, err := email.Ask(sum, to, address, len(work.fresh) == 0)
	if err != nil {
		return err
	}
	if err := d.Mail(ctx, to, m); err != nil {
		return err
	}
	d.sent.asked(d.now, d.sent.unasked(work.waiting))
	d.sent.remindedOf(work.overdue)
	return d.save(ctx)
}

func (d *delivery) mailTrouble(ctx context.Context, work due) error {
	return d.warn(ctx, work, func(sum view.Summary) error {
		m, err := email.Trouble(sum)
		if err != nil {
			return err
		}
		return d.Mail(ctx, d.who.address(), m)
	})
}
