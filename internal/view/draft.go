package view

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// Draft is what someone typed into a form that did not go through. A cookie holds it, so that
// it needs no script, stays out of addresses and their logs, and outlasts signing in again.
type Draft struct {
	// Forms names those that take the fields back.
	Forms  []string   `json:"forms"`
	Fields url.Values `json:"fields,omitempty"`
	// Resume is the page to return to after signing in.
	Resume string `json:"resume,omitempty"`
}

const (
	draftCookie = "stepform_draft"
	draftLife   = 30 * time.Minute
	// maxDraft fits a browser's 4 KB for a cookie.
	maxDraft = 3900
)

// Keep hands the draft to the browser, without fields that are too long for that.
func (d Draft) Keep(w http.ResponseWriter, r *http.Request) {
	value := d.encode()
	if len(value) > maxDraft {
		d.Fields = nil
		value = d.encode()
	}
	http.SetCookie(w, &http.Cookie{
		Name: draftCookie, Value: value, Path: "/", MaxAge: int(draftLife.Seconds()),
		HttpOnly: true, Secure: strings.HasPrefix(r.Header.Get("Origin"), "https:"), SameSite: http.SameSiteLaxMode,
	})
}

func (d Draft) encode() string {
	var raw strings.Builder
	encoder := json.NewEncoder(&raw)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(d) // Strings cannot fail to be encoded.
	return base64.RawURLEncoding.EncodeToString([]byte(raw.String()))
}

// ReadDraft returns the browser's draft, if it has a sound one and a person asks for the page.
func ReadDraft(r *http.Request) (d Draft) {
	cookie, err := r.Cookie(draftCookie)
	if err != nil || r.Method != http.MethodGet || Refreshing(r) {
		return Draft{}
	}
	if raw, err := base64.RawURLEncoding.DecodeString(cookie.Value); err != nil || json.Unmarshal(raw, &d) != nil {
		return Draft{}
	}
	return d
}

// Take returns the fields for that form, which then come back no more.
func (d Draft) Take(w http.ResponseWriter, form string) url.Values {
	if !slices.Contains(d.Forms, form) {
		return nil
	}
	DropDraft(w)
	return d.Fields
}

// DropDraft has the browser forget its draft.
func DropDraft(w http.ResponseWriter) {
	http.SetCookie(w, &http.Cookie{Name: draftCookie, Path: "/", MaxAge: -1, HttpOnly: true})
}

// maxTyped keeps a page small, whatever was sent.
const maxTyped = 64 << 10

// Typed returns the draft's own words, for a page that has no form to put them in.
func (d Draft) Typed() string {
	var parts []string
	for _, name := range []string{"comment", "reason", "stacks", "targets", "replace"} {
		if value := strings.TrimSpace(d.Fields.Get(name)); value != "" {
			parts = append(parts, value)
		}
	}
	typed := strings.Join(parts, "\n\n")
	return strings.ToValidUTF8(typed[:min(len(typed), maxTyped)], "?")
}
