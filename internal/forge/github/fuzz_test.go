package github

import (
	"net/url"
	"reflect"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/forge"
)

func FuzzADeliveryReadsTheSameInBothEncodings(f *testing.F) {
	for event, body := range map[string]string{
		"push":          `{"ref": "refs/heads/main", "after": "SHA"}`,
		"pull_request":  `{"action": "edited", "changes": {"base": {}}, "pull_request": {"number": 1, "head": {"sha": "SHA"}}}`,
		"issue_comment": `{"action": "created", "issue": {"number": 1, "pull_request": {}}, "comment": {"id": 1, "body": "/stepform plan"}}`,
		"merge_group":   `{"action": "destroyed", "merge_group": {"head_ref": "gh-readonly-queue/main/pr-1-SHA", "head_sha": "SHA", "base_sha": "SHA"}}`,
		"check_run":     `{"action": "rerequested", "check_run": {"id": 1, "head_sha": "SHA", "pull_requests": [{"number": 1}]}}`,
	} {
		f.Add(event, strings.ReplaceAll(body, "SHA", strings.Repeat("a", 40)))
	}
	f.Fuzz(func(t *testing.T, event, body string) {
		read := func(body string) (events []forge.Event) {
			if p, err := decode([]byte(body)); err == nil && readers[event] != nil {
				events, _ = readers[event](p)
			}
			return events
		}
		events := read(body)
		if form := read("payload=" + url.QueryEscape(body)); !strings.HasPrefix(body, "payload=") && !reflect.DeepEqual(events, form) {
			t.Errorf("JSON gives %+v, and a form %+v", events, form)
		}
		for _, e := range events {
			if e.Head != "" && !forge.IsCommit(e.Head) || strings.HasPrefix(e.Number, "-") {
				t.Errorf("got %+v", e)
			}
		}
	})
}
