package console_test

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/stepform/stepform/internal/run"
	ct "github.com/stepform/stepform/internal/testkit/consoletest"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestALiftNamesOnlyTheStacksThatItsReaderSees(t *testing.T) {
	t.Parallel()
	site := ct.New(t, ct.Deployment)
	site.Commit(pipelinetest.Stack("prod/db", "v1"), pipelinetest.Stack("sandbox/lab", "v1"))
	eli := as(t, site, ct.Elsewhere)
	eli.get("/freezes").press("Freeze", "reason", "An incident").onward()
	id := site.Submit(run.Request{})
	site.Approve(id, "prod/db", "sandbox/lab")
	site.Quiet()
	eli.get("/stacks").shows("sandbox/lab", "frozen").lacks("prod/db")

	// A form that listed nothing leads to the list.
	eli.send(http.MethodPost, "/freezes/lift", url.Values{"pattern": {"**"}}).onward().
		shows("releases 2 approved plans", "no role on 1 of them", "sandbox/lab").lacks("prod/db").press("Lift and apply 2 plans").onward()
	site.Await(id, run.Succeeded)
}
