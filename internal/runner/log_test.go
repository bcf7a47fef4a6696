package runner

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/text/mask"
)

func TestOutputDoesNotWaitForTheNextHeartbeat(t *testing.T) {
	r := oneEngine(t)
	r.provision("echo li''ve; while [ ! -e $SCRATCH/go ]; do sleep 0.1; done")
	r.opts.Heartbeat = time.Hour
	j := r.addApply(r.plan())
	wait := r.start(r.Context(), j)
	j.AwaitLog("(local-exec): live")
	r.must(os.WriteFile(filepath.Join(r.scratch, "go"), nil, 0o600))
	r.must(wait())
	r.ended(j, job.Succeeded)
}

func TestABacklogIsCutVisiblyAndKeepsItsEnd(t *testing.T) {
	log := newJobLog(new(mask.Set))
	for range maxBacklog>>20 + 1 {
		log.queue([]byte(strings.Repeat("€", 1<<20/3)))
	}
	log.Say("the end")
	var chunks []string
	for chunk := log.take(); len(chunk) > 0; chunk = log.take() {
		if len(chunk) > job.MaxChunk || !utf8.Valid(chunk) {
			t.Fatalf("chunk %d has %d bytes, or splits a character", len(chunks), len(chunk))
		}
		chunks = append(chunks, string(chunk))
	}
	if !strings.Contains(chunks[0], "bytes cut") || !strings.HasSuffix(chunks[len(chunks)-1], "the end\n") {
		t.Errorf("the log starts %.40q", chunks[0])
	}
}

func TestClipKeepsBothEndsWithinTheLimit(t *testing.T) {
	for _, middle := range []string{strings.Repeat("€", 50000), strings.Repeat("é€\n", 50000)} {
		got := clip(fmt.Sprintf("first %s last", middle))
		if len(got) > job.MaxError || !utf8.ValidString(got) || !strings.HasPrefix(got, "first") || !strings.HasSuffix(got, "last") || !strings.Contains(got, "bytes cut") {
			t.Errorf("%d bytes: %.80q", len(got), got)
		}
	}
}
