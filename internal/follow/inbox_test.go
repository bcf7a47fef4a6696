package follow_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/run"
	. "github.com/stepform/stepform/internal/testkit/followtest"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestASenderLearnsWhetherItsEventWasStored(t *testing.T) {
	r := New(t)
	// As JSON the whole comment would be too large for a record.
	comment := &forge.Comment{Body: "/stepform " + strings.Repeat("<", 70000)}
	event := forge.Event{Kind: forge.Commanded, Repository: "ACME/Infra", Number: "1", Comment: comment}
	full := errors.New("the disk is full")
	r.Intercept(func(pipelinetest.Op, func() error) error { return full })
	equal(t, "the failure is passed on", errors.Is(r.Follower.Take(t.Context(), event), full), true)

	stored := false
	r.Intercept(func(op pipelinetest.Op, do func() error) error {
		stored = stored || op.Changes("chores/forge-events ")
		return do()
	})
	equal(t, "error", r.Follower.Take(t.Context(), event), nil)
	equal(t, "stored", stored, true)
}

// A failed write of the first look must not count as that look, or the first push would become the baseline.
func TestTheFirstLookOutlastsAFailedWrite(t *testing.T) {
	r := New(t, "poll: 0s")
	r.Lose = true
	r.Push(Tree{"b": "v2"})
	r.Intercept(func(op pipelinetest.Op, do func() error) error {
		if op.Changes("chores/branch ") {
			return errors.New("the disk is full")
		}
		return do()
	})
	equal(t, "the tick fails", r.Follower.Tick(t.Context()) != nil, true)
	r.Intercept(nil)
	r.After(time.Second)
	r.Last(run.Deploy, 2)
}
