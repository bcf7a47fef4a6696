package notify

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/notify/link"
	"github.com/stepform/stepform/internal/notify/slack"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

// post is a chat message that asks for a decision. Its plans never change: a
// newer one gets a new message, so no button changes its meaning under a finger.
type post struct {
	slack.Place
	Request string `json:"offer"`
	// Shown is a hash of what it says now.
	Shown string `json:"shown"`
}

// chat goes on after a failure, so one message that Slack refuses holds up no other.
func (d *delivery) chat(ctx context.Context, work due) (err error) {
	if d.who.medium() == byChannel && (d.Slack.Config == nil || d.Slack.Config.Token == "") {
		// The app has been removed since it posted.
		return nil
	}
	for _, step := range []func(context.Context, due) error{d.updatePosts, d.chatAsk, d.chatRemind, d.warn, d.tellFrozen} {
		err = errors.Join(err, step(ctx, work))
		if _, limited := errors.AsType[slack.Throttled](err); limited {
			break
		}
	}
	return err
}

func (n *Notifier) post(ctx context.Context, who recipient, thread slack.Place, m slack.Message) (slack.Place, error) {
	if who.medium() == byWebhook {
		return slack.Place{}, n.Slack.Hook(ctx, deployment.Secret(who.address()), m)
	}
	if thread.TS == "" {
		thread.Channel = who.address()
	}
	return n.Slack.Post(ctx, thread, m)
}

func (d *delivery) members() slack.Members {
	return lo.Associate(d.Access.Config.People, func(p deployment.Person) (string, string) { return p.Email, p.Slack })
}

// requestMessage says where an approval request's plans stand, and returns a hash of the message too.
func (d *delivery) requestMessage(ctx context.Context, id string, items []link.Item) (slack.Message, string, error) {
	request := slack.Request{Console: d.Console, Members: d.members(), Statuses: map[int]slack.PlanStatus{}}
	if d.who.medium() == byChannel {
		request.ID = id
	}
	stacks := link.Stacks(items)
	var open []run.Stack
	for i, it := range items {
		status := slack.PlanStatus{Words: it.Status(d.now), Open: it.Standing(d.now) == link.Open, Replaced: !it.Current()}
		if d.progress.FrozenStacks[it.Index] && status.Words == "approved" {
			status.Words = "approved, and frozen"
		}
		request.Statuses[it.Index], request.Decisions = status, append(request.Decisions, it.Decisions()...)
		if status.Open {
			open = append(open, it.Stack)
		} else if status.Replaced {
			stacks[i].Plan, stacks[i].Gate, stacks[i].Policy = nil, nil, nil
		}
	}
	request.Approvers = approvers(d.Access, open...)
	var err error
	if request.Summary, err = link.Describe(ctx, d.DB, d.Access, d.base, d.run, stacks, slack.Detailed); err != nil {
		return slack.Message{}, "", err
	}
	request.Freezes = holds(d.freezes, open)
	m := request.Message()
	raw, err := json.Marshal(m)
	return m, fmt.Sprintf("%.8x", sha256.Sum256(raw)), err
}

func (d *delivery) chatAsk(ctx context.Context, work due) (err error) {
	if len(work.fresh) == 0 {
		return nil
	}
	var p post
	if p.Request, err = link.SaveRequest(ctx, d.DB.Records, d.run.ID, work.fresh); err != nil {
		return err
	}
	var m slack.Message
	if m, p.Shown, err = d.requestMessage(ctx, p.Request, link.NewRequest(work.fresh)); err != nil {
		return err
	}
	if p.Place, err = d.post(ctx, d.who, slack.Place{}, m); err != nil {
		return err
	}
	d.sent.asked(d.now, work.fresh)
	d.sent.Posts = append(d.sent.Posts, p)
	return d.save(ctx)
}

// updatePosts brings the decisions and their results to the messages that asked for them.
func (d *delivery) updatePosts(ctx context.Context, _ due) (err error) {
	for _, p := range slices.Clone(d.sent.Posts) {
		shown, done, failure := d.refresh(ctx, p)
		if _, limited := errors.AsType[slack.Throttled](failure); limited {
			return errors.Join(err, failure)
		} else if err = errors.Join(err, failure); failure != nil || shown == p.Shown && !done {
			continue
		}
		at := slices.Index(d.sent.Posts, p)
		if d.sent.Posts[at].Shown = shown; done {
			d.sent.Posts = slices.Delete(d.sent.Posts, at, at+1)
		}
		err = errors.Join(err, d.save(ctx))
	}
	return err
}

// refresh returns what the message shows now, and whether that is its last word.
func (d *delivery) refresh(ctx context.Context, p post) (shown string, done bool, err error) {
	items, err := link.LoadRequest(ctx, d.DB.Records, d.run.ID, p.Request, d.stacks)
	if err != nil {
		return "", false, err
	}
	done = !slices.ContainsFunc(items, func(it link.Item) bool { return it.Current() && !it.Stack.Status.Ended() })
	hook := d.who.medium() == byWebhook
	// A webhook cannot update, so it posts one result, unless trouble or a later gate's message tells it.
	news := slices.ContainsFunc(items, func(it link.Item) bool {
		return it.Current() && it.Stage == it.Stack.Gate.Passed && (it.Stack.Status == run.Applied || it.Stack.Status == run.Rejected)
	})
	if hook && (!done || !news) {
		return p.Shown, done, nil
	}
	m, shown, err := d.requestMessage(ctx, p.Request, items)
	switch {
	case err != nil || shown == p.Shown:
	case hook:
		_, err = d.post(ctx, d.who, slack.Place{}, m)
	default:
		if err = d.Slack.Update(ctx, p.Place, m); errors.Is(err, slack.ErrGone) {
			return shown, true, nil
		}
	}
	return shown, done, err
}

func (d *delivery) chatRemind(ctx context.Context, work due) error {
	if len(work.overdue) == 0 {
		return nil
	}
	sum := view.Summarize(d.Access, d.base, d.run, work.overdue)
	// The reminder is a reply to the message that has the buttons.
	var thread slack.Place
	for _, p := range d.sent.Posts {
		items, err := link.LoadRequest(ctx, d.DB.Records, d.run.ID, p.Request, d.stacks)
		if err != nil {
			return err
		}
		if slices.ContainsFunc(items, func(it link.Item) bool { return it.Index == work.overdue[0].Index && it.Standing(d.now) == link.Open }) {
			thread = p.Place
		}
	}
	if _, err := d.post(ctx, d.who, thread, slack.Reminder(sum, approvers(d.Access, work.overdue...), d.members())); err != nil {
		return err
	}
	d.sent.remindedOf(work.overdue)
	return d.save(ctx)
}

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
	person, known := lo.Find(n.Access.Config.People, func(p deployment.Person) bool { return p.Slack != "" && p.Slack == click.User })
	if !known {
		return note("Stepform does not know you, so nothing was done. Ask an admin to add “slack: " + click.User + "” to your entry in people, in deployment.yaml."), nil
	}
	actor, _ := access.ActorFor(n.Access.Config, person.Email)
	actor.Channel = "slack"
	if err := records.RefuseSuspended(ctx, n.DB.Records, actor.Name); access.IsRefusal(err) {
		return note("Nothing was done: " + err.Error() + "."), nil
	} else if err != nil {
		return slack.Message{}, err
	}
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
