//go:build deployed

package deployed

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"net/http/cookiejar"
	"net/mail"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/api"
)

// letter is a message that SES has taken.
type letter struct{ from, to, text string }

func readLetter(body []byte) (letter, error) {
	var request struct {
		Destination struct{ ToAddresses []string }
		Content     struct{ Raw struct{ Data []byte } }
	}
	if err := json.Unmarshal(body, &request); err != nil {
		return letter{}, err
	}
	message, err := mail.ReadMessage(bytes.NewReader(request.Content.Raw.Data))
	if err != nil {
		return letter{}, err
	}
	from, err := mail.ParseAddress(message.Header.Get("From"))
	if err != nil {
		return letter{}, err
	}
	_, parameters, _ := mime.ParseMediaType(message.Header.Get("Content-Type"))
	plain, err := multipart.NewReader(message.Body, parameters["boundary"]).NextPart()
	if err != nil {
		return letter{}, err
	}
	text, err := io.ReadAll(plain)
	return letter{from.Address, strings.Join(request.Destination.ToAddresses, ","), string(text)}, err
}

// serveSES has a sandbox in which example.com is verified.
func (r *rig) serveSES(w http.ResponseWriter, c call, body []byte) {
	switch c.path {
	case "/v2/email/account":
		fmt.Fprint(w, `{"ProductionAccessEnabled": false, "SendingEnabled": true}`)
	case "/v2/email/identities/example.com":
		fmt.Fprint(w, `{"VerifiedForSendingStatus": true}`)
	case "/v2/email/outbound-emails":
		sent, err := readLetter(body)
		if err != nil {
			r.t.Error("SES cannot read a message:", err)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.letters = append(r.letters, sent)
		fmt.Fprint(w, `{"MessageId": "1"}`)
	default:
		http.Error(w, `{"__type": "NotFoundException"}`, http.StatusNotFound)
	}
}

// public is the deployment's address as people get it. The rig itself has no TLS.
func (s *site) public() string {
	return strings.Replace(strings.TrimSuffix(s.URL, "/"), "http:", "https:", 1)
}

// visitor is a browser without scripts.
type visitor struct {
	t      *testing.T
	origin string
	client *http.Client
}

func (s *site) visitor(t *testing.T) visitor {
	jar, err := cookiejar.New(nil)
	check(t, err)
	v := visitor{t: t, origin: s.public(), client: &http.Client{Jar: jar}}
	v.client.Transport = v
	return v
}

func (v visitor) RoundTrip(r *http.Request) (*http.Response, error) {
	if !strings.HasPrefix(r.URL.String(), v.origin+"/") {
		return nil, fmt.Errorf("the address is not under %s", v.origin)
	}
	plain := r.Clone(r.Context())
	if plain.URL.Scheme = "http"; r.Method == http.MethodPost {
		plain.Header.Set("Origin", v.origin)
	}
	response, err := http.DefaultTransport.RoundTrip(plain)
	if err == nil {
		response.Request = r
	}
	return response, err
}

// visit opens a page, or posts a form to it, and fails unless it ends at one with this status and text.
func (v visitor) visit(address string, form url.Values, status int, text string) page {
	v.t.Helper()
	send := v.client.Get
	if form != nil {
		send = func(address string) (*http.Response, error) { return v.client.PostForm(address, form) }
	}
	response, err := send(address)
	check(v.t, err)
	defer response.Body.Close()
	markup, _ := io.ReadAll(response.Body)
	if response.StatusCode != status || !strings.Contains(string(markup), text) {
		v.t.Fatalf("%s: want %d and %q, got %s\n%s", address, status, text, response.Status, markup)
	}
	return page{v.t, response.Request.URL, string(markup)}
}

func (s *site) neverLogged(t *testing.T, link string) {
	logs, _ := filepath.Glob(filepath.Join(s.dir, s.name+"-*.log"))
	if len(logs) == 0 {
		t.Error("there is no log to search")
	}
	for _, log := range logs {
		if text, _ := os.ReadFile(log); bytes.Contains(text, []byte(path.Base(link))) {
			t.Errorf("%s has a link's secret", filepath.Base(log))
		}
	}
}

var approvalLink = regexp.MustCompile(`https://\S+/approve/\S+`)

// approveByLink answers the email about a repository's waiting run.
func (s *site) approveByLink(t *testing.T, repository string) {
	var sent letter
	eventually(t, "the email", func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, l := range s.letters {
			if strings.Contains(l.text, repository) {
				sent = l
			}
		}
		return sent.text != ""
	})
	link, v := approvalLink.FindString(sent.text), s.visitor(t)
	if sent.to != ana || link == "" {
		t.Fatalf("got %+v", sent)
	}
	v.visit(link, nil, http.StatusOK, "terraform_data.added")
	v.visit(link, url.Values{"plan": {"0"}, "decision": {"approve"}, "comment": {"looks good & safe"}}, http.StatusOK, "looks good &amp; safe")
	v.visit(link, nil, http.StatusGone, "This link has been used")
	v.visit(link+"x", nil, http.StatusBadRequest, "altered")
	s.neverLogged(t, link)
}

// console trades the operator's IAM identity for a browser's session.
func (s *site) console(t *testing.T) {
	link, v := command[api.ConsoleLink](t, s, 0, "console").URL, s.visitor(t)
	v.visit(s.public()+"/runs", nil, http.StatusUnauthorized, "")
	v.visit(link, nil, http.StatusOK, "Sign in")
	v.visit(link, url.Values{}, http.StatusOK, ana)
	v.visit(s.public()+"/runs", nil, http.StatusOK, ana)
	s.visitor(t).visit(link, url.Values{}, http.StatusForbidden, "did not sign you in")
	s.neverLogged(t, link)
}
