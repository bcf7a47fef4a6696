package deployment

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/config/yamlfile"
	"github.com/stepform/stepform/internal/text"
)

const mostJobs = 1000

var (
	nameShape       = shape{`[a-z][a-z0-9-]{0,22}[a-z0-9]`, "a name of 2 to 24 lower-case letters, digits and hyphens, starting with a letter"}
	repositoryShape = shape{`\w[\w.-]{0,99}(/\w[\w.-]{0,99}){0,4}`, "a repository's name such as infra or acme/platform"}
	teamShape       = shape{`[\pL\pN][\pL\pN_./ -]*`, "a team's name such as sre"}
	githubShape     = shape{`[A-Za-z0-9][\w-]{0,38}`, "a GitHub login such as octocat"}
	slackShape      = shape{`[UW][A-Z0-9]{2,}`, "a Slack member id such as U012AB3CD"}

	// badBranch is git-check-ref-format's list, and a leading hyphen.
	badBranch = regexp.MustCompile(`[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|^[-/.]|/\.|[/.]$|\.lock(/|$)`)
	scpLike   = regexp.MustCompile(`^(\w[\w.-]*@)?\w[\w.-]*:[^:@]+$`)
)

// checkAll cleans a Config, fills in its defaults and finds its faults.
func checkAll(c *Config, s section) {
	if c.Version != 1 {
		s.in("version").refuse("the file must say version: 1, the only version that this Stepform reads")
	}
	s.in("name").require(c.Name, nameShape)
	if c.MaxJobs < 1 || c.MaxJobs > mostJobs {
		s.in("max_jobs").refuse("max_jobs must be from 1 to %d", mostJobs)
	}
	checkURL(s.in("url"), &c.URL)
	checkURL(s.in("engine_mirror"), &c.EngineMirror)

	names := claims{}
	for i := range c.Repositories {
		checkRepository(s.in("repositories", i), &c.Repositories[i])
		names.take(s.in("repositories", i, "name"), "repository", c.Repositories[i].Name)
		names.take(s.in("repositories", i, "id"), "id", c.Repositories[i].ID)
	}
	identities := claims{}
	for i := range c.People {
		checkPerson(s.in("people", i), &c.People[i], identities)
	}
	for i := range c.Admins {
		checkAdmin(c, s.in("admins", i), &c.Admins[i])
	}
	checkSignIn(c, s)
	checkNotices(c, s)
	for i := range c.Access {
		checkGrant(c, s.in("access", i), &c.Access[i])
	}
	for i := range c.Rules {
		checkRule(c, s.in("rules", i), &c.Rules[i])
	}
	checkRolesApart(c, s.in("rules"))
	checkPolicies(c, s)
	checkDrift(c, s)
	checkFederation(c, s)
	checkModules(c, s)
	if c.RetentionDays < 0 || c.RetentionDays > mostRetentionDays {
		s.in("retention_days").refuse("retention_days must be from 1 to %d", mostRetentionDays)
	}
	c.Runner.check(s.in("runner"))
	c.Cloud.check(s.in("aws"), c.Runner)
}

// claims finds the values that are given twice, in any case.
type claims map[[2]string]bool

func (c claims) take(s section, what, value string) {
	key := [2]string{what, strings.ToLower(value)}
	if c[key] && value != "" {
		s.refuse("the %s %q is listed twice: keep one", what, value)
	}
	c[key] = true
}

// advice names the candidate that word misspells, or else all of them.
func advice(word string, candidates []string, none string) string {
	if len(candidates) > 0 {
		none += ", or use one of " + strings.Join(candidates, ", ")
	}
	return text.DidYouMean(word, candidates, none)
}

// checkURL never repeats a URL, which may hold a password.
func checkURL(s section, value *string) {
	if *value = strings.TrimRight(strings.TrimSpace(*value), "/"); *value == "" {
		return
	}
	u, err := url.Parse(*value)
	switch {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || strings.ContainsAny(*value, "?# "):
		s.refuse("write a plain web address, such as https://host.example.com")
	case u.User != nil:
		s.refuse("this address holds a user or password: remove it")
	}
}

