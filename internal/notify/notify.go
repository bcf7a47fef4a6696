// Package notify decides who is told what of a deploy or of drift, and when.
//
// The pipeline's one task for a run only works out whose turn it is. Each
// person and channel then has a task of its own, and a record of what it has
// been told, so one that fails neither holds up nor repeats another's message.
// Every handler works from the run as it is now. A message is recorded after it
// is sent, so a crash in between repeats it and never loses it.
package notify

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/notify/email"
	"github.com/stepform/stepform/internal/notify/link"
	"github.com/stepform/stepform/internal/notify/slack"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

// giveUp is how long after a run's end its messages are still tried.
const giveUp = 24 * time.Hour

// Notifier needs a deployment.
type Notifier struct {
	DB      *records.DB
	Access  *access.Authorizer
	Control *control.Control
	URL     func(context.Context) (string, error)
	// Mail sends one message. It is used only when email is configured.
	Mail  func(ctx context.Context, to string, m email.Message) error
	Slack slack.Client
	// Console is true when approvers can sign in to the console.
	Console bool
}

func (n *Notifier) Tasks() map[outbox.Kind]outbox.Handler {
	dispatch, deliver := n.withDrift(n.dispatch), n.withDrift(n.deliver)
	return map[outbox.Kind]outbox.Handler{outbox.Notify: dispatch, outbox.Email: n.unlessSuspended(deliver), outbox.Chat: deliver, outbox.Click: n.answer}
}

// snapshot is a run at one moment.
type snapshot struct {
	now      time.Time
	run      run.Run
	stacks   []run.Stack
	progress control.Progress
	freezes  []run.Freeze
}

// parked reports whether nothing more moves without a person.
func (s *snapshot) parked() bool { return s.progress.Status == run.Waiting }

// load returns nil for a run that nobody is told of.
func (n *Notifier) load(ctx context.Context, id string) (*snapshot, error) {
	r, err := n.DB.FindRun(ctx, id)
	if err != nil || r.Request.Kind != run.Deploy || r.Status.Ended() && n.DB.Now().Sub(r.Ended) > giveUp {
		return nil, err
	}
	stacks, err := n.DB.Stacks(ctx, r)
	if err != nil {
		return nil, err
	}
	progress, err := n.Control.Progress(ctx, r, stacks)
	s := &snapshot{now: n.DB.Now(), run: r, stacks: stacks, progress: progress}
	if err == nil && slices.ContainsFunc(stacks, func(s run.Stack) bool { return s.Status == run.AwaitingApproval }) {
		s.freezes, err = n.DB.FreezesOf(ctx, r.Request.Repository)
	}
	return s, err
}

// dispatch queues a task for each recipient that is owed something.
func (n *Notifier) dispatch(ctx context.Context, id string, _ []json.RawMessage) error {
	s, err := n.load(ctx, id)
	if s == nil || err != nil {
		return err
	}
	if failure := s.unreachable(n.Access); failure != nil || s.run.Undelivered[byEmail] != "" {
		if err := n.DB.NoteDelivery(ctx, id, byEmail, failure); err != nil {
			return err
		}
	}
	stored, err := store.List[sent](ctx, n.DB.Records, records.All(records.NoticeKey(id, "")))
	if err != nil {
		return err
	}
	interests, known := s.interests(n.Access), map[recipient]sent{}
	for _, t := range stored {
		known[t.Recipient] = t
		// A recipient with a message to keep up to date may have no other interest left.
		interests.of(t.Recipient)
	}
	var next time.Time
	for _, who := range slices.Sorted(maps.Keys(interests)) {
		c := interests[who]
		work := c.dueWork(s, known[who])
		if next = earliest(next, work.next); !work.any() && len(known[who].Posts) == 0 {
			continue
		}
		if err := n.DB.Outbox.Add(ctx, who.kind(), id+" "+string(who), nil); err != nil {
			return err
		}
	}
	return n.lookAgain(ctx, id, next)
}

func (n *Notifier) lookAgain(ctx context.Context, id string, at time.Time) error {
	if at.IsZero() {
		return nil
	}
	// The queue tells times apart by the second, so this must not be the one of the task in hand.
	return n.DB.Outbox.AddAt(ctx, outbox.Notify, id, at.Truncate(time.Second).Add(time.Second))
}

type delivery struct {
	*Notifier
	*snapshot
	who   recipient
	sent  sent
	base  string
	scope access.Scope
}

// scopeOf is a person's own. A channel has no role: the operator chooses who is in it.
func (n *Notifier) scopeOf(ctx context.Context, who recipient, repository string) (access.Scope, error) {
	actor := access.Itself
	if who.medium() == byEmail {
		var known bool
		if actor, known = access.ActorFor(n.Access.Config, who.address()); !known {
			actor = access.Actor{}
		}
	}
	return control.As(n.Control, actor).Scope(ctx, repository)
}

