package asl

import "testing"

func TestOnlyAnEndedExecutionIsForgotten(t *testing.T) {
	t.Parallel()
	e := serve(t, t.TempDir(), integrations{})
	start(t, e, "ended", machine(`"A": {"Type": "Pass", "End": true}`), "1")
	start(t, e, "running", machine(`"A": {"Type": "Wait", "Seconds": 1000, "End": true}`), "1")
	succeeds(t, e, "ended", "1")
	for _, name := range []string{"ended", "running", "unknown"} {
		must(t, e.Forget(t.Context(), name))
	}
	_, err := e.History(t.Context(), "ended")
	wantError(t, err, ErrNoExecution)
	if events, err := e.History(t.Context(), "running"); err != nil || len(events) == 0 {
		t.Fatalf("the running execution has %v, %v", events, err)
	}
}
