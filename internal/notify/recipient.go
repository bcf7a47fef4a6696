package notify

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/outbox"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

// recipient is a medium, a space, and an address in that medium.
type recipient string

// The media. A webhook's address is the name of its secret.
const (
	byEmail   = "email"
	byChannel = "channel"
	byWebhook = "webhook"
)

func (who recipient) medium() string {
	medium, _, _ := strings.Cut(string(who), " ")
	return medium
}

func (who recipient) address() string { return strings.TrimPrefix(string(who), who.medium()+" ") }

// kind is that of the outbox's task that sends to the recipient.
func (who recipient) kind() outbox.Kind {
	if who.medium() == byEmail {
		return outbox.Email
	}
	return outbox.Chat
}

// label names the recipient on a run whose message to it fails.
func (who recipient) label() string {
	if who.medium() == byEmail {
		return "email to " + who.address()
	}
	return "Slack " + string(who)
}

// interest is all of a run that matters to one recipient, told or not.
type interest struct {
	waiting, troubled, frozen []run.Stack
	// runFailed is a failure of the run itself, such as of its checkout.
	runFailed bool
}

type interests map[recipient]*interest

func (c interests) of(who recipient) *interest {
	if c[who] == nil {
		c[who] = &interest{}
	}
	return c[who]
}

// interests goes by deployment.yaml as it is now.
func (s *snapshot) interests(rules *access.Authorizer) interests {
	config, all := rules.Config, interests{}
	for _, stack := range s.stacks {
		rule, _ := config.RuleFor(stack.Repository, stack.Name())
		switch {
		case stack.Status == run.AwaitingApproval && stack.CanceledBy == "" && s.run.CanceledBy == "":
			for _, who := range recipients(config, rule, approvers(rules, stack)) {
				all.of(who).waiting = append(all.of(who).waiting, stack)
			}
		case s.progress.FrozenStacks[stack.Index] && s.parked():
			for _, who := range recipients(config, rule, s.answerable(rules, stack, false)) {
				all.of(who).frozen = append(all.of(who).frozen, stack)
			}
		case view.Troubled(stack):
			// Only an admin can mend a rule whose plans nobody may approve.
			hopeless := stack.Status == run.Blocked && stack.Gate != nil
			for _, who := range recipients(config, rule, s.answerable(rules, stack, hopeless)) {
				all.of(who).troubled = append(all.of(who).troubled, stack)
			}
		}
	}
	if s.run.Status == run.RunFailed && s.run.Error != "" {
		people := s.answerable(rules, run.Stack{Changes: s.run.Changes}, false)
		for _, who := range s.everyChat(config, recipients(config, deployment.Rule{}, people)) {
			all.of(who).runFailed = true
		}
	}
	return all
}

// unreachable says which waiting plans no message can be sent of. Their approvers
// are known only to the identity provider.
func (s *snapshot) unreachable(rules *access.Authorizer) error {
	config := rules.Config
	var names []string
	for _, stack := range s.stacks {
		if config.Email == nil || stack.Status != run.AwaitingApproval {
			continue
		}
		if rule, _ := config.RuleFor(stack.Repository, stack.Name()); len(recipients(config, rule, approvers(rules, stack))) == 0 {
			names = append(names, stack.Name())
		}
	}
	if len(names) == 0 {
		return nil
	}
	return fmt.Errorf("nobody in people may approve %s, so nobody was told: give its approvers their teams in deployment.yaml", text.List(names, 3))
}

// everyChat adds the channels of the repository's rules where there is no
// default one, since a run that fails early has no stack to lead to a rule.
func (s *snapshot) everyChat(config *deployment.Config, all []recipient) []recipient {
	if config.ChatFor(deployment.Rule{}) != (deployment.RuleNotices{}) {
		return all
	}
	for _, rule := range config.Rules {
		if rule.Repository == "" || rule.Repository == s.run.Request.Repository {
			all = append(all, recipients(config, rule, nil)...)
		}
	}
	return all
}

func approvers(rules *access.Authorizer, stacks ...run.Stack) (emails []string) {
	for _, stack := range stacks {
		for _, person := range rules.Eligible(stack) {
			emails = append(emails, person.Email)
		}
	}
	slices.Sort(emails)
	return slices.Compact(emails)
}

// answerable lists who hears that a stack did not go through: its authors and
// whoever started the run or, when none of those is known, the admins and those
// who approved it. Failing those too, it is all its approvers, and never nobody.
// Only someone with a role on the stack counts.
func (s *snapshot) answerable(rules *access.Authorizer, stack run.Stack, admins bool) []string {
	config := rules.Config
	known := func(names []string) []string {
		return emailsOf(config, func(p deployment.Person) bool {
			named := slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, p.Email) })
			return named && rules.Sees(access.Actor{Name: p.Email, Teams: p.Teams, Admin: config.IsAdmin(p.Email)}, s.run.Request.Repository, stack.Name())
		})
	}
	people := known(append(rules.Authors(stack), s.run.Actor))
	if len(people) == 0 {
		people, admins = known(stack.Gate.Approvers()), true
	}
	if admins {
		people = append(people, known(config.Admins)...)
	}
	if len(people) == 0 {
		people = emailsOf(config, func(p deployment.Person) bool {
			return config.RoleOf(p.Email, p.Teams, s.run.Request.Repository, stack.Name()).Includes(deployment.Approver)
		})
	}
	// Anyone can write any address in a commit, so its owner hears besides the others, never in their place.
	if at := strings.LastIndex(s.run.Committer, "<"); at >= 0 && len(run.Authors(stack.Changes)) == 0 {
		people = append(people, known([]string{strings.TrimSuffix(s.run.Committer[at+1:], ">")})...)
	}
	slices.Sort(people)
	return slices.Compact(people)
}

