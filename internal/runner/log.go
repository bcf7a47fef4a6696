package runner

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/text/mask"
)

// maxBacklog bounds the log that waits for the broker. The engine is never
// made to wait instead, since it may have state to save.
const maxBacklog = 32 << 20

// jobLog queues the job's masked output for the heartbeats.
type jobLog struct {
	secrets *mask.Set
	// written has a value when there is new output.
	written chan struct{}

	mu      sync.Mutex
	backlog []byte
	dropped int
}

func newJobLog(secrets *mask.Set) *jobLog {
	return &jobLog{secrets: secrets, written: make(chan struct{}, 1)}
}

// Write takes whole messages. A stream goes through Stream.
func (l *jobLog) Write(p []byte) (int, error) {
	l.queue([]byte(l.secrets.String(printable(string(p)))))
	return len(p), nil
}

// Say adds a line of the runner's own.
func (l *jobLog) Say(format string, args ...any) {
	fmt.Fprintf(l, "stepform: "+format+"\n", args...)
}

// Stream returns a writer for one of the engine's outputs, which come a line
// at a time, and the function that ends it.
func (l *jobLog) Stream() (io.Writer, func()) { return l.streamTo(l.queue, mask.Long) }

func (l *jobLog) streamTo(out writerFunc, level mask.Level) (io.Writer, func()) {
	masked := l.secrets.Writer(out, level)
	var mu sync.Mutex
	write := func(line []byte) {
		mu.Lock()
		defer mu.Unlock()
		_, _ = io.WriteString(masked, printable(string(line)))
	}
	return writerFunc(write), func() {
		mu.Lock()
		defer mu.Unlock()
		_ = masked.Flush()
	}
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

func (l *jobLog) queue(data []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.backlog = append(l.backlog, data...)
	if len(l.backlog) > maxBacklog {
		// The newest output has the errors.
		cut := text.RuneStart(l.backlog, len(l.backlog)-maxBacklog/2)
		l.backlog, l.dropped = l.backlog[cut:], l.dropped+cut
	}
	select {
	case l.written <- struct{}{}:
	default:
	}
}

// take removes the next chunk, which ends with a line where it can.
func (l *jobLog) take() []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	var chunk []byte
	if l.dropped > 0 {
		chunk, l.dropped = fmt.Appendf(nil, "\n%s\n", cutMark(l.dropped)), 0
	}
	size := len(l.backlog)
	if room := job.MaxChunk - len(chunk); size > room {
		if size = bytes.LastIndexByte(l.backlog[:room], '\n') + 1; size == 0 {
			size = text.RuneStart(l.backlog, room)
		}
	}
	chunk = slices.Concat(chunk, l.backlog[:size])
	l.backlog = l.backlog[size:]
	return chunk
}

// startHeartbeats sends the log and renews the lease, and stops the work when
// the broker says so or stays away. The function that it returns sends the rest
// of the log.
func (r *runner) startHeartbeats(stop context.CancelCauseFunc) (end func()) {
	// On AWS each heartbeat is an invocation and a stored object.
	gap := min(time.Second, r.Heartbeat)
	if r.Shared {
		gap = min(100*time.Millisecond, gap)
	}
	ending, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		beats := heartbeats{claimedJob: r.claimedJob, stop: stop, answered: time.Now()}
		for {
			select {
			case <-r.log.written:
			case <-time.After(r.Heartbeat - gap):
			case <-ending:
				for beats.load() && beats.send(r.broker.Call) {
				}
				return
			}
			beats.load()
			// A backlog does not wait for the gap.
			if large := len(beats.next.Log) > job.MaxChunk/2; beats.send(r.broker.Try) && large {
				r.log.queue(nil)
				continue
			}
			select {
			case <-time.After(gap):
			case <-ending:
			}
		}
	}()
	return func() {
		close(ending)
		<-ended
	}
}

type heartbeats struct {
	*claimedJob
	stop context.CancelCauseFunc
	// next keeps its text until the broker has it, so that a chunk's number never changes meaning.
	next     job.Heartbeat
	answered time.Time
}

// load readies the next chunk, and reports whether it has any text.
func (h *heartbeats) load() bool {
	if len(h.next.Log) == 0 {
		h.next.Log = h.log.take()
	}
	return len(h.next.Log) > 0
}

// send sends one heartbeat, and reports whether it was answered.
func (h *heartbeats) send(call func(context.Context, string, any, any) error) bool {
	var pulse job.Pulse
	if err := call(h.lasting, job.RouteHeartbeat, h.next, &pulse); err != nil {
		if refused, ok := errors.AsType[*job.Refused](err); ok && refused.ByBroker {
			h.stop(&ending{job.Interrupted, "the broker no longer accepts the job: " + refused.Reason})
		} else if h.Kind == job.Apply && errors.Is(err, errNoRoom) {
			// Stopping an apply would free little, and it has yet to save its state.
			h.answered = time.Now()
		} else if time.Since(h.answered) >= h.lease/2 {
			h.stop(&ending{job.Interrupted, fmt.Sprintf("the broker could not be reached for %s: %v", h.lease/2, err)})
		}
		return false
	}
	h.answered = time.Now()
	if pulse.Cancel {
		h.stop(errCanceled)
	}
	if len(h.next.Log) > 0 {
		h.next = job.Heartbeat{Chunk: h.next.Chunk + 1}
	}
	return true
}

// longestLine keeps one huge line from crowding the rest out of an error.
const longestLine = 1 << 10

var escapeSequence = regexp.MustCompile(`\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))`)

// printable drops what a terminal would obey, and repairs invalid UTF-8. It
// comes before masking, so that a colour cannot split a secret.
func printable(text string) string {
	if strings.Contains(text, "\x1b") {
		text = escapeSequence.ReplaceAllString(text, "")
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, text)
}

// clip fits an error within job.MaxError, and shows where it was cut.
func clip(text string) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	for i, line := range lines {
		lines[i] = cutMiddle(line, longestLine)
	}
	return cutMiddle(strings.Join(lines, "\n"), job.MaxError)
}

func cutMiddle(message string, limit int) string {
	if len(message) <= limit {
		return message
	}
	room := limit - len(cutMark(len(message))) - 4
	head, tail := text.RuneStart(message, room*2/3), text.RuneStart(message, len(message)-room/3)
	return message[:head] + cutMark(tail-head) + message[tail:]
}

func cutMark(size int) string { return fmt.Sprintf("[... %d bytes cut ...]", size) }
