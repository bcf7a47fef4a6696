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
	writePlan(v, s, plan.Summary{})
	got := text.String() + wording(v, []api.Stack{s})
	for _, want := range []string{
		"Pull request #9", "Grow the pool, by @ana, @bo, reviewed  https://forge.example/7\nPushed without a pull request, by @cy\n\n",
		"Gate 1 of 2 needs 1 approval from the team sre or leads", "Approve prod",
	} {
		if !strings.Contains(got, want) || strings.Contains(got, "\x1b") {
			t.Errorf("%q is not in %q", want, got)
		}
	}

}
