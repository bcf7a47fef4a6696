package deployment

import (
	"slices"
	"strings"
	"testing"
)

func TestNoticesGoWhereTheirRuleSays(t *testing.T) {
	c, err := Parse("d.yaml", []byte(`version: 1
email: {from: " Stepform <stepform@example.com> ", smtp: "smtps://mail.example.com/", username: bot, password: "env: SMTP"}
slack: {token: env:TOKEN, signing_secret: env:SIGNING, channel: deploys}
rules:
  - {match: prod, slack_channel: C012AB3CD}
  - {match: news, slack_webhook: env:HOOK}
  - {match: "**"}
`))
	if err != nil {
		t.Fatal(err)
	}
	for i, want := range []RuleNotices{{SlackChannel: "C012AB3CD"}, {SlackWebhook: "env:HOOK"}, {SlackChannel: "#deploys"}} {
		if got := c.ChatFor(c.Rules[i]); got != want {
			t.Errorf("rule %d: %+v", i, got)
		}
	}
	if !slices.Equal(c.FunctionSecrets()["events"], []Secret{"env:HOOK", "env:SMTP", "env:TOKEN"}) || !slices.Equal(c.FunctionSecrets()["web"], []Secret{"env:SIGNING"}) || len(c.Secrets()) != 4 {
		t.Errorf("secrets: %v and %v", c.FunctionSecrets()["events"], c.FunctionSecrets()["web"])
	}
	if c.UsesSES() || c.Email.Address() != "stepform@example.com" || c.Email.SMTP != "smtps://mail.example.com" || c.Slack.APIURL != DefaultSlackAPI {
		t.Errorf("%+v, %+v", c.Email, c.Slack)
	}
	for text, want := range map[string]bool{"": false, "email: {from: a@example.com}": true, "rules: [{match: a, slack_webhook: env:HOOK}]": true} {
		if c, err := Parse("d.yaml", []byte("version: 1\n"+text)); err != nil || c.Notifies() != want {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestFaultsInNotices(t *testing.T) {
	const app, from = "slack: {token: env:T, signing_secret: env:S", "email: {from: a@example.com, "
	for text, want := range map[string]string{
		"email: {smtp: 'smtp://host'}":                                 "email needs from",
		from + "smtp: 'host:25'}":                                      "write smtp://HOST:PORT",
		from + "smtp: 'smtp://bot:hunter2@host'}":                      "holds a user or password",
		from + "smtp: 'smtp://host', username: a, password: hunter2}":  "must name a secret",
		from + "smtp: 'smtp://host', username: a}":                     "both username and password",
		from + "smtp: 'smtps://host', plaintext: true}":                "plaintext goes with neither",
		from + "smtp: 'smtp://host', region: eu-west-1}":               "region is for SES",
		from + "username: a}":                                          "are for SMTP",
		"slack: {}":                                                    "or a webhook",
		"slack: {token: env:T, channel: '#a'}":                         "both token and signing_secret",
		"slack: {webhook: 'https://hooks.slack.com/services/hunter2'}": "must name a secret",
		app + "}":                      "nowhere to post",
		app + ", channel: My Deploys}": "its name such as",
		"rules: [{match: a, slack_channel: '#a'}]":                          "needs a Slack app",
		"slack:\n  token: env:T\n  signing_secret: env:S\n  channel: #prod": "starts a comment",
	} {
		if _, err := Parse("d.yaml", []byte("version: 1\n"+text)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
