package access

import (
	"strings"

	"github.com/stepform/stepform/internal/config/deployment"
)

// Actor is someone whose identity has been established.
type Actor struct {
	Name  string
	Teams []string
	// Channel is how they came: cli, api, email, slack or console.
	Channel string
	// Admin has every role everywhere, and may read the audit trail.
	Admin bool
	// Local is someone who has opened the data directory itself. Only they
	// see local runs, which read their files and use their credentials.
	Local bool
}

// Itself is the actor of what the pipeline does unasked.
var Itself = Actor{Name: "stepform", Admin: true}

// Operator is the name of whoever holds the link that a server prints when it
// cannot tell who that is. They could be anyone's second vote, so they have none.
const Operator = "operator"

// ActorFor returns the person or admin whom a deployment knows by an email or an IAM ARN.
func ActorFor(config *deployment.Config, emailOrARN string) (Actor, bool) {
	if config == nil {
		return Actor{}, false
	}
	find := config.Person
	if strings.HasPrefix(emailOrARN, "arn:") {
		find = config.PersonByARN
	}
	admin := config.IsAdmin(emailOrARN)
	if person, ok := find(emailOrARN); ok {
		return Actor{Name: person.Email, Teams: person.Teams, Admin: admin || config.IsAdmin(person.Email)}, true
	}
	return Actor{Name: emailOrARN, Admin: true}, admin
}
