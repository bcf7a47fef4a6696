package cli

import (
	"io"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
)

func TestTheApproverSeesWhoWroteItAndWhichGateThisIs(t *testing.T) {
	var text strings.Builder
	v, _ := newScreens(&text, io.Discard)
	writeOrigin(v, api.Run{
		Pull: &api.RunPull{Number: "9", Title: "Try\x1b[2J", Author: "github:cy"},
		Changes: []api.RunChange{
			{Number: "7", Title: "Grow the pool", URL: "https://forge.example/7", Authors: []string{"github:ana", "github:bo"}, Approved: true},
			{Authors: []string{"github:cy"}},
			{},
		},
	})
	s := api.Stack{Path: "prod", Status: run.AwaitingApproval, Approval: &api.Approval{Team: "sre or leads", Gate: 1, Gates: 2, Needed: 1}}
	writePlan(v, s, plan.Summary{}, "")
	got := text.String() + wording(v, []api.Stack{s})
	for _, want := range []string{
		"Pull request #9", "Grow the pool, by @ana, @bo, reviewed  https://forge.example/7\nPushed without a pull request, by @cy\n\n",
		"Needs 1 approval from sre or leads, at gate 1 of 2", "Approve prod",
	} {
		if !strings.Contains(got, want) || strings.Contains(got, "\x1b") {
			t.Errorf("%q is not in %q", want, got)
		}
	}

}

func TestEveryCautionIsNextToTheQuestion(t *testing.T) {
	var stacks []api.Stack
	for _, name := range []string{"app", "db"} {
		stacks = append(stacks, api.Stack{Path: name, Approval: &api.Approval{Cautions: []string{"a first apply", "the upstream of " + name + " failed"}}})
	}
	var one, several strings.Builder
	v, _ := newScreens(&one, io.Discard)
	writePlan(v, stacks[0], plan.Summary{}, "")
	v, _ = newScreens(&several, io.Discard)
	recap(v, api.Run{}, stacks)
	for got, want := range map[string]string{
		one.String():     "Caution: a first apply\nCaution: the upstream of app failed\n",
		several.String(): "Caution for app, db: a first apply\nCaution for app: the upstream of app failed\nCaution for db: the upstream of db failed\n",
	} {
		if !strings.HasSuffix(got, want) {
			t.Errorf("%q does not end in %q", got, want)
		}
	}
}
