package console

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/signin"
	"github.com/stepform/stepform/internal/view"
)

// A form has one effect however often it is sent. One that has none says so, and loses nothing that was typed.

// formPages has the pages that come back at once when their form is refused. Any other might
// by then have a different button in the same place, for a second tap to press.
var formPages = map[string]func(*visit) error{
	"POST /runs":    on(runPages.newRun),
	"POST /freezes": on(freezePages.freezes),
}

func (v *visit) forms() control.Forms { return control.Forms{Control: v.Control, Actor: v.actor} }

// post serves a form.
func (v *visit) post(serve func(*visit) error) error {
	// A second tap drops the first one's connection, which must not leave its work half done.
	v.ctx = context.WithoutCancel(v.ctx)
	fields := lo.OmitByKeys(v.r.PostForm, []string{"once"})
	bound, started, err := v.forms().Once(v.ctx, v.r.URL.RequestURI()+" "+fields.Encode(), v.param("once"))
	if v.Control = bound; err != nil || started.ID != "" {
		return v.then(runURL(started.ID, ""), err)
	}
	err = serve(v)
	if page := formPages[v.r.Pattern]; page != nil && access.IsRefusal(err) {
		again := *v
		again.draft, again.refusal = v.unsent(), v.explain(err)
		if page(&again) == nil {
			return nil
		}
	}
	return err
}

// unsent is the draft of the form that was sent.
func (v *visit) unsent() view.Draft {
	fields := lo.OmitByKeys(v.r.PostForm, []string{"once", "approve", "reject", "waive", "stack"})
	return view.Draft{Forms: []string{v.r.URL.Path}, Fields: fields}
}

// typed returns what to put back into the form with that action.
func (v *visit) typed(action string) url.Values { return v.draft.Take(v.w, action) }

// nothing is the headline for a form that had no effect.
func (v *visit) nothing() string {
	if strings.HasSuffix(v.r.Pattern, "/decide") {
		return "Nothing was decided"
	}
	return "Nothing was done"
}

// unheardPage answers a form that did not go through. It has no button that acts.
type unheardPage struct {
	view.Message
	// Plans says where those that the form named stand.
	Plans []view.Link
	Typed string
}

func (v *visit) unheard(m view.Message, plans []view.Link, draft view.Draft) error {
	draft.Keep(v.w, v.r)
	if m.Link.URL == "" {
		m.Link = view.Link{Text: "Back to the page", URL: v.formPage()}
	}
	return v.show("unheard", view.Frame{Title: m.Title, Status: m.Status, Narrow: true}, unheardPage{m, plans, draft.Typed()})
}

// signedOut answers a form from someone who could not be identified.
func (v *visit) signedOut(why error) {
	_ = v.r.ParseForm() // What cannot be read cannot be kept.
	draft := v.unsent()
	m := view.Message{Title: v.nothing(), Text: "The server could not check your session. Try again in a moment.", Status: http.StatusServiceUnavailable}
	if !errors.Is(why, api.ErrUnavailable) {
		draft.Resume = v.formPage()
		m.Text, m.Status = "Your session has ended. Sign in, and you come back to the page.", http.StatusUnauthorized
		m.Link = view.Link{Text: "Sign in", URL: signin.LoginPath + "?next=" + url.QueryEscape(draft.Resume)}
	}
	_ = v.unheard(m, nil, draft)
}

// get serves a page. A one-time link signs people in at "/", from where they go on to the form that they had sent.
func (v *visit) get(serve func(*visit) error) error {
	if v.draft = view.ReadDraft(v.r); v.draft.Resume == "" {
		return serve(v)
	}
	if page := ownPage(v.draft.Resume); v.r.URL.Path == "/" && page != nil && page.Path != "/" {
		return v.then(page.RequestURI(), nil)
	}
	view.DropDraft(v.w)
	v.refusal.Text = "Your session had ended, so the form that you sent did nothing. Send it again if you still mean it."
	return serve(v)
}

// formPage is the page from which the form was sent.
func (v *visit) formPage() string {
	// A form that has come back after a refusal stands at its own address.
	if page := ownPage(v.r.Referer()); page != nil && (page.Path != v.r.URL.Path || page.RawQuery != "") {
		return page.RequestURI()
	}
	switch section, _, _ := strings.Cut(v.r.URL.Path[1:], "/"); {
	case v.r.PathValue("run") != "":
		return runURL(v.r.PathValue("run"), "")
	case section == "runs":
		return "/runs/new"
	case section == "drift" || section == "freezes" || section == "stacks":
		return "/" + section
	}
	return "/"
}

// ownPage parses an address whose path and query, taken alone, cannot lead to another site.
func ownPage(address string) *url.URL {
	const longest = 1000
	page, err := url.Parse(address)
	if err != nil || !strings.HasPrefix(page.Path, "/") || strings.HasPrefix(page.Path, "//") || len(address) > longest {
		return nil
	}
	return page
}

// explain words an error for its reader, and logs one that is not theirs.
func (v *visit) explain(err error) view.Message {
	posted := v.r.Method == http.MethodPost
	refusal, refused := errors.AsType[*access.Refusal](err)
	if !refused {
		if v.ctx.Err() == nil {
			v.DB.Logger().Error("a console request failed", "route", v.r.Pattern, "error", err)
		}
		advice := lo.Ternary(posted, " The page shows whether the form went through.", "")
		return view.Message{Title: "Something went wrong", Text: "The server failed. Its log says why." + advice, Status: http.StatusInternalServerError}
	}
	m := refusals[refusal.Reason]
	if m.Text = refusal.Message; posted {
		m.Title = v.nothing()
	}
	return m
}
