package notify

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/drift"
	"github.com/stepform/stepform/internal/notify/email"
	"github.com/stepform/stepform/internal/notify/slack"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/view"
)

// withDrift lets a run's kinds of task carry a repository's drift too, under keys of their own.
func (n *Notifier) withDrift(ofRun outbox.Handler) outbox.Handler {
	return func(ctx context.Context, key string, payloads []json.RawMessage) error {
		rest, ofDrift := strings.CutPrefix(key, drift.NewsKey)
		if !ofDrift {
			return ofRun(ctx, key, payloads)
		}
		repository, who, _ := strings.Cut(rest, " ")
		watched, err := n.watched(ctx, repository)
		if err != nil {
			return err
		} else if who == "" {
			return n.dispatchDrift(ctx, repository, watched)
		}
		return n.deliverDrift(ctx, repository, recipient(who), watched[recipient(who)])
	}
}

// watched gives each recipient the stacks whose drift it hears of.
func (n *Notifier) watched(ctx context.Context, repository string) (map[recipient][]drift.Record, error) {
	known, err := n.Control.Drift().Records(ctx, repository)
	config, all := n.Access.Config, map[recipient][]drift.Record{}
	for _, d := range known {
		rule, _ := config.RuleFor(repository, d.Stack)
		for _, who := range recipients(config, rule, watchers(config, rule, repository, d.Stack)) {
			all[who] = append(all[who], d)
		}
	}
	return all, err
}

// watchers lists who is mailed of drift, which has no author: the teams that
// approve the stack or, failing those, the admins, or else all its approvers.
func watchers(config *deployment.Config, rule deployment.Rule, repository, name string) []string {
	for _, chosen := range []func(deployment.Person) bool{
		func(p deployment.Person) bool {
			return slices.ContainsFunc(rule.Approval.Gates(), func(gate deployment.Approval) bool {
				return len(gate.Deciders()) > 0 && approval.InAny(p.Teams, gate.Deciders())
			})
		},
		func(p deployment.Person) bool { return config.IsAdmin(p.Email) },
		func(p deployment.Person) bool {
			return config.RoleOf(p.Email, p.Teams, repository, name).Includes(deployment.Approver)
		},
	} {
		if emails := emailsOf(config, chosen); len(emails) > 0 {
			return emails
		}
	}
	return nil
}

// sentDrift is what one recipient has been told, by stack. It leaves out those that are well.
type sentDrift map[string]drift.Heard

// dueDrift is a recipient's news, and what it has heard once that is sent.
type dueDrift struct {
	events        map[string][]drift.Event
	before, after sentDrift
}

func (n *Notifier) dueDrift(ctx context.Context, repository string, who recipient, known []drift.Record) (o dueDrift, err error) {
	o.before, err = store.GetOrZero[sentDrift](ctx, n.DB.Records, records.DriftNoticeKey(repository, string(who)))
	o.events, o.after = map[string][]drift.Event{}, sentDrift{}
	for _, d := range known {
		events, after := d.News(o.before[d.Stack], n.DB.Now())
		if len(events) > 0 {
			o.events[d.Stack] = events
		}
		if after != (drift.Heard{}) {
			o.after[d.Stack] = after
		}
	}
	return o, err
}

func (n *Notifier) dispatchDrift(ctx context.Context, repository string, watched map[recipient][]drift.Record) error {
	for _, who := range slices.Sorted(maps.Keys(watched)) {
		o, err := n.dueDrift(ctx, repository, who, watched[who])
		if err != nil {
			return err
		} else if maps.Equal(o.before, o.after) {
			continue
		}
		if err := n.DB.Outbox.Add(ctx, who.kind(), drift.NewsKey+repository+" "+string(who), nil); err != nil {
			return err
		}
	}
	return nil
}

func (n *Notifier) deliverDrift(ctx context.Context, repository string, who recipient, known []drift.Record) error {
	o, err := n.dueDrift(ctx, repository, who, known)
	if err != nil {
		return err
	}
	if len(o.events) > 0 {
		base, err := n.URL(ctx)
		if err != nil {
			return err
		}
		scope, err := n.scopeOf(ctx, who, repository)
		if err != nil {
			return err
		}
		news := view.NewDrift(base, repository, drift.Within(scope, known), o.events, n.Access.Config.ErrorText)
		if err := n.tell(ctx, who, slack.Drift(news), func() (email.Message, error) { return email.Drift(news) }); err != nil {
			return err
		}
	}
	return store.Set(context.WithoutCancel(ctx), n.DB.Records, records.DriftNoticeKey(repository, string(who)), o.after)
}
