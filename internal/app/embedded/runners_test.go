package embedded

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/job"
)

// TestMain lets the test binary stand in for a runner's process.
func TestMain(m *testing.M) {
	if os.Getenv(job.EnvID) != "" {
		os.Exit(RunJob(os.Args[1:]))
	}
	os.Exit(m.Run())
}

func TestAnAcceptedWebhookStartsARunnerThatTakesAHandoff(t *testing.T) {
	t.Parallel()
	h := openHost(t, t.TempDir())
	deliver := func(status int) {
		hook := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
		h.expectingJobs(hook).ServeHTTP(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/webhooks/github", nil))
	}
	var p *process
	for limit := time.Now().Add(time.Minute); p == nil; p = h.driver.runners.take() {
		if deliver(http.StatusAccepted); time.Now().After(limit) {
			t.Fatal("no process was started")
		}
		time.Sleep(10 * time.Millisecond)
	}
	lock, err := os.Create(filepath.Join(t.TempDir(), "lock"))
	must(t, err)
	defer lock.Close()
	if !(handoff{"unknown", lock}).send(p.lifeline) {
		t.Fatalf("the process took no handoff: %v", p.end())
	}
	if answered(p.lifeline) || p.end() == nil {
		t.Error("it said that it had done a job that does not exist")
	}
}
