package forge

import (
	"context"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/text"
)

// Kind says what an event is about.
type Kind string

// The kinds of event.
const (
	// Pushed is for a branch that was created or moved.
	Pushed Kind = "push"
	// Tagged is for a tag that was created or moved.
	Tagged Kind = "tag"
	// PullChanged is for a pull request that was opened, pushed to, retargeted,
	// closed, merged, reopened, or made a draft or ready.
	PullChanged Kind = "pull"
	// Commanded is for a new comment for which IsCommand is true.
	Commanded Kind = "command"
	// GroupQueued and GroupDropped are for a merge queue's commit.
	GroupQueued  Kind = "group"
	GroupDropped Kind = "group-dropped"
)

// TagPrefix begins the ref of a tag.
const TagPrefix = "refs/tags/"

// Event is a hint that something has changed. Its handler reads the forge
// again, so events may be repeated, reordered or lost.
type Event struct {
	Kind Kind `json:"kind"`
	// Repository is matched with the names in deployment.yaml, in any case.
	Repository string `json:"repository"`
	// Branch is for Pushed.
	Branch string `json:"branch,omitempty"`
	// Number is the pull request, for PullChanged and Commanded.
	Number string `json:"number,omitempty"`
	// Head is the commit of the branch or pull request. At is a time, by the
	// forge's clock, when a pull request had that head. Both may be left out.
	Head string    `json:"head,omitempty"`
	At   time.Time `json:"at,omitzero"`
	// Comment is for Commanded. Without it the pull request's comments are read.
	Comment *Comment `json:"comment,omitempty"`
	// Group is for GroupQueued and GroupDropped.
	Group *Group `json:"group,omitempty"`
}

// Sink takes an event that is known to come from the forge, and returns once
// it is stored. It ignores an unknown repository with a log line. After an
// error the sender should answer with a 5xx, or fail so as to be called again.
type Sink func(context.Context, Event) error

// Prefix is the first word of a command.
const Prefix = "/stepform"

// IsCommand reports whether a comment is addressed to Stepform.
func IsCommand(body string) bool {
	for word := range strings.FieldsSeq(text.Decode(body)) {
		return strings.EqualFold(word, Prefix)
	}
	return false
}
