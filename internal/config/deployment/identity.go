package deployment

import (
	"errors"
	"path"
	"regexp"
	"slices"
	"strings"
)

var identityARN = regexp.MustCompile(`^arn:(aws[a-z-]*):(iam|sts)::([^:]*):(root|(?:user|role|assumed-role)/[\w+=,.@*/-]+)$`)

// identity is an IAM principal, or a pattern of them. STS leaves a role's path
// out of its sessions' ARNs, and names are unique in an account, so paths are
// dropped. IAM's names ignore case.
type identity struct {
	partition, account, kind, name, session string
}

func parseIdentity(arn string) (identity, bool) {
	m := identityARN.FindStringSubmatch(arn)
	if m == nil {
		return identity{}, false
	}
	parts := strings.Split(strings.ToLower(m[4]), "/")
	id := identity{partition: m[1], account: m[3], kind: parts[0], name: parts[len(parts)-1], session: "*"}
	if id.kind == "assumed-role" {
		if len(parts) != 3 {
			return identity{}, false
		}
		id.kind, id.name, id.session = "role", parts[1], parts[2]
	}
	return id, id.name != "" && id.session != ""
}

var accountID = regexp.MustCompile(`^\d{12}$`)

func checkIdentityPattern(pattern string) error {
	id, ok := parseIdentity(pattern)
	switch {
	case !ok:
		return errors.New("is not an IAM identity: write arn:aws:iam::ACCOUNT:role/NAME, arn:aws:iam::ACCOUNT:user/NAME or arn:aws:sts::ACCOUNT:assumed-role/NAME/SESSION")
	case !accountID.MatchString(id.account):
		return errors.New("needs an account's 12 digits, with no wildcard: anyone can create that name in an account of their own")
	case strings.HasPrefix(id.name, "*"):
		return errors.New("is too wide: begin the user's or role's name with fixed text, as in role/AWSReservedSSO_Admin_*")
	}
	return nil
}

func matchesAny(patterns []string, arn string) bool {
	id, ok := parseIdentity(arn)
	return ok && slices.ContainsFunc(patterns, func(pattern string) bool {
		want, ok := parseIdentity(pattern)
		// identityARN admits no character but "*" that path.Match treats specially.
		name, _ := path.Match(want.name, id.name)
		session, _ := path.Match(want.session, id.session)
		return ok && want.partition == id.partition && want.account == id.account && want.kind == id.kind && name && session
	})
}

// Person finds someone by email, in any case.
func (c *Config) Person(email string) (Person, bool) {
	for _, p := range c.People {
		if strings.EqualFold(p.Email, email) {
			return p, true
		}
	}
	return Person{}, false
}

// PersonByAccount finds someone by a forge's account: "github:LOGIN", an IAM ARN, or an email.
func (c *Config) PersonByAccount(account string) (Person, bool) {
	if strings.HasPrefix(account, "arn:") {
		return c.PersonByARN(account)
	}
	login, ok := strings.CutPrefix(account, "github:")
	if !ok {
		return c.Person(account)
	}
	for _, p := range c.People {
		if login != "" && strings.EqualFold(p.GitHub, login) {
			return p, true
		}
	}
	return Person{}, false
}

// PersonByARN finds the person whose patterns match a caller's ARN. One that
// several people's patterns match is nobody's, or it could vote as either.
func (c *Config) PersonByARN(arn string) (Person, bool) {
	var found []Person
	for _, p := range c.People {
		if matchesAny(p.IAM, arn) {
			found = append(found, p)
		}
	}
	if len(found) != 1 {
		return Person{}, false
	}
	return found[0], true
}

// IsAdmin reports whether admins has the email, a pattern of the ARN, or the
// email of the person whose ARN it is.
func (c *Config) IsAdmin(emailOrARN string) bool {
	email := emailOrARN
	if strings.HasPrefix(emailOrARN, "arn:") {
		if matchesAny(c.Admins, emailOrARN) {
			return true
		}
		p, ok := c.PersonByARN(emailOrARN)
		if !ok {
			return false
		}
		email = p.Email
	}
	return slices.ContainsFunc(c.Admins, func(admin string) bool { return strings.EqualFold(admin, email) })
}
