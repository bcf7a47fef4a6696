package console_test

import (
	"testing"

	ct "github.com/stepform/stepform/internal/testkit/consoletest"
)

func TestTheExportIsOfWhatWasSearched(t *testing.T) {
	t.Parallel()
	scene := ct.NewScene(t)
	admin, commit := as(t, scene.Site, ct.Admin), scene.Show(scene.Waiting).Commit
	found := admin.get("/audit?since=2001-01-01&commit=" + commit[:7])
	found.shows(scene.Waiting).lacks("<td class=\"name nowrap\">freeze")
	found.follow("Export").shows("from your search").follow("Download").shows(commit).lacks("freeze")
	admin.get("/audit?commit=zz").shows("not a commit")
}
