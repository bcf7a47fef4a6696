package scale

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
)

func TestMain(m *testing.M) { h.Main(m) }

const deployment = `version: 1
max_jobs: 4
repositories:
  - {name: infra, provider: git, url: "$REPO", branch: main, poll: 0s}
people: [{email: ana@example.com}]
rules: [{match: "**"}]
`

// BenchmarkWaiting plans 100 and then 1,000 stacks under stepform serve, and
// watches the server while they all wait for approval.
func BenchmarkWaiting(b *testing.B) {
	for b.Loop() {
		few, many := wait(b, 100), wait(b, 1000)
		b.ReportMetric(many.Seconds()/few.Seconds()/10, "time-per-stack-1000/100")
	}
}

func wait(b *testing.B, n int) time.Duration {
	site, files := h.New(b, h.Terraform), h.Files{}
	for i := range n {
		files[fmt.Sprintf("stacks/s%04d/main.tf", i)] = `resource "terraform_data" "this" {}` + "\n"
	}
	site.Commit(files)
	server := site.Serve(b, deployment)
	defer server.Stop(b)
	client, began := server.Client(b, "ana@example.com"), time.Now()
	r, err := client.Start(b.Context(), api.RunRequest{})
	for err == nil && r.Status == run.Running {
		time.Sleep(time.Duration(n) * 5 * time.Millisecond)
		r, err = client.Run(b.Context(), r.ID)
	}
	took := time.Since(began)
	if err != nil || r.Status != run.Waiting || len(r.Stacks) != n {
		b.Fatalf("the run is %s with %d stacks: %v", r.Status, len(r.Stacks), err)
	}

	const quiet = 10 * time.Second
	time.Sleep(time.Second)
	proc := fmt.Sprintf("/proc/%d/", server.PID())
	before := ticks(b, proc)
	time.Sleep(quiet)
	idle, children := ticks(b, proc)-before, 0
	lists, _ := filepath.Glob(proc + "task/*/children")
	for _, list := range lists {
		children += len(strings.Fields(read(b, list)))
	}
	_, status, _ := strings.Cut(read(b, proc+"status"), "VmHWM:")
	peak, _ := strconv.ParseFloat(strings.Fields(status)[0], 64)
	if _, err := client.Cancel(b.Context(), r.ID, api.Cancel{}); err != nil {
		b.Fatal(err)
	}
	if children > 0 || peak > 300<<10 {
		b.Errorf("%d waiting stacks hold %d processes, and the server has used %.0f MB", n, children, peak/1024)
	}
	b.ReportMetric(took.Seconds(), fmt.Sprint("s/", n))
	b.ReportMetric(float64(site.StoredBytes(b))/1024, fmt.Sprint("stored-KB/", n))
	b.ReportMetric(peak/1024, fmt.Sprint("peak-MB/", n))
	b.ReportMetric(float64(children), fmt.Sprint("processes/", n))
	// A tick is a hundredth of a second.
	b.ReportMetric(idle/quiet.Seconds(), fmt.Sprint("idle-CPU-%/", n))
	return took
}

func read(b *testing.B, path string) string {
	text, err := os.ReadFile(path)
	if err != nil {
		b.Fatal(err)
	}
	return string(text)
}

// ticks is the processor time that a process has used.
func ticks(b *testing.B, proc string) float64 {
	_, rest, _ := strings.Cut(read(b, proc+"stat"), ") ")
	fields := strings.Fields(rest)
	user, _ := strconv.ParseFloat(fields[11], 64)
	system, _ := strconv.ParseFloat(fields[12], 64)
	return user + system
}
