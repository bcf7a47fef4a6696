// Package slack words Stepform's messages as blocks, posts them through an app
// or an incoming webhook, and takes the clicks on their buttons.
package slack

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	api "github.com/slack-go/slack"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/deployment"
)

const timeout = 15 * time.Second

// ErrGone means that a message can never be updated again.
var ErrGone = errors.New("the message is gone")

// Throttled is Slack's rate limit.
type Throttled struct {
	error
	after time.Duration
}

func (t Throttled) RetryAfter() time.Duration { return t.after }

// Message is what Slack shows. Text stands for it in a notification.
type Message struct {
	Text   string      `json:"text"`
	Blocks []api.Block `json:"blocks"`
}

type Place struct {
	Channel string `json:"channel"`
	TS      string `json:"ts"`
}

// Client calls Slack. A rate limit gives a Throttled, and no error holds a secret.
type Client struct {
	// Config is nil where there are only the rules' own webhooks.
	Config  *deployment.Slack
	Secrets func(context.Context, deployment.Secret) (string, error)
}

func web() *http.Client { return &http.Client{Timeout: timeout, Transport: bounded.Transport{}} }

func (c Client) app(ctx context.Context) (*api.Client, error) {
	token, err := c.Secrets(ctx, c.Config.Token)
	if err != nil {
		return nil, err
	}
	return api.New(token, api.OptionAPIURL(c.Config.APIURL+"/"), api.OptionHTTPClient(web())), nil
}

func (m Message) content() api.MsgOption {
	return api.MsgOptionCompose(api.MsgOptionText(m.Text, false), api.MsgOptionBlocks(m.Blocks...))
}

// Post sends a message to a channel. With a thread's TS it is a reply, which the channel sees too.
func (c Client) Post(ctx context.Context, to Place, m Message) (posted Place, err error) {
	app, err := c.app(ctx)
	if err != nil {
		return posted, err
	}
	options := []api.MsgOption{m.content(), api.MsgOptionDisableLinkUnfurl(), api.MsgOptionDisableMediaUnfurl()}
	if to.TS != "" {
		options = append(options, api.MsgOptionTS(to.TS), api.MsgOptionBroadcast())
	}
	posted.Channel, posted.TS, err = app.PostMessageContext(ctx, to.Channel, options...)
	return posted, explain("posting to Slack", err)
}

func (c Client) Update(ctx context.Context, at Place, m Message) error {
	app, err := c.app(ctx)
	if err != nil {
		return err
	}
	_, _, _, err = app.UpdateMessageContext(ctx, at.Channel, at.TS, m.content())
	if refusal, ok := errors.AsType[api.SlackErrorResponse](err); ok {
		switch refusal.Err {
		case "message_not_found", "cant_update_message", "edit_window_closed", "is_inactive":
			return ErrGone
		}
	}
	return explain("updating a message in Slack", err)
}

// Hook sends a message to the incoming webhook whose address is that secret.
func (c Client) Hook(ctx context.Context, webhook deployment.Secret, m Message) error {
	address, err := c.Secrets(ctx, webhook)
	if err != nil {
		return err
	}
	return explain("posting to Slack's webhook", send(ctx, address, "", m))
}

// ReplyPrivately answers the person who clicked, and nobody else.
func ReplyPrivately(ctx context.Context, click Click, m Message) error {
	return explain("answering a click in Slack", send(ctx, click.ResponseURL, api.ResponseTypeEphemeral, m))
}

func send(ctx context.Context, address, responseType string, m Message) error {
	return api.PostWebhookCustomHTTPContext(ctx, address, web(), &api.WebhookMessage{
		Text: m.Text, Blocks: &api.Blocks{BlockSet: m.Blocks}, ResponseType: responseType, UnfurlLinks: new(false), UnfurlMedia: new(false),
	})
}

func explain(action string, err error) error {
	if err == nil {
		return nil
	}
	// A webhook's address is its secret.
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	if refusal, ok := errors.AsType[api.SlackErrorResponse](err); ok {
		err = fmt.Errorf("%w: %s", err, advice(refusal.Err))
	}
	err = fmt.Errorf("%s: %w", action, err)
	if limit, ok := errors.AsType[*api.RateLimitedError](err); ok {
		return Throttled{err, limit.RetryAfter}
	}
	return err
}

func advice(code string) string {
	switch code {
	case "channel_not_found", "not_in_channel":
		return "check the channel's name, and invite the app to it"
	case "is_archived":
		return "name another channel in deployment.yaml"
	case "invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive":
		return "slack.token must be the bot token of an installed app"
	case "missing_scope":
		return "the app needs the scope chat:write"
	}
	return "Slack refused it"
}
