package access

import (
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/config/deployment"
)

// mostStrangers bounds the writers on a record whom the deployment does not know.
const mostStrangers = 100

var (
	// noReply is the address that GitHub gives someone who keeps their own private.
	noReply = regexp.MustCompile(`^(?:\d+\+)?([^@]+)@users\.noreply\.`)
	tag     = regexp.MustCompile(`\+[^@]*@`)
)

// peopleBehind lists whom a commit's address, or the account that a forge ties to one, may stand for.
func (a *Authorizer) peopleBehind(writer string) []string {
	if a.Config == nil {
		return nil
	}
	if match := noReply.FindStringSubmatch(writer); match != nil {
		if person, ok := a.Config.PersonByAccount("github:" + match[1]); ok {
			return []string{person.Email}
		}
	}
	if person, ok := a.Config.PersonByAccount(writer); ok {
		return []string{person.Email}
	}
	is := func(address string) bool {
		return strings.EqualFold(address, writer) || strings.EqualFold(address, tag.ReplaceAllString(writer, "@"))
	}
	return lo.FilterMap(a.Config.People, func(p deployment.Person, _ int) (string, bool) {
		return p.Email, is(p.Email) || slices.ContainsFunc(p.CommitEmails, is)
	})
}

// Barred names those whom some writers keep from approving. An unknown address
// stays, for someone whom only the identity provider knows.
func (a *Authorizer) Barred(writers []string) []string {
	return lo.Uniq(lo.FlatMap(writers, func(writer string, _ int) []string {
		return lo.CoalesceSliceOrEmpty(a.peopleBehind(writer), []string{writer})
	}))
}

// TrimWriters keeps a record small, and drops none of the deployment's people.
func (a *Authorizer) TrimWriters(writers []string) []string {
	if len(writers) <= mostStrangers {
		return writers
	}
	known, strangers := lo.FilterReject(writers, func(writer string, _ int) bool { return len(a.peopleBehind(writer)) > 0 })
	return append(a.Barred(known), lo.Slice(strangers, 0, mostStrangers)...)
}
