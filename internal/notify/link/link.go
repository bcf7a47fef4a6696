// Package link keeps approval requests, makes personal links to them, and serves their pages.
//
// Whoever holds a link may read its plans and decide as its owner, unless an
// identity provider is configured: then the owner must be signed in as well.
package link

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/view"
)

// Route is the start of every link's path. What follows it is a secret.
const Route = "/approve/"

const keyPurpose = "approval-links"

// A token is the deployment's mark, the claim, a signature and a checksum. The
// checksum tells a damaged link from a sound one of another deployment.
const (
	markSize      = 4
	signatureSize = 20
)

var (
	errAltered = errors.New("the link was altered")
	errForeign = errors.New("the link is another deployment's")
)

// claim is what a link says.
type claim struct {
	run, request string
	// channel is how the link was handed out.
	channel string
	expires time.Time
	person  string
	// revoked stands for the person's last sign-out everywhere, so that the next ends the link.
	revoked string
}

// Make returns the link through which a person decides on the current plans of
// some stacks of one run. It lasts as long as the last of them waits.
func Make(ctx context.Context, db *records.DB, base, person, channel string, stacks []run.Stack) (string, error) {
	last := lo.LatestBy(stacks, func(s run.Stack) time.Time { return s.Gate.Expires })
	c := claim{run: last.Run, channel: channel, person: person, expires: last.Gate.Expires}
	key, err := db.SigningKey(ctx, keyPurpose)
	if err != nil {
		return "", fmt.Errorf("reading the key for links: %w", err)
	}
	revoked, err := records.Revocation(ctx, db.Records, person)
	if c.revoked = stamp(revoked); err != nil {
		return "", err
	}
	if c.request, err = SaveRequest(ctx, db.Records, c.run, stacks); err != nil {
		return "", err
	}
	return base + Route + c.seal(key), nil
}

// stamp is empty for someone who has never been signed out, as in the links of earlier releases.
func stamp(r access.Revocation) string {
	if r.At.IsZero() {
		return ""
	}
	return strconv.FormatInt(r.At.UnixNano(), 36)
}

func sign(key, text []byte) []byte {
	mac := hmac.New(sha256.New, key)
	mac.Write(text)
	return mac.Sum(nil)[:signatureSize]
}

func mark(key []byte) []byte { return sign(key, nil)[:markSize] }

func (c claim) seal(key []byte) string {
	token := append(mark(key), strings.Join([]string{c.run, c.request, strings.TrimSuffix(c.channel+"#"+c.revoked, "#"), strconv.FormatInt(c.expires.Unix(), 10), c.person}, " ")...)
	token = append(token, sign(key, token)...)
	return base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(token, crc32.ChecksumIEEE(token)))
}

func unseal(key []byte, text string) (claim, error) {
	token, err := base64.RawURLEncoding.Strict().DecodeString(text)
	if err != nil || len(token) < markSize+signatureSize+crc32.Size {
		return claim{}, errAltered
	}
	token, checksum := token[:len(token)-crc32.Size], token[len(token)-crc32.Size:]
	signed, signature := token[:len(token)-signatureSize], token[len(token)-signatureSize:]
	switch {
	case binary.BigEndian.Uint32(checksum) != crc32.ChecksumIEEE(token):
		return claim{}, errAltered
	case !bytes.HasPrefix(signed, mark(key)):
		return claim{}, errForeign
	case !hmac.Equal(signature, sign(key, signed)):
		return claim{}, errAltered
	}
	fields := strings.SplitN(string(signed[markSize:]), " ", 5)
	if len(fields) != 5 {
		return claim{}, errAltered
	}
	expires, err := strconv.ParseInt(fields[3], 10, 64)
	if err != nil {
		return claim{}, errAltered
	}
	channel, revoked, _ := strings.Cut(fields[2], "#")
	return claim{run: fields[0], request: fields[1], channel: channel, revoked: revoked, expires: time.Unix(expires, 0), person: fields[4]}, nil
}

