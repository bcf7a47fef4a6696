package codecommit

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
	fake "github.com/stepform/stepform/internal/testkit/codecommittest"
)

var (
	home  = Home{"123456789012", "us-east-1"}
	known = []deployment.Repository{
		{Name: "infra", Provider: deployment.ProviderCodeCommit},
		{Name: "far", Provider: deployment.ProviderCodeCommit, Account: "210987654321", Region: "eu-west-1"},
		{Name: "plain", Provider: deployment.ProviderGit},
	}
)

func take(t *testing.T, message string) (events []forge.Event, logged string, err error) {
	var log bytes.Buffer
	err = Events(t.Context(), home, known, []byte(message), func(_ context.Context, e forge.Event) error {
		events = append(events, e)
		return nil
	}, slog.New(slog.NewTextHandler(&log, nil)))
	return events, log.String(), err
}

func event(at Home, kind, detail string) string {
	return fmt.Sprintf(`{"version":"0","source":"aws.codecommit","detail-type":%q,"account":%q,"region":%q,"time":"2026-02-09T07:15:16Z","detail":%s}`, kind, at.Account, at.Region, detail)
}

func pushTo(at Home, name string) string {
	return event(at, ReferenceChange, `{"event":"referenceUpdated","repositoryName":"`+name+`","referenceFullName":"refs/heads/a/b","commitId":"c1"}`)
}

func TestEverythingThatPeopleDoReachesTheSink(t *testing.T) {
	r := newRig(t)
	var got, names []string
	r.service.SendTo(func(message []byte) {
		events, _, err := take(t, string(message))
		var raw struct {
			Type   string `json:"detail-type"`
			Detail struct{ Event string }
		}
		if err != nil || !IsEvent(message) || json.Unmarshal(message, &raw) != nil {
			t.Fatalf("%s: %v", message, err)
		}
		for _, e := range events {
			got, names = append(got, fmt.Sprint(e.Kind, " ", e.Branch, e.Number)), with(names, raw.Type, raw.Detail.Event)
		}
	})
	p := r.open("alice", "a")
	p.Push("alice", nil)
	pull := ok(r.Pull(t.Context(), p.Number))(t)
	ok(r.Post(t.Context(), pull, ok(r.Post(t.Context(), pull, "", "its own"))(t), "edited"))(t)
	p.Comment("bob", "/stepform plan")
	p.Approve("bob")
	p.Merge("bob", fake.Squash)
	r.open("alice", "b").Close()
	r.service.Withhold(true)
	r.repo.Push("alice", "main", nil)
	equal(t, got, []string{"push change-1", "pull 1", "push change-1", "pull 1", "command 1", "push main", "pull 1", "push change-2", "pull 2", "pull 2"})
	// A rule lets through all of these, and no more.
	equal(t, slices.Sorted(slices.Values(names)), slices.Sorted(slices.Values(append(DetailTypes(), EventNames()...))))
}

func TestEventsAreReadInTheirDocumentedShapes(t *testing.T) {
	for message, want := range map[string]forge.Event{
		pushTo(home, "infra"):                            {Kind: forge.Pushed, Repository: "infra", Branch: "a/b", Head: "c1"},
		pushTo(Home{"210987654321", "eu-west-1"}, "far"): {Kind: forge.Pushed, Repository: "far", Branch: "a/b", Head: "c1"},
		event(home, PullChange, `{"event":"pullRequestCreated","repositoryNames":["infra"],"pullRequestId":"7","isMerged":"False",
			"creationDate":"Tue Feb 9 2026 10:18:42 PDT ","sourceCommit":"c2"}`): {
			Kind: forge.PullChanged, Repository: "infra", Number: "7", Head: "c2", At: time.Date(2026, 2, 9, 7, 15, 16, 0, time.UTC),
		},
		// Its commit is where the comment was left, which may be an old revision.
		event(home, PullComment, `{"event":"commentOnPullRequestCreated","repositoryName":"infra","pullRequestId":"7","afterCommitId":"c0"}`): {
			Kind: forge.Commanded, Repository: "infra", Number: "7",
		},
	} {
		got, _, err := take(t, message)
		equal(t, ok(got, err)(t), []forge.Event{want})
	}
}

func TestOtherEventsAreIgnoredWithALogLine(t *testing.T) {
	for _, message := range []string{
		pushTo(home, "unknown"), pushTo(home, "INFRA"), pushTo(home, "plain"), pushTo(home, "far"),
		pushTo(Home{"210987654321", home.Region}, "infra"), pushTo(Home{home.Account, "eu-west-1"}, "infra"),
		strings.Replace(pushTo(home, "infra"), "refs/heads/", "refs/notes/", 1),
		strings.Replace(pushTo(home, "infra"), "referenceUpdated", "somethingNew", 1),
		event(home, "CodeCommit Approval Rule Template Change", `{"event":"approvalRuleTemplateCreated","repositoryNames":{}}`),
	} {
		if events, logged, err := take(t, message); err != nil || events != nil || !strings.Contains(logged, "ignoring") {
			t.Errorf("%s: %v, %v, logged %q", message, events, err, logged)
		}
	}
}

func TestAMalformedEventSaysWhatIsWrong(t *testing.T) {
	for message, want := range map[string]string{
		`{"source":`:                    "end of JSON",
		`{"source":"aws.s3"}`:           "aws.s3",
		`{"source":"aws.codecommit"}`:   "needs detail-type",
		event(home, PullChange, `null`): "names no event",
		event(home, PullChange, `{"event":"pullRequestCreated","repositoryNames":"infra"}`):                        "repositoryNames",
		event(home, PullChange, `{"event":"pullRequestCreated","pullRequestId":"7"}`):                              "no repository",
		event(home, PullChange, `{"event":"pullRequestCreated","repositoryNames":["infra"],"pullRequestId":"7/"}`): "pullRequestId",
		event(home, ReferenceChange, `{"event":"referenceUpdated","repositoryName":"infra"}`):                      "referenceFullName",
	} {
		if events, _, err := take(t, message); events != nil || !errors.Is(err, ErrMalformed) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", message, err)
		}
	}
	for _, message := range []string{"", "[]", `{"source":"aws.events"}`, `{"Records":[]}`} {
		equal(t, IsEvent([]byte(message)), false)
	}
}

func TestASinkThatFailsFailsTheEvent(t *testing.T) {
	full := errors.New("the store is full")
	err := Events(t.Context(), Home{}, known, []byte(pushTo(home, "infra")), func(context.Context, forge.Event) error { return full }, slog.Default())
	if !errors.Is(err, full) || errors.Is(err, ErrMalformed) {
		t.Error(err)
	}
}