// mostHolds is how many freezes a message names.
const mostHolds = 3

func holds(freezes []run.Freeze, stacks []run.Stack) []string {
	return lo.Map(text.First(view.Holds(freezes, stacks...), mostHolds), func(hold string, _ int) string { return view.Line(hold) })
}

// summarize describes stacks as the recipient may read them.
func (d *delivery) summarize(stacks []run.Stack) view.Summary {
	r, stacks := d.scope.Run(d.run, stacks)
	return view.Summarize(d.Access, d.base, r, stacks)
}

// deliver sends one recipient what it is owed, and shows a failure on the run.
func (n *Notifier) deliver(ctx context.Context, key string, _ []json.RawMessage) error {
	id, who, _ := strings.Cut(key, " ")
	s, err := n.load(ctx, id)
	if s == nil || err != nil {
		return err
	}
	d := &delivery{Notifier: n, snapshot: s, who: recipient(who)}
	if d.sent, err = store.GetOrZero[sent](ctx, n.DB.Records, d.key()); err != nil {
		return err
	}
	c := s.interests(n.Access).of(d.who)
	work := c.dueWork(s, d.sent)
	if work.any() || len(d.sent.Posts) > 0 {
		failure := d.send(ctx, work)
		// The handler's own time may be what ran out.
		if err := n.DB.NoteDelivery(context.WithoutCancel(ctx), id, d.who.label(), failure); err != nil || failure != nil {
			return errors.Join(failure, err)
		}
	}
	return n.lookAgain(ctx, id, c.dueWork(s, d.sent).next)
}

func (d *delivery) send(ctx context.Context, work due) (err error) {
	if d.base, err = d.URL(ctx); err != nil {
		return err
	}
	if d.scope, err = d.scopeOf(ctx, d.who, d.run.Request.Repository); err != nil {
		return err
	}
	if d.who.medium() == byEmail {
		return errors.Join(d.mailAsk(ctx, work), d.warn(ctx, work), d.tellFrozen(ctx, work))
	}
	return d.chat(ctx, work)
}

// warn has the trouble that is due, if any, sent once. In chat it is a message
// of its own, since an update would alert nobody.
func (d *delivery) warn(ctx context.Context, work due) error {
	if !work.warns() {
		return nil
	}
	if err := d.tellTrouble(ctx, d.summarize(work.troubled)); err != nil {
		return err
	}
	d.sent.warned(d.now, work)
	return d.save(ctx)
}

// tellFrozen says once that nothing but a freeze holds an approved plan.
func (d *delivery) tellFrozen(ctx context.Context, work due) error {
	if len(work.frozen) == 0 {
		return nil
	}
	why := lo.Associate(work.frozen, func(s run.Stack) (int, string) { return s.Index, d.scope.Text(d.progress.Behind[s.Index]) })
	if err := d.tellTrouble(ctx, d.summarize(work.frozen).Frozen(why)); err != nil {
		return err
	}
	d.sent.Frozen = append(d.sent.Frozen, lo.Keys(why)...)
	return d.save(ctx)
}

func (d *delivery) tellTrouble(ctx context.Context, sum view.Summary) error {
	return d.tell(ctx, d.who, slack.Trouble(sum, d.members()), func() (email.Message, error) { return email.Trouble(sum) })
}

// tell sends a message in the form that the recipient takes.
func (n *Notifier) tell(ctx context.Context, who recipient, chat slack.Message, mail func() (email.Message, error)) error {
	if who.medium() != byEmail {
		_, err := n.post(ctx, who, slack.Place{}, chat)
		return err
	}
	m, err := mail()
	if err != nil {
		return err
	}
	return n.Mail(ctx, who.address(), m)
}

func (d *delivery) key() store.Key {
	return records.NoticeKey(d.run.ID, string(d.who))
}

// save needs no merging, since the queue gives a recipient one handler at a time.
func (d *delivery) save(ctx context.Context) error {
	d.sent.Recipient = d.who
	return store.Set(context.WithoutCancel(ctx), d.DB.Records, d.key(), d.sent)
}

// mailAsk covers all that waits for the person, so their newest mail is the only one that they need.
func (d *delivery) mailAsk(ctx context.Context, work due) error {
	if len(work.fresh)+len(work.overdue) == 0 {
		return nil
	}
	r, stacks := d.scope.Run(d.run, work.waiting)
	sum, err := link.Describe(ctx, d.DB, d.Access, d.base, r, stacks, email.Detailed)
	if err != nil {
		return err
	}
	sum.Freezes = holds(d.scope.Freezes(d.freezes), stacks)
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
