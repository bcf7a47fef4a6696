package github

import (
	"context"
	"slices"

	rest "github.com/google/go-github/v88/github"
)

// updaters open pull requests on a schedule, and assign them to whoever is to review them.
var updaters = []string{"dependabot[bot]", "renovate[bot]"}

// isBot goes by the type, since the coding agent's login is plain Copilot.
func isBot(user *rest.User) bool { return user.GetType() == "Bot" }

// requestersOf names those who had a bot open a pull request, or work on it. The
// timeline has who started each of Copilot's sessions. An agent also assigns the
// pull request to its requester, and that event outlasts their unassigning themselves.
func (s *session) requestersOf(ctx context.Context, pull *rest.PullRequest) (logins []string, err error) {
	bot := pull.GetUser()
	if !isBot(bot) || slices.Contains(updaters, bot.GetLogin()) {
		return nil, nil
	}
	add := func(user *rest.User) {
		if !isBot(user) {
			logins = append(logins, user.GetLogin())
		}
	}
	byPerson := map[string]bool{}
	for event, err := range s.Issues.ListIssueTimelineIter(ctx, s.owner, s.name, pull.GetNumber(), new(fullPages())) {
		switch {
		case err != nil && !missing(err):
			return nil, err
		case event.GetEvent() == "copilot_work_started":
			add(event.GetActor())
		case event.GetEvent() == "assigned" && event.GetActor().GetLogin() == bot.GetLogin():
			add(event.GetAssignee())
		case event.GetEvent() == "assigned" && isBot(event.GetAssignee()):
			add(event.GetActor())
		case event.GetEvent() == "assigned":
			byPerson[event.GetAssignee().GetLogin()] = true
		}
	}
	for _, assignee := range pull.Assignees {
		if !byPerson[assignee.GetLogin()] {
			add(assignee)
		}
	}
	return logins, nil
}
