//go:build deployed

package notices

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/testkit/browser"
	"github.com/stepform/stepform/internal/testkit/slacktest"
)

func TestNoSecretIsInAMailAMessageOrAPageEvenWithTheErrorsText(t *testing.T) {
	t.Parallel()
	s, mail, workspace := harness.New(t, harness.Terraform), startMailpit(t), slacktest.New(t, "#deploys")
	server, shell := serve(t, s, "error_text: true\n"+`email: {from: "stepform@example.com", smtp: "smtp://`+mail.smtp+`"}`+"\n"+workspace.Config("deploys"),
		"SLACK_TOKEN="+slacktest.Token, "SLACK_SIGNING_SECRET="+slacktest.SigningSecret)
	push(s, "Add a database", harness.Files{"db/main.tf": resource("box", `input = sensitive("Zq~")`) +
		resource("login", "input = strrev(terraform_data.box.output)\n"+`provisioner "local-exec" { command = "echo ${self.input} ${terraform_data.box.output}; false" }`)})

	b, asked := phone{browser.New(t), t}, mail.await(t, ann, 1)
	b.shows("canary-plan", b.Open(b.linkIn("canary-mail", asked)), http.StatusOK, "terraform_data.login")
	shown := asked.Text + asked.HTML + b.Text()
	b.Follow("button[value=approve]")
	id := shell.Await(t, shell.Runs(t)[0].ID, run.RunFailed).ID
	failed := mail.await(t, ann, 2)
	harness.Contains(t, failed.Text, "local-exec provisioner error")
	shown += failed.Text + failed.HTML + fmt.Sprint(workspace.In("#deploys"))

	b.Open(harness.JSON[struct{ URL string }](t, s.Shell, harness.Done, "console", ann).URL)
	b.Follow("main button")
	for page, want := range map[string]string{"": "withheld", "/plan?stack=db": "(sensitive value)"} {
		b.shows("canary-console", b.Open(server.URL+"/runs/"+id+page), http.StatusOK, want)
		shown += browser.Eval[string](b.Browser, "document.documentElement.outerHTML")
	}
	harness.Lacks(t, shown, "Zq~", "~qZ")
}