func checkSecret(s section, key string, name *Secret) {
	if *name == "" {
		return
	}
	if scheme, rest, ok := strings.Cut(string(*name), ":"); ok {
		*name = Secret(strings.TrimSpace(scheme) + ":" + strings.TrimSpace(rest))
	}
	if err := name.Check(); err != nil {
		s.in(key).refuse("%s %w", key, err)
	} else if scheme, path, _ := name.Parts(); scheme == SchemeFile {
		*name = Secret(SchemeFile + ":" + s.resolve(path))
	}
}

func checkEmail(s section, email *string) bool {
	*email = strings.ToLower(strings.TrimSpace(*email))
	ok := *email != "" && addressOf(*email) == *email
	if !ok {
		s.refuse("%q is not an email address such as ops@example.com", *email)
	}
	return ok
}

func checkPerson(s section, p *Person, taken claims) {
	checkEmail(s.in("email"), &p.Email)
	taken.take(s.in("email"), "person", p.Email)
	for i := range p.CommitEmails {
		checkEmail(s.in("commit_emails", i), &p.CommitEmails[i])
		taken.take(s.in("commit_emails", i), "person", p.CommitEmails[i])
	}
	p.GitHub = strings.TrimPrefix(p.GitHub, "@")
	s.in("github").optional(p.GitHub, githubShape)
	taken.take(s.in("github"), "GitHub login", p.GitHub)
	s.in("slack").optional(p.Slack, slackShape)
	taken.take(s.in("slack"), "Slack member", p.Slack)
	for i := range p.IAM {
		checkIdentity(s.in("iam", i), &p.IAM[i])
		taken.take(s.in("iam", i), "IAM identity", p.IAM[i])
	}
	s.in("teams").each(p.Teams, teamShape)
}

func checkAdmin(c *Config, s section, admin *string) {
	if strings.HasPrefix(strings.TrimSpace(*admin), "arn:") {
		checkIdentity(s, admin)
		return
	}
	if !checkEmail(s, admin) {
		return
	}
	if _, ok := c.Person(*admin); !ok {
		emails := lo.Map(c.People, func(p Person, _ int) string { return p.Email })
		s.refuse("the admin %q is not in people: %s", *admin, advice(*admin, emails, "add that person"))
	}
}

// shape is a form of text, with the words that describe it in an error.
type shape struct{ pattern, want string }

func (s shape) matches(value string) bool {
	return regexp.MustCompile(`^(?:` + s.pattern + `)$`).MatchString(value)
}

// section collects the faults under one key, so that one attempt reports them all.
type section struct {
	at yamlfile.Place
	// dir is the file's directory.
	dir    string
	faults *[]error
}

func (s section) in(keys ...any) section {
	return section{s.at.In(keys...), s.dir, s.faults}
}

func (s section) refuse(format string, args ...any) {
	*s.faults = append(*s.faults, s.at.Errorf(format, args...))
}

func (s section) require(value string, form shape) {
	if !form.matches(value) {
		s.refuse("%q is not %s", value, form.want)
	}
}

func (s section) optional(value string, form shape) {
	if value != "" {
		s.require(value, form)
	}
}

func (s section) each(values []string, form shape) {
	for i, value := range values {
		s.in(i).require(value, form)
		if slices.Contains(values[:i], value) {
			s.in(i).refuse("%q is listed twice", value)
		}
	}
}

// choose fills in the first of the choices as the default.
func (s section) choose(value *string, what string, choices ...string) {
	*value = cmp.Or(*value, choices[0])
	if !slices.Contains(choices, *value) {
		s.refuse("unknown %s %q: use one of %s", what, *value, strings.Join(choices, ", "))
	}
}
