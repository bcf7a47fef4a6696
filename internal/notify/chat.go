package notify

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/notify/brief"
	"github.com/stepform/stepform/internal/notify/offer"
	"github.com/stepform/stepform/internal/notify/slack"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/run"
)

// post is a chat message that asks for a decision. Its plans never change: a
// newer one gets a new message, so no button changes its meaning under a finger.
type post struct {
	slack.Place
	Offer string `json:"offer"`
	// Shown is a hash of what it says now.
	Shown string `json:"shown"`
}

// chat goes on after a failure, so one message that Slack refuses holds up no other.
func (d *delivery) chat(ctx context.Context, a agenda) (err error) {
	if d.who.medium() == byChannel && (d.Slack.Config == nil || d.Slack.Config.Token == "") {
		// The app has been removed since it posted.
		return nil
	}
	for _, step := range []func(context.Context, agenda) error{d.keepUp, d.chatAsk, d.chatRemind, d.chatTrouble} {
		err = errors.Join(err, step(ctx, a))
		if _, limited := errors.AsType[*outbox.Later](err); limited {
			break
		}
	}
	return err
}

func (d *delivery) post(ctx context.Context, thread slack.Place, m slack.Message) (slack.Place, error) {
	if d.who.medium() == byWebhook {
		return slack.Place{}, d.Slack.Hook(ctx, deployment.Secret(d.who.address()), m)
	}
	if thread.TS == "" {
		thread.Channel = d.who.address()
	}
	return d.Slack.Post(ctx, thread, m)
}

func (d *delivery) members() slack.Members {
	members := slack.Members{}
	for _, person := range d.Pipeline.Config.People {
		members[person.Email] = person.Slack
	}
	return members
}

// word says where an offer's plans stand, and returns a hash of the message too.
func (d *delivery) word(ctx context.Context, id string, items []offer.Item) (slack.Message, string, error) {
	request := slack.Request{Console: d.Console, Members: d.members(), Fates: map[int]slack.Fate{}}
	if d.who.medium() == byChannel {
		request.Offer = id
	}
	stacks := offer.Stacks(items)
	var open []run.Stack
	for i, it := range items {
		fate := slack.Fate{Words: it.Fate(d.now), Open: it.Standing(d.now) == offer.Open, Replaced: !it.Current()}
		request.Fates[it.Index], request.Decisions = fate, append(request.Decisions, it.Decisions()...)
		if fate.Open {
			open = append(open, it.Stack)
		} else if fate.Replaced {
			stacks[i].Plan, stacks[i].Gate, stacks[i].Policy = nil, nil, nil
		}
	}
	request.Approvers = approvers(d.Pipeline.Config, open...)
	var err error
	if request.Brief, err = brief.Read(ctx, d.Pipeline, d.base, d.run, stacks, slack.Detailed); err != nil {
		return slack.Message{}, "", err
	}
	m := request.Message()
	raw, err := json.Marshal(m)
	return m, fmt.Sprintf("%.8x", sha256.Sum256(raw)), err
}

func (d *delivery) chatAsk(ctx context.Context, a agenda) (err error) {
	if len(a.fresh) == 0 {
		return nil
	}
	var p post
	if p.Offer, err = offer.Save(ctx, d.Pipeline.Records, d.run.ID, a.fresh); err != nil {
		return err
	}
	var m slack.Message
	if m, p.Shown, err = d.word(ctx, p.Offer, offer.Of(a.fresh)); err != nil {
		return err
	}
	if p.Place, err = d.post(ctx, slack.Place{}, m); err != nil {
		return err
	}
	d.told.asked(d.now, a.fresh)
	d.told.Posts = append(d.told.Posts, p)
	return d.save(ctx)
}

// keepUp brings the decisions and their results to the messages that asked for them.
func (d *delivery) keepUp(ctx context.Context, _ agenda) (err error) {
	for _, p := range slices.Clone(d.told.Posts) {
		shown, done, failure := d.refresh(ctx, p)
		if _, limited := errors.AsType[*outbox.Later](failure); limited {
			return errors.Join(err, failure)
		} else if err = errors.Join(err, failure); failure != nil || shown == p.Shown && !done {
			continue
		}
		at := slices.Index(d.told.Posts, p)
		if d.told.Posts[at].Shown = shown; done {
			d.told.Posts = slices.Delete(d.told.Posts, at, at+1)
		}
		err = errors.Join(err, d.save(ctx))
	}
	return err
}

// refresh returns what the message shows now, and whether that is its last word.
func (d *delivery) refresh(ctx context.Context, p post) (shown string, done bool, err error) {
	items, err := offer.Load(ctx, d.Pipeline.Records, d.run.ID, p.Offer, d.stacks)
	if err != nil {
		return "", false, err
	}
	done = !slices.ContainsFunc(items, func(it offer.Item) bool { return it.Current() && !it.Stack.Status.Ended() })
	hook := d.who.medium() == byWebhook
	// A webhook cannot update, so it posts one result, unless trouble or a later gate's message tells it.
	news := slices.ContainsFunc(items, func(it offer.Item) bool {
		return it.Current() && it.Stage == it.Stack.Gate.Passed && (it.Stack.Status == run.Applied || it.Stack.Status == run.Rejected)
	})
	if hook && (!done || !news) {
		return p.Shown, done, nil
	}
	m, shown, err := d.word(ctx, p.Offer, items)
	switch {
	case err != nil || shown == p.Shown:
	case hook:
		_, err = d.post(ctx, slack.Place{}, m)
	default:
		if err = d.Slack.Update(ctx, p.Place, m); errors.Is(err, slack.ErrGone) {
			return shown, true, nil
		}
	}
	return shown, done, err
}

func (d *delivery) chatRemind(ctx context.Context, a agenda) error {
	if len(a.overdue) == 0 {
		return nil
	}
	b, err := brief.Read(ctx, d.Pipeline, d.base, d.run, a.overdue, 0)
	if err != nil {
		return err
	}
	// The reminder is a reply to the message that has the buttons.
	var thread slack.Place
	for _, p := range d.told.Posts {
		items, err := offer.Load(ctx, d.Pipeline.Records, d.run.ID, p.Offer, d.stacks)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(items, func(it offer.Item) bool { return it.Index == a.overdue[0].Index && it.Standing(d.now) == offer.Open }) {
			thread = p.Place
		}
	}
	if _, err := d.post(ctx, thread, slack.Reminder(b, approvers(d.Pipeline.Config, a.overdue...), d.members())); err != nil {
		return err
	}
	d.told.remindedOf(a.overdue)
	return d.save(ctx)
}

// chatTrouble posts a message of its own, since an update would alert nobody.
func (d *delivery) chatTrouble(ctx context.Context, a agenda) error {
	return d.warn(ctx, a, func(b brief.Brief) error {
		_, err := d.post(ctx, slack.Place{}, slack.Trouble(b, d.members()))
		return err
	})
}