// Handler serves Route. GET and HEAD change nothing.
type Handler struct {
	DB      *records.DB
	Access  *access.Authorizer
	Control *control.Control
	// URL returns the deployment's own address.
	URL func(context.Context) (string, error)
	// SignedIn says who has signed in, and whether someone must. It is nil where nobody can.
	SignedIn func(*http.Request) (email string, required bool)
}

// visit is a request with a sound link, from someone whom the deployment still knows.
type visit struct {
	*Handler
	w     http.ResponseWriter
	r     *http.Request
	claim claim
	actor access.Actor
	run   run.Run
	// items are the link's plans that the actor may still read.
	items []Item
}

// refusal is an error that is a page.
type refusal struct{ view.Message }

func (r refusal) Error() string { return r.Title }

func refuse(status int, title, text string) refusal {
	return refusal{view.Message{Status: status, Title: title, Text: text}}
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	v := &visit{Handler: h, w: w, r: r}
	view.Secure(w.Header())
	// This keeps the link out of Referer headers, even those to this site, which a
	// proxy might log. Unlike no-referrer, it lets a form send its Origin.
	w.Header().Set("Referrer-Policy", "strict-origin")
	err := h.serve(v)
	if shown, ok := errors.AsType[refusal](err); ok {
		shown.Write(v.w)
	} else if err != nil {
		h.DB.Logger().Error("serving an approval link", "run", v.claim.run, "error", err)
		refuse(http.StatusInternalServerError, "Something went wrong", "Open the link again to see where the plan stands.").Write(v.w)
	}
}

func (h *Handler) serve(v *visit) error {
	posting := v.r.Method == http.MethodPost
	if !posting && v.r.Method != http.MethodGet && v.r.Method != http.MethodHead {
		v.w.Header().Set("Allow", "GET, HEAD, POST")
		return refuse(http.StatusMethodNotAllowed, "This is a web page", "Open the link in a browser.")
	}
	if err := v.readLink(); err != nil {
		return err
	}
	if err := v.checkOwner(); err != nil {
		return err
	}
	if posting {
		if err := v.readForm(); err != nil {
			return err
		}
	}
	if h.SignedIn != nil {
		login := "/auth/login?next=" + url.QueryEscape(v.r.URL.RequestURI())
		switch email, required := h.SignedIn(v.r); {
		case !required:
		case email == "" && !posting:
			http.Redirect(v.w, v.r, login, http.StatusSeeOther)
			return nil
		case email == "":
			return v.unheard(view.Message{
				Status: http.StatusUnauthorized, Title: "Nothing was decided", Link: view.Link{Text: "Sign in", URL: login},
				Text: "Your session has ended. Sign in, and you come back to the plan.",
			}, nil)
		case !strings.EqualFold(email, v.claim.person):
			shown := refuse(http.StatusForbidden, "This link is someone else's", "You are signed in as "+email+", and it was sent to another person.")
			shown.Link = view.Link{Text: "Open the run as yourself", URL: view.RunURL("", v.claim.run)}
			shown.Other = view.SwitchAccount(v.r.URL.RequestURI())
			return shown
		}
	}
	if err := v.readPlans(); err != nil {
		return err
	}
	if !posting {
		return v.show()
	}
	return v.decide()
}

func (v *visit) readLink() error {
	key, err := v.DB.SigningKey(v.r.Context(), keyPurpose)
	if err != nil {
		return fmt.Errorf("reading the key for links: %w", err)
	}
	switch v.claim, err = unseal(key, strings.TrimPrefix(v.r.URL.Path, Route)); {
	case errors.Is(err, errForeign):
		return refuse(http.StatusForbidden, "This link is for another deployment", "It was made by a different installation of Stepform, and means nothing to this one.")
	case err != nil:
		return refuse(http.StatusBadRequest, "This link has been altered", "Part of it is missing or changed. Open it again from the message, or copy all of it.")
	}
	return nil
}

