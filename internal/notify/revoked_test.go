package notify_test

import (
	"net/http"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/signin"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestSigningOutEverywhereEndsMailedLinks(t *testing.T) {
	w := newWorld(t, bySRE)
	id := w.waiting("a")
	old := w.link(pt.Ann)
	plans := w.get(old).plans()
	if _, err := (&signin.Authority{DB: w.DB, Access: w.Access}).Operator().SignOut(t.Context(), api.SignOut{Name: "Ann@example.com"}); err != nil {
		t.Fatal(err)
	}
	w.get(old).want(http.StatusForbidden, "revoked")
	w.post(old, "approve", plans...).want(http.StatusForbidden, "revoked")
	w.wantStatuses(id, "a:awaiting_approval")
	w.get(w.link(pt.Bob)).want(http.StatusOK)

	w.waiting("b")
	w.get(w.link(pt.Ann)).want(http.StatusOK)
}

func TestASuspensionHoldsForLinksSlackAndMail(t *testing.T) {
	w := newWorld(t, bySRE)
	id := w.waiting("a")
	old, people, ann := w.link(pt.Ann), api.People{Client: w.Client(pt.Admin)}, api.Suspend{Name: pt.Ann}
	plans := w.get(old).plans()
	if _, err := people.Suspend(t.Context(), ann); err != nil {
		t.Fatal(err)
	}
	w.post(old, "approve", plans...).want(http.StatusForbidden, "suspended")
	w.click(w.channel(deploys, 1), "Approve", "UANN")
	contains(t, w.whisper("UANN"), "suspended")
	w.wantStatuses(id, "a:awaiting_approval")
	id = w.waiting("b")
	w.inbox(pt.Bob, 2)
	w.inbox(pt.Ann, 1)

	if _, err := people.Reinstate(t.Context(), ann); err != nil {
		t.Fatal(err)
	}
	w.get(old).want(http.StatusForbidden, "revoked")
	w.click(w.channel(deploys, 2), "Approve", "UANN")
	w.wantStatuses(id, "b:applied")
}
