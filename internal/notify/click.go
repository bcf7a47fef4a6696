package notify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/notify/brief"
	"github.com/stepform/stepform/internal/notify/link"
	"github.com/stepform/stepform/internal/notify/offer"
	"github.com/stepform/stepform/internal/notify/slack"
	"github.com/stepform/stepform/internal/pipeline"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// mostReasons is how many refusals a clicker reads one by one.
const mostReasons = 5

// Take stores a click, for its chore to act on. That is one write, whatever the run's size.
func (n *Notifier) Take(ctx context.Context, click slack.Click) error {
	payload, err := json.Marshal(click)
	if err != nil {
		return err
	}
	return n.Pipeline.Chores.Add(ctx, ChoreClick, click.ID+" "+click.Run, payload)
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
	if err := slack.Whisper(ctx, click, reply); err != nil {
		n.Pipeline.Logger().Warn("a clicker was not answered", "run", click.Run, "user", click.User, "error", err)
	}
	return nil
}

func note(lines ...string) slack.Message { return slack.Note(lines, "", "") }

// act returns what to tell the clicker alone. A decision that goes through needs no such word.
func (n *Notifier) act(ctx context.Context, click slack.Click) (slack.Message, error) {
	p := n.Pipeline
	at := slices.IndexFunc(p.Config.People, func(person deployment.Person) bool { return person.Slack != "" && person.Slack == click.User })
	if at < 0 {
		return note("Stepform does not know you, so nothing was done. Ask an admin to add “slack: " + click.User + "” to your entry in people, in deployment.yaml."), nil
	}
	actor, _ := pipeline.ActorFor(p.Config, p.Config.People[at].Email)
	actor.Channel = "slack"
	r, items, err := offer.Read(ctx, p, click.Run, click.Offer)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return slack.Message{}, err
	}
	if items = slices.DeleteFunc(items, func(it offer.Item) bool { return click.Index != slack.Every && it.Index != click.Index }); len(items) == 0 {
		return note("This button belongs to a run that this deployment does not have, so nothing was done."), nil
	}
	if click.Action == slack.View {
		return n.view(ctx, actor, click, items)
	}
	approve := click.Action == slack.Approve
	var chosen []offer.Item
	var refusals, moot []string
	for _, it := range items {
		fate := it.Stack.Name() + ": " + it.Fate(p.Now())
		switch standing := it.Standing(p.Now()); {
		case it.DecidedBy(actor.Name):
			moot = append(moot, it.Stack.Name()+": you have already decided")
		case standing == offer.Closed:
			moot = append(moot, fate)
		case standing != offer.Open:
			refusals = append(refusals, fate)
		default:
			err := p.MayDecide(ctx, actor, r, it.Stack, approve)
			if refusal, ok := errors.AsType[*pipeline.Refusal](err); ok {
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
	err = p.Decide(ctx, actor, r.ID, approve, offer.Refs(chosen), click.Comment)
	if refusal, ok := errors.AsType[*pipeline.Refusal](err); ok {
		return refused("Not all of that went through: the message shows where each plan stands.", []string{refusal.Message}), nil
	} else if err != nil || len(refusals) == 0 {
		return slack.Message{}, err
	}
	return refused(fmt.Sprintf("Your decision counts for %s, and not for these:", text.Plural(len(chosen), "stack")), refusals), nil
}

func refused(headline string, reasons []string) slack.Message {
	lines := []string{headline}
	for _, reason := range reasons[:min(len(reasons), mostReasons)] {
		lines = append(lines, "• "+brief.Line(reason))
	}
	if extra := len(reasons) - mostReasons; extra > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", extra))
	}
	return note(lines...)
}

// view hands an approver a personal link, where there is no signing in to the console.
func (n *Notifier) view(ctx context.Context, actor pipeline.Actor, click slack.Click, items []offer.Item) (slack.Message, error) {
	p := n.Pipeline
	base, err := n.URL(ctx)
	if err != nil {
		return slack.Message{}, err
	}
	items = slices.DeleteFunc(items, func(it offer.Item) bool {
		return it.Standing(p.Now()) != offer.Open || it.DecidedBy(actor.Name) || !it.Admits(p, actor)
	})
	if len(items) == 0 {
		return slack.Note([]string{"None of these plans waits for you."}, base+"/runs/"+click.Run, "Open the run in the console"), nil
	}
	address, err := link.Make(ctx, p, base, actor.Name, actor.Channel, offer.Stacks(items))
	return slack.Note([]string{"This link is yours alone, so do not share it."}, address, "Review and decide"), err
}
