package steps_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/step"
	"github.com/stepform/stepform/internal/steps"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

// listener notes the tokens that are answered.
type listener struct {
	steps.Machine
	answered []string
}

func (l *listener) Wake(_ context.Context, token string, _ []byte) error {
	l.answered = append(l.answered, token)
	return nil
}

func TestALateSettleWakesTheExecutionThatWasNotSentToItsJob(t *testing.T) {
	rig, machine := pt.New(t, pt.Deployment), &listener{}
	r := run.New(rig.DB.Now(), pt.Ann, run.Request{Kind: run.Preview, Repository: "infra"}, run.Origin{})
	s := run.Stack{Ref: run.Ref{Run: r.ID}, Repository: "infra", Kind: run.Preview, Status: run.Planning, Token: "live", WaitingIn: step.ToTurn}
	s.Jobs = []run.JobRef{{ID: "granted", Kind: job.Preview}}
	err := rig.DB.Transact(t.Context(), func(tx records.Tx) error {
		tx.PutRun(r)
		tx.Put(records.StackKey(s.Ref), s)
		tx.Put(records.JobKey("granted"), s.CurrentJob())
		return nil
	})
	if err == nil {
		late := step.Request{Step: step.Settle, State: step.State{Run: r.ID, Failure: &step.Failure{Error: "States.Timeout"}}}
		_, err = (&steps.Steps{DB: rig.DB, Access: rig.Access, Machine: machine}).Handle(t.Context(), late)
	}
	if err != nil || !slices.Contains(machine.answered, "live") {
		t.Errorf("the tokens %v were answered, with the error %v", machine.answered, err)
	}
}
