package notify

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/notify/brief"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
)

// audience is a medium, a space, and an address in that medium.
type audience string

// The media. A webhook's address is the name of its secret.
const (
	byEmail   = "email"
	byChannel = "channel"
	byWebhook = "webhook"
)

func (a audience) medium() string {
	medium, _, _ := strings.Cut(string(a), " ")
	return medium
}

func (a audience) address() string { return strings.TrimPrefix(string(a), a.medium()+" ") }

// label names the audience on a run whose message to it fails.
func (a audience) label() string {
	if a.medium() == byEmail {
		return "email to " + a.address()
	}
	return "Slack " + string(a)
}

// concern is all of a run that matters to one audience, told or not.
type concern struct {
	waiting, troubled []run.Stack
	// runFailed is a failure of the run itself, such as of its checkout.
	runFailed bool
}

type concerns map[audience]*concern

func (c concerns) of(who audience) *concern {
	if c[who] == nil {
		c[who] = &concern{}
	}
	return c[who]
}

// concerns goes by deployment.yaml as it is now.
func (s *scene) concerns(config *deployment.Config) concerns {
	all := concerns{}
	for _, stack := range s.stacks {
		rule, _ := config.RuleFor(stack.Repository, stack.Name())
		switch {
		case stack.Status == run.AwaitingApproval && stack.CanceledBy == "" && s.run.CanceledBy == "":
			for _, who := range audiences(config, rule, approvers(config, stack)) {
				all.of(who).waiting = append(all.of(who).waiting, stack)
			}
		case brief.Troubled(stack):
			// Only an admin can mend a rule whose plans nobody may approve.
			hopeless := stack.Status == run.Blocked && stack.Gate != nil
			for _, who := range audiences(config, rule, s.answerable(config, stack, hopeless)) {
				all.of(who).troubled = append(all.of(who).troubled, stack)
			}
		}
	}
	if s.run.Status == run.RunFailed && s.run.Error != "" {
		people := s.answerable(config, run.Stack{Changes: s.run.Changes}, false)
		for _, who := range s.everyChat(config, audiences(config, deployment.Rule{}, people)) {
			all.of(who).runFailed = true
		}
	}
	return all
}

// unheard says which waiting plans no message can be sent of. Their approvers
// are known only to the identity provider.
func (s *scene) unheard(config *deployment.Config) error {
	var names []string
	for _, stack := range s.stacks {
		if config.Email == nil || stack.Status != run.AwaitingApproval {
			continue
		}
		if rule, _ := config.RuleFor(stack.Repository, stack.Name()); len(audiences(config, rule, approvers(config, stack))) == 0 {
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
func (s *scene) everyChat(config *deployment.Config, all []audience) []audience {
	if config.ChatFor(deployment.Rule{}) != (deployment.RuleNotices{}) {
		return all
	}
	for _, rule := range config.Rules {
		if rule.Repository == "" || rule.Repository == s.run.Request.Repository {
			all = append(all, audiences(config, rule, nil)...)
		}
	}
	return all
}

func approvers(config *deployment.Config, stacks ...run.Stack) (emails []string) {
	for _, stack := range stacks {
		for _, person := range stack.Eligible(config) {
			emails = append(emails, person.Email)
		}
	}
	slices.Sort(emails)
	return slices.Compact(emails)
}

// answerable lists who hears that a stack did not go through: its authors and
// whoever started the run or, when none of those is known, the admins and those
// who approved it. Failing those too, it is all its approvers, and never nobody.
func (s *scene) answerable(config *deployment.Config, stack run.Stack, admins bool) []string {
	known := func(names []string) (emails []string) {
		for _, name := range names {
			if person, ok := config.Person(name); ok {
				emails = append(emails, person.Email)
			}
		}
		return emails
	}
	people := known(append(stack.AuthorNames(config), s.run.Actor))
	if len(people) == 0 {
		people, admins = known(stack.Approvers()), true
	}
	if admins {
		people = append(people, known(config.Admins)...)
	}
	if len(people) == 0 {
		for _, person := range config.People {
			if config.RoleOf(person.Email, person.Teams, s.run.Request.Repository, stack.Name()).Includes(deployment.Approver) {
				people = append(people, person.Email)
			}
		}
	}
	// Anyone can write any address in a commit, so its owner hears besides the others, never in their place.
	if at := strings.LastIndex(s.run.Committer, "<"); at >= 0 && len(run.Authors(stack.Changes)) == 0 {
		people = append(people, known([]string{strings.TrimSuffix(s.run.Committer[at+1:], ">")})...)
	}
	slices.Sort(people)
	return slices.Compact(people)
}

// audiences lists the rule's chat, and the people's mailboxes.
func audiences(config *deployment.Config, rule deployment.Rule, people []string) (all []audience) {
	chat := config.ChatFor(rule)
	if chat.SlackChannel != "" {
		all = append(all, audience(byChannel+" "+chat.SlackChannel))
	}
	if chat.SlackWebhook != "" {
		all = append(all, audience(byWebhook+" "+chat.SlackWebhook))
	}
	if config.Email != nil {
		for _, person := range people {
			all = append(all, audience(byEmail+" "+person))
		}
	}
	return all
}
