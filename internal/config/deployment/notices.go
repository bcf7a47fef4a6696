package deployment

import (
	"cmp"
	"net/mail"
	"net/url"
	"slices"
	"strings"

	"github.com/samber/lo"
)

// DefaultSlackAPI is where Slack's Web API is, outside GovSlack.
const DefaultSlackAPI = "https://slack.com/api"

var channelShape = shape{`[CG][A-Z0-9]{4,}|#[\p{Ll}\p{Lo}\pN_-]+`, `a Slack channel's id such as C012AB3CD, or its name such as deploys`}

type Notices struct {
	Email *Email `yaml:"email" json:"email,omitempty"`
	Slack *Slack `yaml:"slack" json:"slack,omitempty"`
	// ErrorText lets comments, mail and chat quote the errors of providers and scripts, which can cite values.
	ErrorText bool `yaml:"error_text" json:"error_text,omitempty"`
}

// Email says how mail is sent: through SMTP or, without that key, through SES.
type Email struct {
	From string `yaml:"from" json:"from" jsonschema:"required"`
	// SMTP is smtp://HOST:PORT, which uses STARTTLS, or smtps://HOST:PORT.
	SMTP     string `yaml:"smtp" json:"smtp,omitempty"`
	Username string `yaml:"username" json:"username,omitempty"`
	Password Secret `yaml:"password" json:"password,omitempty"`
	// Plaintext does without STARTTLS, which is otherwise optional only on loopback.
	Plaintext bool `yaml:"plaintext" json:"plaintext,omitempty"`
	// Region is that of SES, when it is not the deployment's own.
	Region string `yaml:"region" json:"region,omitempty"`
}

// Slack is an app, which has buttons, or an incoming webhook, or both.
type Slack struct {
	Token         Secret `yaml:"token" json:"token,omitempty"`
	SigningSecret Secret `yaml:"signing_secret" json:"signing_secret,omitempty"`
	APIURL        string `yaml:"api_url" json:"api_url,omitempty"`
	// Channel and Webhook serve the rules that name neither of their own.
	Channel string `yaml:"channel" json:"channel,omitempty"`
	Webhook Secret `yaml:"webhook" json:"webhook,omitempty"`
}

type RuleNotices struct {
	SlackChannel string `yaml:"slack_channel" json:"slack_channel,omitempty"`
	SlackWebhook Secret `yaml:"slack_webhook" json:"slack_webhook,omitempty"`
}

// Notifies reports whether there is any way to tell people of a run.
func (c *Config) Notifies() bool {
	return c.Email != nil || c.Slack != nil || slices.ContainsFunc(c.Rules, func(r Rule) bool { return r.SlackWebhook != "" })
}

// ChatFor returns where a rule's stacks are announced.
func (n Notices) ChatFor(rule Rule) RuleNotices {
	if rule.RuleNotices != (RuleNotices{}) || n.Slack == nil {
		return rule.RuleNotices
	}
	return RuleNotices{SlackChannel: n.Slack.Channel, SlackWebhook: n.Slack.Webhook}
}

func (n Notices) UsesSES() bool { return n.Email != nil && n.Email.SMTP == "" }

// Address is the bare address of From.
func (e Email) Address() string { return addressOf(e.From) }

// addressOf is empty for text that has no email address.
func addressOf(text string) string {
	parsed, _ := mail.ParseAddress(text)
	return lo.FromPtr(parsed).Address
}

func checkNotices(c *Config, s section) {
	if c.Email != nil {
		checkMail(s.in("email"), c.Email)
	}
	hasApp, hasChannel := c.Slack != nil && c.Slack.Token != "", false
	checkChannel := func(s section, channel *string) {
		if *channel = strings.TrimSpace(*channel); *channel == "" {
			return
		}
		if hasChannel = true; channelShape.matches("#" + *channel) {
			*channel = "#" + *channel
		}
		if s.require(*channel, channelShape); !hasApp {
			s.refuse("posting to a channel needs a Slack app: give slack a token and a signing_secret, or use an incoming webhook")
		}
	}
	for i := range c.Rules {
		checkChannel(s.in("rules", i, "slack_channel"), &c.Rules[i].SlackChannel)
		checkSecret(s.in("rules", i), "slack_webhook", &c.Rules[i].SlackWebhook)
	}
	if c.Slack == nil {
		return
	}
	s = s.in("slack")
	checkChannel(s.in("channel"), &c.Slack.Channel)
	checkSecret(s, "token", &c.Slack.Token)
	checkSecret(s, "signing_secret", &c.Slack.SigningSecret)
	checkSecret(s, "webhook", &c.Slack.Webhook)
	checkURL(s.in("api_url"), &c.Slack.APIURL)
	c.Slack.APIURL = cmp.Or(c.Slack.APIURL, DefaultSlackAPI)
	switch {
	case hasApp != (c.Slack.SigningSecret != ""):
		s.refuse("a Slack app needs both token and signing_secret")
	case hasApp && !hasChannel:
		s.refuse(`the Slack app has nowhere to post: add channel, or a rule's slack_channel, and write a name without its #, which starts a comment in YAML`)
	case !hasApp && !hasChannel && c.Slack.Webhook == "":
		s.refuse("slack needs an app's token and signing_secret, or a webhook")
	}
}

func checkMail(s section, e *Email) {
	if e.From = strings.TrimSpace(e.From); e.Address() == "" {
		s.in("from").refuse(`email needs from, as in stepform@example.com or "Stepform <stepform@example.com>"`)
	}
	s.in("region").optional(e.Region, regionShape)
	checkSecret(s, "password", &e.Password)
	if e.SMTP = strings.TrimRight(strings.TrimSpace(e.SMTP), "/"); e.SMTP == "" {
		if e.Username != "" || e.Password != "" || e.Plaintext {
			s.refuse("username, password and plaintext are for SMTP: add smtp, or remove them to send through SES")
		}
		return
	}
	// No fault repeats the address, which may hold a password.
	switch u, err := url.Parse(e.SMTP); {
	case strings.Contains(e.SMTP, "@"):
		s.in("smtp").refuse("this address holds a user or password: move them to username and password, which names a secret")
	case err != nil || u.Scheme != "smtp" && u.Scheme != "smtps" || u.Hostname() == "" || u.Path != "" || strings.ContainsAny(e.SMTP, "?#"):
		s.in("smtp").refuse("write smtp://HOST:PORT for STARTTLS, or smtps://HOST:PORT for TLS from the start")
	case e.Plaintext && (u.Scheme == "smtps" || e.Password != ""):
		s.in("plaintext").refuse("plaintext goes with neither smtps:// nor a password")
	}
	if (e.Username == "") != (e.Password == "") {
		s.refuse("give both username and password, or neither")
	}
	if e.Region != "" {
		s.in("region").refuse("region is for SES: remove it, or remove smtp")
	}
}
