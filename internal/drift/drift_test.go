package drift

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/plan"
)

func updates(addresses ...string) plan.Summary {
	s := plan.Summary{Facts: plan.Facts{Changes: true, Counts: plan.Counts{Change: len(addresses)}}}
	for _, address := range addresses {
		s.Resources = append(s.Resources, plan.Resource{Address: address, Action: "update"})
	}
	return s
}

// happen does the nth thing in a stack's life.
func happen(r *Record, n int, what string) {
	run, at := fmt.Sprint("run", n), time.Unix(int64(n+1), 0)
	switch what {
	case "deploy":
		r.Settled(run, at)
	case "gone":
		r.Went(at)
	default:
		r.Checked(Check{Run: run, Status: Status(what), AsOf: at, Ended: at}, Of(updates(run)))
	}
}

func TestNewsInAnyOrderGivesTheSameAnswer(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	kinds := []string{"deploy", "gone", string(Clean), string(Drifted), string(Failed), string(Unapplied)}
	for range 3000 {
		var history []string
		var inOrder, shuffled Record
		status, found := Unchecked, ""
		for n := range 1 + random.IntN(6) {
			what := kinds[random.IntN(len(kinds))]
			history = append(history, what)
			happen(&inOrder, n, what)
			switch {
			case what == "gone":
				status, found = Unchecked, ""
			case what == "deploy" && (status == Unchecked || status == Failed):
				found = ""
			case what == "deploy", what == string(Clean):
				status, found = Clean, ""
			case what == string(Drifted):
				status, found = Drifted, fmt.Sprint("run", n)
			default:
				status = Status(what)
			}
		}
		for _, n := range slices.Concat(random.Perm(len(history)), random.Perm(len(history))) {
			happen(&shuffled, n, history[n])
		}
		for _, r := range []Record{inOrder, shuffled} {
			if r.Status() != status || (r.Drift != nil) != (found != "") || found != "" && r.Drift.Run != found {
				t.Fatalf("%v: %+v, want %s with the drift of %q", history, r, status, found)
			}
		}
	}
}

func TestSignatureCoversEveryAddress(t *testing.T) {
	many := []string{"a", "b", "c", "d", "e", "f", "g", "h"}
	one, other := Of(updates(append(many, "x")...)), Of(updates(append(many, "y")...))
	if one.Signature == other.Signature || one.More != 1 {
		t.Errorf("%+v and %+v", one, other)
	}
	reading := updates("b", "a")
	reading.Resources = append(reading.Resources, plan.Resource{Address: "data.x.y", Action: "read"})
	if Of(updates("a", "b")).Signature != Of(reading).Signature {
		t.Error("the order, or a read, changes the signature")
	}
}

func TestARuleGivesUpOnDriftThatKeepsChanging(t *testing.T) {
	var r Record
	for n := range mostTries + 1 {
		if happen(&r, n, string(Drifted)); r.Spent() != (n == mostTries) {
			t.Fatalf("after %d tries: %+v", n, r)
		}
		r.Remediated("deploy")
	}
}

func TestDriftThatCameAndWentUntoldIsToldOnce(t *testing.T) {
	var r Record
	happen(&r, 0, string(Drifted))
	happen(&r, 1, "deploy")
	events, heard := r.News(Heard{}, time.Unix(10, 0))
	again, _ := r.News(heard, time.Unix(20, 0))
	late, _ := r.News(Heard{}, time.Unix(10, 0).Add(fresh))
	if !slices.Equal(events, []Event{Cleared}) || len(again)+len(late) > 0 {
		t.Errorf("%v, then %v, and to a newcomer %v", events, again, late)
	}
}
