package codecommit

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
)

// Source is the source of CodeCommit's events on EventBridge.
const Source = "aws.codecommit"

// The detail types that Events acts on.
const (
	ReferenceChange = "CodeCommit Repository State Change"
	PullChange      = "CodeCommit Pull Request State Change"
	PullComment     = "CodeCommit Comment on Pull Request"
)

// ErrMalformed is wrapped for an event that sending again will not cure.
var ErrMalformed = errors.New("malformed CodeCommit event")

// Home is the deployment's own account and region, which stand in for those
// that a repository leaves out. One that is empty here too matches any.
type Home struct{ Account, Region string }

// IsEvent reports whether a message is an EventBridge event from CodeCommit.
func IsEvent(message []byte) bool {
	var e struct {
		Source string `json:"source"`
	}
	return json.Unmarshal(message, &e) == nil && e.Source == Source
}

type envelope struct {
	Source  string          `json:"source"`
	Type    string          `json:"detail-type"`
	Account string          `json:"account"`
	Region  string          `json:"region"`
	Time    time.Time       `json:"time"`
	Detail  json.RawMessage `json:"detail"`
}

// detail leaves out the dates, which come in several forms, and isMerged, which
// is a string: an event only says where to look.
type detail struct {
	Event        string   `json:"event"`
	Repository   string   `json:"repositoryName"`
	Repositories []string `json:"repositoryNames"`
	Reference    string   `json:"referenceFullName"`
	Commit       string   `json:"commitId"`
	Number       string   `json:"pullRequestId"`
	SourceCommit string   `json:"sourceCommit"`
	Caller       string   `json:"callerUserArn"`
}

// Events hands an EventBridge event to the sink. It logs and ignores one that
// is for an unknown repository, or that calls for nothing.
func Events(ctx context.Context, home Home, repositories []deployment.Repository, message []byte, sink forge.Sink, log *slog.Logger) error {
	e, d, err := decode(message)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrMalformed, err)
	}
	hint, err := hintOf(e, d)
	if err != nil {
		return fmt.Errorf("%w: %.60q has %w", ErrMalformed, d.Event, err)
	}
	if hint.Kind == "" {
		log.InfoContext(ctx, "ignoring a CodeCommit event", "type", e.Type, "event", d.Event)
		return nil
	}
	names := with(nil, append(d.Repositories, d.Repository)...)
	if len(names) == 0 {
		return fmt.Errorf("%w: %s names no repository", ErrMalformed, d.Event)
	}
	for _, name := range names {
		if !slices.ContainsFunc(repositories, func(r deployment.Repository) bool {
			return r.Provider == deployment.ProviderCodeCommit && r.Name == name &&
				cmp.Or(r.Account, home.Account, e.Account) == e.Account && cmp.Or(r.Region, home.Region, e.Region) == e.Region
		}) {
			log.InfoContext(ctx, "ignoring a CodeCommit event for an unknown repository", "repository", name, "account", e.Account, "region", e.Region)
			continue
		}
		hint.Repository = name
		if err := sink(ctx, hint); err != nil {
			return fmt.Errorf("storing %s for %s: %w", d.Event, name, err)
		}
	}
	return nil
}

func decode(message []byte) (e envelope, d detail, err error) {
	switch err = json.Unmarshal(message, &e); {
	case err != nil:
		return e, d, err
	case e.Source != Source:
		return e, d, fmt.Errorf("its source is %.60q, not %s", e.Source, Source)
	case e.Type == "" || e.Account == "" || e.Region == "" || e.Detail == nil:
		return e, d, errors.New("it needs detail-type, account, region and detail")
	case e.Type != ReferenceChange && e.Type != PullChange && e.Type != PullComment:
		// The detail of another type can have any shape.
		return e, d, nil
	}
	if err = json.Unmarshal(e.Detail, &d); err == nil && d.Event == "" {
		err = errors.New("its detail names no event")
	}
	return e, d, err
}

// hintOf leaves Kind empty for an event that calls for nothing.
func hintOf(e envelope, d detail) (hint forge.Event, err error) {
	switch d.Event {
	case "referenceCreated", "referenceUpdated":
		if d.Reference == "" {
			return hint, errors.New("no referenceFullName")
		}
		if branch, ok := strings.CutPrefix(d.Reference, forge.BranchPrefix); ok {
			hint = forge.Event{Kind: forge.Pushed, Branch: branch, Head: d.Commit}
		} else if strings.HasPrefix(d.Reference, forge.TagPrefix) {
			hint = forge.Event{Kind: forge.Tagged}
		}
		return hint, nil
	case "pullRequestCreated", "pullRequestSourceBranchUpdated", "pullRequestStatusChanged", "pullRequestMergeStatusUpdated":
		hint = forge.Event{Kind: forge.PullChanged, Number: d.Number, Head: d.SourceCommit, At: e.Time}
	case "commentOnPullRequestCreated":
		// The event lacks the comment's text, so any but Stepform's own may be a command.
		if _, name := splitSession(d.Caller); name == SessionName {
			return hint, nil
		}
		hint = forge.Event{Kind: forge.Commanded, Number: d.Number}
	default:
		return hint, nil
	}
	if ok, _ := regexp.MatchString(`^[0-9]{1,18}$`, d.Number); !ok {
		return hint, fmt.Errorf("the pullRequestId %.40q, which is no number", d.Number)
	}
	return hint, nil
}

// Actions lists what the role needs on a repository. A module needs only the first.
func Actions() []string {
	return []string{
		"codecommit:GitPull",
		"codecommit:GetRepository",
		"codecommit:GetBranch",
		"codecommit:GetCommit",
		"codecommit:ListPullRequests",
		"codecommit:GetPullRequest",
		"codecommit:DescribePullRequestEvents",
		"codecommit:GetPullRequestApprovalStates",
		"codecommit:GetCommentsForPullRequest",
		"codecommit:PostCommentForPullRequest",
		"codecommit:UpdateComment",
		"codecommit:UpdatePullRequestApprovalState",
	}
}

// DetailTypes lists the values of detail-type that a rule must match.
func DetailTypes() []string { return []string{ReferenceChange, PullChange, PullComment} }

// EventNames lists the values of detail.event that a rule must match.
func EventNames() []string {
	return []string{
		"referenceCreated", "referenceUpdated",
		"pullRequestCreated", "pullRequestSourceBranchUpdated", "pullRequestStatusChanged", "pullRequestMergeStatusUpdated",
		"commentOnPullRequestCreated",
	}
}
