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
	_, err := e.Status(t.Context(), "ended")
	wantError(t, err, ErrNoExecution)
	if len(history(t, e, "running")) == 0 {
		t.Fatal("the running execution has lost its history")
	}
}
