package notify_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/stack"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

// cautious deploys stacks of which the last few have cautions of their own, and returns those.
func (w *world) cautious(stacks, last, each, size int) (cautions []string) {
	var all []stack.Stack
	for i := range stacks {
		name, summary := fmt.Sprintf("stack-%02d", i), destructive
		for j := 0; j < each && i >= stacks-last; j++ {
			summary.Unusual = append(summary.Unusual, fmt.Sprintf("%s oddity %d of %d.", strings.Repeat("x", size), j, i))
		}
		w.On(job.Plan, name, pt.Plan(summary))
		all, cautions = append(all, pt.Stack(name, "v1")), append(cautions, summary.Unusual...)
	}
	w.merge("cy", all...)
	return cautions
}

func TestEveryRequestForApprovalShowsEveryCaution(t *testing.T) {
	for name, size := range map[string][4]int{
		"many cautions":              {1, 1, 12, 1},
		"long cautions":              {1, 1, 3, 280},
		"a stack that is not listed": {45, 1, 7, 1},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, bySRE)
			cautions := w.cautious(size[0], size[1], size[2], size[3])
			mail := w.inbox(pt.Ann, 1)
			contains(t, mail.Text, cautions...)
			contains(t, mail.HTML, cautions...)
			w.get(w.link(pt.Ann)).want(http.StatusOK, cautions...)
			posted := w.channel(deploys, 1)
			contains(t, posted.String(), cautions...)
			lacks(t, posted.String(), "no room")
		})
	}
}

func TestSlackTakesNoApprovalWithoutEveryCaution(t *testing.T) {
	w := newWorld(t, bySRE)
	cautions := w.cautious(3, 3, 10, 200)
	posted := w.channel(deploys, 1).String()
	contains(t, posted, "more cautions, so open the plans to approve them", "Reject all 3", "View plan")
	lacks(t, posted, "Approve all", "Approve and destroy")
	w.get(w.link(pt.Ann)).want(http.StatusOK, cautions...)
}
