package email

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"log"
	"mime"
	"mime/multipart"
	"net"
	"net/http"
	"net/http/httptest"
	"net/mail"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/emersion/go-sasl"
	"github.com/emersion/go-smtp"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/awsenv"
	"github.com/stepform/stepform/internal/view"
)

const (
	ann     = "ann@example.com"
	from    = "Équipe infra <stepform@example.com>"
	link    = "https://stepform.example.com/approve/abc-_123"
	hostile = "<b>é</b> {{.}} =?utf-8?q?hi?=\r\nBcc: eve@example.com\r\n.\r\n\x1b[2J"
)

func sample(t *testing.T, text string, stacks int) Message {
	t.Helper()
	text = view.Line(text)
	s := view.Stack{Name: text, Status: run.AwaitingApproval, Expires: time.Now(), Needs: "1 approval", Counts: plan.Counts{Add: 1, Change: 1, Destroy: 8}}
	b := view.Summary{Repository: "infra", Commit: "abcd1234", Subject: text, Authors: []string{text}, Pulls: []view.Pull{{Number: "1", Title: text}}}
	for i := range stacks {
		if b.Stacks = append(b.Stacks, s); i < Detailed {
			b.Stacks[i].Changes = slices.Repeat([]view.Change{{Verb: "destroy", Address: text, Attributes: text, Destroys: true}}, 8)
		}
	}
	m, err := Ask(b, ann, link, false)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

// checkMail reads the hostile sample as a mail reader would.
func checkMail(t *testing.T, raw []byte) {
	t.Helper()
	m, err := mail.ReadMessage(bytes.NewReader(raw))
	if err != nil {
		t.Fatal(err)
	}
	subject, _ := new(mime.WordDecoder).DecodeHeader(m.Header.Get("Subject"))
	sender, _ := mail.ParseAddress(m.Header.Get("From"))
	if !strings.Contains(subject, `<b>é</b> {{.}} = ?utf-8?q?hi?=\r\nBcc`) || m.Header.Get("Bcc") != "" || sender.Name != "Équipe infra" ||
		m.Header.Get("Date") == "" || !strings.HasSuffix(m.Header.Get("Message-ID"), "@example.com>") {
		t.Errorf("subject %q of %v", subject, m.Header)
	}
	_, params, _ := mime.ParseMediaType(m.Header.Get("Content-Type"))
	parts := multipart.NewReader(m.Body, params["boundary"])
	for _, want := range [][2]string{{"text/plain", "<b>é</b> {{.}}"}, {"text/html", "&lt;b&gt;é&lt;/b&gt; {{.}}"}} {
		part, err := parts.NextPart()
		if err != nil {
			t.Fatal(err)
		}
		raw, _ := io.ReadAll(part)
		body := string(raw)
		if !strings.HasPrefix(part.Header.Get("Content-Type"), want[0]) || !strings.Contains(body, want[1]) || !strings.Contains(body, link) ||
			strings.Contains(body, "\x1b") || want[0] == "text/html" && strings.Contains(body, "<b>é") {
			t.Errorf("%s:\n%s", want[0], body)
		}
	}
}

// mailbox is one session of a real SMTP server.
type mailbox struct {
	conn *smtp.Conn
	user string
	got  chan received
}

type received struct {
	user   string
	secure bool
	raw    []byte
}

func (*mailbox) Reset()                               {}
func (*mailbox) Logout() error                        { return nil }
func (*mailbox) Mail(string, *smtp.MailOptions) error { return nil }
func (*mailbox) AuthMechanisms() []string             { return []string{sasl.Plain} }

func (m *mailbox) Auth(string) (sasl.Server, error) {
	return sasl.NewPlainServer(func(_, user, password string) error {
		if m.user = user; password != "value of env:RIGHT" {
			return smtp.ErrAuthFailed
		}
		return nil
	}), nil
}

func (*mailbox) Rcpt(to string, _ *smtp.RcptOptions) error {
	if to != ann {
		return &smtp.SMTPError{Code: 550, Message: "no such mailbox"}
	}
	return nil
}

func (m *mailbox) Data(r io.Reader) error {
	raw, err := io.ReadAll(r)
	_, secure := m.conn.TLSConnectionState()
	m.got <- received{m.user, secure, raw}
	return err
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	return listener
}

func TestSMTP(t *testing.T) {
	// The standard library's test certificate is for example.com.
	web := httptest.NewTLSServer(nil)
	web.Close()
	roots, secure := x509.NewCertPool(), &tls.Config{Certificates: web.TLS.Certificates}
	roots.AddCert(web.Certificate())

	for name, c := range map[string]struct {
		url, offers, to string
		password        deployment.Secret
		plaintext       bool
		secure          bool
		failure         string
	}{
		"loopback":              {url: "smtp://127.0.0.1"},
		"loopback with a login": {url: "smtp://localhost", password: "env:RIGHT"},
		"STARTTLS":              {url: "smtp://example.com", offers: "starttls", password: "env:RIGHT", secure: true},
		"TLS":                   {url: "smtps://example.com", offers: "tls", password: "env:RIGHT", secure: true},
		"plaintext on request":  {url: "smtp://example.com", plaintext: true},
		"no STARTTLS":           {url: "smtp://example.com", failure: "STARTTLS"},
		"another's certificate": {url: "smtp://mail.test", offers: "starttls", failure: "certificate"},
		"the same from the top": {url: "smtps://mail.test", offers: "tls", failure: "certificate"},
		"a wrong password":      {url: "smtp://example.com", offers: "starttls", password: "env:WRONG", failure: "535"},
		"an unknown recipient":  {url: "smtp://127.0.0.1", to: "gone@example.com", failure: "no such mailbox"},
	} {
		t.Run(name, func(t *testing.T) {
			got, listener := make(chan received, 1), listen(t)
			server := smtp.NewServer(smtp.BackendFunc(func(conn *smtp.Conn) (smtp.Session, error) { return &mailbox{conn: conn, got: got}, nil }))
			server.AllowInsecureAuth, server.ErrorLog = true, log.New(io.Discard, "", 0)
			switch c.offers {
			case "starttls":
				server.TLSConfig = secure
			case "tls":
				listener = tls.NewListener(listener, secure)
			}
			go func() { _ = server.Serve(listener) }()
			defer server.Close()
			sender := &Sender{
				Config: deployment.Email{From: from, SMTP: c.url, Plaintext: c.plaintext, Username: "stepform", Password: c.password},
				Secrets: func(_ context.Context, name deployment.Secret) (string, error) {
					return "value of " + string(name), nil
				},
				roots: roots, address: listener.Addr().String(),
			}
			if c.to == "" {
				c.to = ann
			}
			err := sender.Send(t.Context(), c.to, sample(t, hostile, 1))
			if c.failure != "" {
				if err == nil || !strings.Contains(err.Error(), c.failure) || strings.Contains(err.Error(), "value of") || len(got) > 0 {
					t.Errorf("got %v, want %q", err, c.failure)
				}
				return
			}
			if err != nil {
				t.Fatal(err)
			}
			m := <-got
			if checkMail(t, m.raw); m.secure != c.secure || (m.user == "stepform") != (c.password != "") {
				t.Errorf("TLS: %v, user: %q", m.secure, m.user)
			}
		})
	}
}

func TestASilentServerIsGivenUp(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	sender := &Sender{Config: deployment.Email{From: from, SMTP: "smtp://" + listen(t).Addr().String()}}
	if err := sender.Send(ctx, ann, sample(t, "app", 1)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}

func TestSES(t *testing.T) {
	sent := make(chan []byte, 1)
	awsenv.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		var in struct {
			Destination struct{ ToAddresses []string }
			Content     struct{ Raw struct{ Data []byte } }
		}
		if err := json.NewDecoder(r.Body).Decode(&in); err != nil || r.URL.Path != "/v2/email/outbound-emails" ||
			!strings.Contains(r.Header.Get("Authorization"), "/eu-west-1/ses/") {
			t.Errorf("%s %v: %v", r.URL, r.Header, err)
		}
		if !slices.Equal(in.Destination.ToAddresses, []string{ann}) {
			w.Header().Set("X-Amzn-ErrorType", "MessageRejected")
			http.Error(w, `{"message": "Email address is not verified."}`, http.StatusBadRequest)
			return
		}
		sent <- in.Content.Raw.Data
		_, _ = io.WriteString(w, `{"MessageId": "1"}`)
	})
	sender := &Sender{Config: deployment.Email{From: from, Region: "eu-west-1"}}
	if err := sender.Send(t.Context(), ann, sample(t, hostile, 1)); err != nil {
		t.Fatal(err)
	}
	checkMail(t, <-sent)
	if err := sender.Send(t.Context(), "bob@example.com", sample(t, "app", 1)); err == nil || !strings.Contains(err.Error(), "not verified") {
		t.Errorf("in the sandbox: %v", err)
	}
}

func TestAMailOfManyStacksIsNotCutByGmail(t *testing.T) {
	m := sample(t, strings.Repeat("module.name.", 8), 10_000)
	if len(m.HTML) > 90<<10 || !strings.Contains(m.HTML, "and 9960 more stacks: 79680 to destroy") {
		t.Errorf("%d bytes, ending in %s", len(m.HTML), m.HTML[len(m.HTML)-500:])
	}
}