// checkOwner refuses a link whose owner has been suspended, or signed out everywhere since it was made.
func (v *visit) checkOwner() error {
	switch revoked, err := records.Revocation(v.r.Context(), v.DB.Records, v.claim.person); {
	case err != nil:
		return err
	case revoked.Suspension != nil:
		return refuse(http.StatusForbidden, "You can no longer decide on this", revoked.Refusal().Error()+". Nothing was decided.")
	case stamp(revoked) != v.claim.revoked:
		shown := refuse(http.StatusForbidden, "This link has been revoked", v.claim.person+" was signed out everywhere after it was sent. Nothing was decided.")
		shown.Link = view.Link{Text: "Sign in and open the run", URL: view.RunURL("", v.claim.run)}
		return shown
	}
	return nil
}

// readPlans goes by deployment.yaml as it is now, not as it was when the link was made.
func (v *visit) readPlans() (err error) {
	ctx, known := v.r.Context(), false
	removed := refuse(http.StatusForbidden, "You can no longer decide on this", v.claim.person+" is no longer among the approvers of these plans.")
	if v.actor, known = access.ActorFor(v.Access.Config, v.claim.person); !known {
		return removed
	}
	v.actor.Channel = v.claim.channel
	v.run, v.items, err = ReadRequest(ctx, v.DB, v.claim.run, v.claim.request)
	if errors.Is(err, store.ErrNotFound) {
		return refuse(http.StatusNotFound, "This link's run is gone", "The deployment no longer has its records.")
	} else if err != nil {
		return err
	}
	v.items = slices.DeleteFunc(v.items, func(it Item) bool {
		return !v.Access.Sees(v.actor, it.Stack.Repository, it.Stack.Name()) || it.Standing(v.DB.Now()) == Open && !it.Admits(v.Access, v.actor)
	})
	if len(v.items) == 0 {
		return removed
	}
	// Past its time, a link only says what became of its plans.
	if waiting, _ := v.split(v.items); len(waiting) > 0 && v.DB.Now().Unix() > v.claim.expires.Unix() {
		shown := refuse(http.StatusGone, "This link has expired", "Its plan still waits, and you can decide on it in the console.")
		shown.Link = view.Link{Text: "Open the run", URL: view.RunURL("", v.run.ID)}
		return shown
	}
	scope, err := control.As(v.Control, v.actor).Scope(ctx, v.run.Request.Repository)
	var stacks []run.Stack
	v.run, stacks = scope.Run(v.run, Stacks(v.items))
	for i, s := range stacks {
		v.items[i].Stack = s
	}
	return err
}

// split parts plans into those that are still the visitor's to decide on, and the others.
func (v *visit) split(items []Item) (waiting, others []Item) {
	return lo.FilterReject(items, func(it Item, _ int) bool { return it.Standing(v.DB.Now()) == Open && !it.DecidedBy(v.actor.Name) })
}

// whyNotWaiting says why some plans do not wait for the visitor.
func (v *visit) whyNotWaiting(items []Item) view.Message {
	some := func(standing Standing) bool {
		return slices.ContainsFunc(items, func(it Item) bool { return it.Standing(v.DB.Now()) == standing })
	}
	m := view.Message{Status: http.StatusGone}
	switch {
	case slices.ContainsFunc(items, func(it Item) bool { return it.DecidedBy(v.actor.Name) }):
		m.Title, m.Text = "This link has been used", "You have already decided, and a decision cannot be changed."
	case some(Replaced):
		m.Title, m.Text = "This plan has been replaced", "A link never decides on a newer plan. If that one needs you, it comes with a link of its own."
	case some(Expired):
		m.Title, m.Text = "This link has expired", "Nobody decided in time."
	case slices.ContainsFunc(items, func(it Item) bool { return len(it.Decisions()) > 0 || it.Stack.Round > it.Round }):
		m.Title, m.Text = "This has been decided", "Nothing here waits for you any more."
	default:
		m.Title, m.Text = "This plan no longer waits", "Its deploy was stopped before anyone decided."
	}
	if some(Expired) {
		m.Text += " If a plan that has expired is still wanted, “stepform retry " + v.run.ID + "” plans it again and sends a new link."
	}
	return m
}
