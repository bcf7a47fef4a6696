// Package email words Stepform's mail, and sends it through SES or SMTP.
package email

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sesv2"
	"github.com/aws/aws-sdk-go-v2/service/sesv2/types"
	"github.com/wneessen/go-mail"

	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/config/deployment"
)

// timeout bounds the sending of one message.
const timeout = 30 * time.Second

// Message is a mail in both of its forms.
type Message struct{ Subject, Text, HTML string }

// Sender connects to nothing until it is used. Use it through a pointer.
type Sender struct {
	Config  deployment.Email
	Secrets func(context.Context, deployment.Secret) (string, error)

	aws awsutil.LazyConfig
	// Tests set these, to trust their server and to reach it under any name.
	roots   *x509.CertPool
	address string
}

func (s *Sender) Send(ctx context.Context, to string, m Message) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	msg := mail.NewMsg(mail.WithNoDefaultUserAgent())
	if err := msg.From(s.Config.From); err != nil {
		return fmt.Errorf("setting the sender: %w", err)
	}
	if err := msg.To(to); err != nil {
		return fmt.Errorf("setting the recipient: %w", err)
	}
	// A mail reader would decode "=?" as the start of an encoded word.
	msg.Subject(strings.ReplaceAll(m.Subject, "=?", "= ?"))
	from := s.Config.Address()
	msg.SetMessageIDWithValue(rand.Text() + "@" + from[strings.LastIndex(from, "@")+1:])
	// These keep out-of-office replies, which would quote the link, from being sent.
	msg.SetGenHeader("Auto-Submitted", "auto-generated")
	msg.SetGenHeader("X-Auto-Response-Suppress", "All")
	msg.SetBodyString(mail.TypeTextPlain, m.Text)
	msg.AddAlternativeString(mail.TypeTextHTML, m.HTML)

	if s.Config.SMTP == "" {
		if err := s.throughSES(ctx, to, msg); err != nil {
			return fmt.Errorf("sending through SES: %w", err)
		}
	} else if err := s.throughSMTP(ctx, msg); err != nil {
		return fmt.Errorf("sending through %s: %w", s.Config.SMTP, err)
	}
	return nil
}

func (s *Sender) throughSES(ctx context.Context, to string, msg *mail.Msg) error {
	cfg, err := s.aws.Get(ctx)
	if err != nil {
		return err
	}
	cfg.Region = cmp.Or(s.Config.Region, cfg.Region)
	var raw bytes.Buffer
	if _, err := msg.WriteTo(&raw); err != nil {
		return err
	}
	_, err = sesv2.NewFromConfig(cfg).SendEmail(ctx, &sesv2.SendEmailInput{
		Destination: &types.Destination{ToAddresses: []string{to}},
		Content:     &types.EmailContent{Raw: &types.RawMessage{Data: raw.Bytes()}},
	})
	return err
}

func (s *Sender) throughSMTP(ctx context.Context, msg *mail.Msg) error {
	server, err := url.Parse(s.Config.SMTP)
	if err != nil {
		return err
	}
	host, implicit := server.Hostname(), server.Scheme == "smtps"
	secure := &tls.Config{ServerName: host, RootCAs: s.roots, MinVersion: tls.VersionTLS12}
	options := []mail.Option{mail.WithTLSConfig(secure), mail.WithTimeout(timeout), mail.WithoutNoop(), mail.WithoutRset()}
	port := "587"
	switch {
	case implicit:
		options, port = append(options, mail.WithSSL()), "465"
	case s.Config.Plaintext && s.Config.Password == "":
		options = append(options, mail.WithTLSPolicy(mail.NoTLS))
	case deployment.Loopback(host):
		options = append(options, mail.WithTLSPolicy(mail.TLSOpportunistic))
	default:
		options = append(options, mail.WithTLSPolicy(mail.TLSMandatory))
	}
	if s.Config.Password != "" {
		password, err := s.Secrets(ctx, s.Config.Password)
		if err != nil {
			return err
		}
		// By then the connection is encrypted or on loopback, which go-mail cannot tell of one that it did not dial.
		auth := mail.WithOpportunisticSMTPAuth(mail.SMTPAuthPlainNoEnc, mail.SMTPAuthLoginNoEnc, mail.SMTPAuthSCRAMSHA256, mail.SMTPAuthCramMD5)
		options = append(options, auth, mail.WithUsername(s.Config.Username), mail.WithPassword(password))
	}
	// go-mail's own dialer would wait for ever on a server that never greets.
	dial := func(context.Context, string, string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", cmp.Or(s.address, net.JoinHostPort(host, cmp.Or(server.Port(), port))))
		if err != nil {
			return nil, err
		}
		context.AfterFunc(ctx, func() { conn.Close() })
		if implicit {
			return tls.Client(conn, secure), nil
		}
		return conn, nil
	}
	client, err := mail.NewClient(host, append(options, mail.WithDialContextFunc(dial))...)
	if err != nil {
		return err
	}
	// A message that the server has taken is sent, however the connection ends.
	if err := client.DialAndSendWithContext(ctx, msg); err != nil && !msg.IsDelivered() {
		return cmp.Or(ctx.Err(), err)
	}
	return nil
}
