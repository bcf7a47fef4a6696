package notify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/notify/link"
	"github.com/stepform/stepform/internal/notify/slack"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

// mostReasons is how many refusals a clicker reads one by one.
const mostReasons = 5

// Take stores a click, for its task to act on. That is one write, whatever the run's size.
func (n *Notifier) Take(ctx context.Context, click slack.Click) error {
	payload, err := json.Marshal(click)
	if err != nil {
		return err
	}
	return n.DB.Outbox.Add(ctx, outbox.Click, click.ID+" "+click.Run, payload)
}

// answer acts on one click: any further payloads are copies of it.
func (n *Notifier) answer(ctx context.Context, _ string, payloads []json.RawMessage) error {
	var click slack.Click
	if len(payloads) == 0 || json.Unmarshal(payloads[0], &click) != nil {
		return nil
	}
	reply, err := n.act(ctx, click)
	if err != nil || reply.Text == "" {
		return err
	}
	// A refused click is not tried again, or it might count long after it was made.
	if err := slack.ReplyPrivately(ctx, click, reply); err != nil {
		n.DB.Logger().Warn("a clicker was not answered", "run", click.Run, "user", click.User, "error", err)
	}
	return nil
}

func note(lines ...string) slack.Message { return slack.Note(lines, "", "") }

// act returns what to tell the clicker alone. A decision that goes through needs no such word.
func (n *Notifier) act(ctx context.Context, click slack.Click) (slack.Message, error) {
	at := slices.IndexFunc(n.Access.Config.People, func(person deployment.Person) bool { return person.Slack != "" && person.Slack == click.User })
	if at < 0 {
		return note("Stepform does not know you, so nothing was done. Ask an admin to add “slack: " + click.User + "” to your entry in people, in deployment.yaml."), nil
	}
	actor, _ := access.ActorFor(n.Access.Config, n.Access.Config.People[at].Email)
	actor.Channel = "slack"
	r, items, err := link.ReadRequest(ctx, n.DB, click.Run, click.Request)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return slack.Message{}, err
	}
	if items = slices.DeleteFunc(items, func(it link.Item) bool { return click.Index != slack.Every && it.Index != click.Index }); len(items) == 0 {
		return note("This button belongs to a run that this deployment does not have, so nothing was done."), nil
	}
	if click.Action == slack.View {
		return n.personalLink(ctx, actor, click, items)
	}
	approve := click.Action == slack.Approve
	var chosen []link.Item
	var refusals, moot []string
	for _, it := range items {
		status := it.Stack.Name() + ": " + it.Status(n.DB.Now())
		switch standing := it.Standing(n.DB.Now()); {
		case it.DecidedBy(actor.Name):
			moot = append(moot, it.Stack.Name()+": you have already decided")
		case standing == link.Closed:
			moot = append(moot, status)
		case standing != link.Open:
			refusals = append(refusals, status)
		default:
			err := n.Control.MayDecide(ctx, actor, it.Stack, approve)
			if refusal, ok := errors.AsType[*access.Refusal](err); ok {
				refusals = append(refusals, refusal.Message)
			} else if err != nil {
				return slack.Message{}, err
			} else {
				chosen = append(chosen, it)
			}
		}
	}
	if len(chosen) == 0 {
		return refused("Nothing was decided.", append(refusals, moot...)), nil
	}
	err = n.Control.Decide(ctx, actor, r.ID, approve, link.Refs(chosen), click.Comment)
	if refusal, ok := errors.AsType[*access.Refusal](err); ok {
		return refused("Not all of that went through: the message shows where each plan stands.", []string{refusal.Message}), nil
	} else if err != nil || len(refusals) == 0 {
		return slack.Message{}, err
	}
	return refused(fmt.Sprintf("Your decision counts for %s, and not for these:", text.Plural(len(chosen), "stack")), refusals), nil
}

func refused(headline string, reasons []string) slack.Message {
	for i, reason := range reasons {
		reasons[i] = "• " + view.Line(reason)
	}
	return note(append([]string{headline}, text.Some(reasons, mostReasons)...)...)
}

// personalLink hands an approver a personal link, where there is no signing in to the console.
func (n *Notifier) personalLink(ctx context.Context, actor access.Actor, click slack.Click, items []link.Item) (slack.Message, error) {
	base, err := n.URL(ctx)
	if err != nil {
		return slack.Message{}, err
	}
	items = slices.DeleteFunc(items, func(it link.Item) bool {
		return it.Standing(n.DB.Now()) != link.Open || it.DecidedBy(actor.Name) || !it.Admits(n.Access, actor)
	})
	if len(items) == 0 {
		return slack.Note([]string{"None of these plans waits for you."}, view.RunURL(base, click.Run), "Open the run in the console"), nil
	}
	address, err := link.Make(ctx, n.DB, base, actor.Name, actor.Channel, link.Stacks(items))
	return slack.Note([]string{"This link is yours alone, so do not share it."}, address, "Review and decide"), err
}
