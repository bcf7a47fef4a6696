package follow_test

import (
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/testkit/followtest"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

// reviewCounts reports whether Cy's review counts for someone else's pull request, whose commits name the writers.
func reviewCounts(t *testing.T, r *followtest.Rig, writers ...string) bool {
	t.Helper()
	from := r.Push(followtest.Tree{})
	to := r.Push(followtest.Tree{"a": "v2"})
	r.Forge.Landings[to] = forge.Landing{Pull: &forge.Pull{Number: "1", Author: followtest.Maintainer}, Writers: writers, Approvers: []string{followtest.Author}}
	changes, err := r.Follower.Landed(t.Context(), followtest.Repository, from, to)
	if err != nil {
		t.Fatal(err)
	}
	return changes[len(changes)-1].Approved
}

func TestTheReviewOfACoAuthorDoesNotCount(t *testing.T) {
	r := followtest.New(t)
	if !reviewCounts(t, r, pt.Ann) || reviewCounts(t, r, pt.Ann, pt.Cy) {
		t.Error("a review must count exactly when no commit names the reviewer")
	}
}

func TestASuspendedPersonNeitherReviewsNorCommands(t *testing.T) {
	r := followtest.New(t)
	number := r.Open(followtest.Tree{"b": "v2"})
	if _, err := (api.People{Client: r.Client(pt.Admin)}).Suspend(t.Context(), api.Suspend{Name: pt.Cy}); err != nil {
		t.Fatal(err)
	}
	r.Say(number, followtest.Author, "/stepform plan")
	r.Comment(number, "was ignored")
	if reviewCounts(t, r) {
		t.Error("the review counts")
	}
}
