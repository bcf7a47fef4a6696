//go:build deployed

package notices

import (
	"strings"
	"testing"

	"github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/testkit/slacktest"
)

func TestChatLocatesAnEnginesErrorAndDoesNotQuoteIt(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, s *harness.Site) {
		chat := slacktest.New(t, "#deploys")
		serve(t, s, chat.Config("deploys"), "SLACK_TOKEN="+slacktest.Token, "SLACK_SIGNING_SECRET="+slacktest.SigningSecret)
		push(s, "Add a check", harness.Files{
			"app/main.tf": resource("db", "lifecycle {\nprecondition {\ncondition = path.module == \"\"\nerror_message = \"orchid is no password\"\n}\n}"),
			"dns/main.tf": resource("zone", "input = tonumber(\"orchid\")"),
		})
		said := ""
		harness.Eventually(t, "the news of both failures", func() bool {
			said = ""
			for _, m := range chat.In("#deploys") {
				said += m.String()
			}
			return strings.Contains(said, "app/main.tf:") && strings.Contains(said, "dns/main.tf:")
		})
		harness.Contains(t, said, "plan failed at ", "app/main.tf:4", "dns/main.tf:2", "/runs/")
		harness.Lacks(t, said, "orchid", "precondition failed", "Invalid function")
	})
}