func emailsOf(config *deployment.Config, chosen func(deployment.Person) bool) []string {
	return lo.FilterMap(config.People, func(p deployment.Person, _ int) (string, bool) { return p.Email, chosen(p) })
}

// recipients lists the rule's chat, and the people's mailboxes.
func recipients(config *deployment.Config, rule deployment.Rule, people []string) (all []recipient) {
	chat := config.ChatFor(rule)
	if chat.SlackChannel != "" {
		all = append(all, recipient(byChannel+" "+chat.SlackChannel))
	}
	if chat.SlackWebhook != "" {
		all = append(all, recipient(byWebhook+" "+chat.SlackWebhook))
	}
	if config.Email != nil {
		for _, person := range people {
			all = append(all, recipient(byEmail+" "+person))
		}
	}
	return all
}

// batchDelay is how long news waits for more of its kind while a run still moves.
const batchDelay = 3 * time.Minute

// sent is what one recipient has been sent of one run.
type sent struct {
	Recipient recipient `json:"audience"`
	// Plans has the mark of the last plan that was put to it, by the stack's index.
	Plans map[int]string `json:"plans,omitempty"`
	// Asks counts the messages that those took.
	Asks     int       `json:"asks,omitempty"`
	Troubles []int     `json:"troubles,omitempty"`
	Frozen   []int     `json:"frozen,omitempty"`
	RunError bool      `json:"run_error,omitempty"`
	Warned   time.Time `json:"warned,omitzero"`
	// Posts are the chat messages whose plans have not all ended.
	Posts []post `json:"posts,omitempty"`
}

// reminded ends the mark of a plan that needs no further reminder.
const reminded = "r"

// mark is short, so that a record has room for every stack of a run.
func mark(s run.Stack) string { return fmt.Sprintf("%d.%d", s.Plan.Attempt, s.Gate.Passed) }

// due is what a recipient is owed now.
type due struct {
	// waiting has all its plans, fresh those that it must hear of, and overdue those that it must hear of again.
	waiting, fresh, overdue []run.Stack
	troubled, frozen        []run.Stack
	runFailed               bool
	// next is when more will be due even if nothing moves.
	next time.Time
}

func (work due) warns() bool { return len(work.troubled) > 0 || work.runFailed }
func (work due) any() bool {
	return len(work.fresh)+len(work.overdue)+len(work.frozen) > 0 || work.warns()
}

func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// dueWork gathers news, so that many stacks make one message.
func (c *interest) dueWork(s *snapshot, t sent) due {
	work := due{waiting: c.waiting, runFailed: c.runFailed && !t.RunError}
	come := func(at time.Time) bool {
		if at.After(s.now) {
			work.next = earliest(work.next, at)
		}
		return !at.After(s.now)
	}
	var ask, remind time.Time
	for _, stack := range c.waiting {
		switch gate := stack.Gate; t.Plans[stack.Index] {
		case mark(stack) + reminded:
		case mark(stack):
			if gate.Reminder > 0 {
				remind = earliest(remind, gate.Opened.Add(gate.Reminder))
			}
			// One reminder also serves the plans whose own would follow it.
			if gate.Reminder > 0 && s.now.Sub(gate.Opened) >= gate.Reminder/2 {
				work.overdue = append(work.overdue, stack)
			}
		default:
			// A long run's further messages come ever less often, and a short gate is not waited out.
			work.fresh = append(work.fresh, stack)
			ask = earliest(ask, gate.Opened.Add(min(batchDelay<<min(t.Asks, 3), gate.Timeout/4)))
		}
	}
	if !s.parked() && !come(ask) {
		work.fresh = nil
	}
	if !come(remind) {
		work.overdue = nil
	}
	work.troubled = slices.DeleteFunc(slices.Clone(c.troubled), func(stack run.Stack) bool { return slices.Contains(t.Troubles, stack.Index) })
	// The first trouble is told at once, and what follows it is gathered.
	if len(work.troubled) > 0 && !s.run.Status.Ended() && !come(t.Warned.Add(batchDelay)) {
		work.troubled = nil
	}
	work.frozen = slices.DeleteFunc(slices.Clone(c.frozen), func(stack run.Stack) bool {
		// A channel's message that asked for the approval says so itself.
		return slices.Contains(t.Frozen, stack.Index) || t.Recipient.medium() == byChannel && t.Plans[stack.Index] != ""
	})
	return work
}

// asked notes plans that were put to the recipient for the first time.
func (t *sent) asked(now time.Time, stacks []run.Stack) {
	if t.Plans == nil {
		t.Plans = map[int]string{}
	}
	for _, s := range stacks {
		// A message that was held up past the reminder's time stands for both.
		if t.Plans[s.Index] = mark(s); now.Sub(s.Gate.Opened) >= s.Gate.Reminder {
			t.Plans[s.Index] += reminded
		}
	}
	if len(stacks) > 0 {
		t.Asks++
	}
}

func (t *sent) remindedOf(stacks []run.Stack) {
	for _, s := range stacks {
		t.Plans[s.Index] = mark(s) + reminded
	}
}

func (t *sent) warned(now time.Time, work due) {
	for _, s := range work.troubled {
		t.Troubles = append(t.Troubles, s.Index)
	}
	t.RunError, t.Warned = t.RunError || work.runFailed, now
}

// unasked picks the plans that the recipient has not heard of.
func (t *sent) unasked(stacks []run.Stack) []run.Stack {
	return slices.DeleteFunc(slices.Clone(stacks), func(s run.Stack) bool {
		return strings.TrimSuffix(t.Plans[s.Index], reminded) == mark(s)
	})
}
