package cli

import (
	"cmp"
	"context"
	"io"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
)

type logsDocument struct {
	Logs []logDocument `json:"logs"`
}

// logDocument has an empty path for the checkout.
type logDocument struct {
	Path string `json:"path"`
	Text string `json:"text"`
}

func logsCommand(a *app) *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use:   "logs RUN [STACK]",
		Short: "Print what a run's jobs wrote",
		Long:  "Print the logs of a run's checkout and of all its stacks, or of one stack.\n\n" + aboutRunArgument,
		Args:  takes(1, "RUN"),
		RunE: a.onRun(func(ctx context.Context, s *session, r api.Run, stacks []api.Stack) error {
			reader := logReader{session: s, only: paths(stacks), tails: map[string]*tail{}}
			if !s.json {
				reader.to = s.out
			}
			if err := reader.read(ctx, r, follow); err != nil {
				return err
			}
			logs := lo.Map(reader.order, func(t *tail, _ int) logDocument { return logDocument{t.path, t.text.String()} })
			s.document = logsDocument{logs}
			if !s.json && reader.last == nil {
				s.errs.Linef("No job has written anything.")
			}
			return nil
		}),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on printing until the run ends or waits for approval")
	return cmd
}

// logReader prints several logs as they grow, each under a heading.
type logReader struct {
	*session
	// to is nil when the logs are only collected.
	to    *screen
	only  []string
	order []*tail
	tails map[string]*tail
	last  *tail
}

type tail struct {
	path, cursor string
	// text is the whole log under --json, and otherwise its unfinished line.
	text strings.Builder
	done bool
}

func (l *logReader) read(ctx context.Context, r api.Run, follow bool) (err error) {
	for {
		final := !follow || r.Status != run.Running
		wanted := lo.CoalesceSliceOrEmpty(l.only, append([]string{""}, paths(r.Stacks)...))
		idle := map[string]bool{}
		for _, s := range having(r, run.Queued) {
			idle[s.Path] = !final && !s.Planned
		}
		open := len(l.only) == 0
		for _, path := range wanted {
			t := l.tail(path)
			if !idle[path] {
				if err := l.catchUp(ctx, r.ID, t, final); err != nil {
					return err
				}
			}
			open = open || !t.done
		}
		if final || !open {
			return nil
		}
		time.Sleep(l.pause())
		if r, err = l.poll(ctx, r.ID); err != nil {
			return err
		}
	}
}

func (l *logReader) pause() time.Duration { return lo.Ternary(l.host != nil, firstPoll, time.Second) }

func (l *logReader) tail(path string) *tail {
	if l.tails[path] == nil {
		l.tails[path] = &tail{path: path}
		l.order = append(l.order, l.tails[path])
	}
	return l.tails[path]
}

func (l *logReader) catchUp(ctx context.Context, id string, t *tail, final bool) error {
	for more := !t.done; more; {
		page, err := patiently(ctx, l.session, func() (api.Log, error) { return l.client.Log(ctx, id, t.path, t.cursor) })
		if err != nil {
			return err
		}
		t.text.WriteString(page.Text)
		t.cursor, t.done, more = page.Cursor, page.Done && !page.More, page.More
		if l.to == nil {
			continue
		}
		if err := l.print(t, !more && (final || t.done)); err != nil {
			return err
		}
	}
	return nil
}

// print holds an unfinished line back, so that two logs never share one.
func (l *logReader) print(t *tail, all bool) error {
	message := t.text.String()
	if all && message != "" && !strings.HasSuffix(message, "\n") {
		message += "\n"
	}
	end := strings.LastIndexByte(message, '\n') + 1
	if end == 0 {
		return nil
	}
	t.text.Reset()
	t.text.WriteString(message[end:])
	if l.last != t && len(l.only) != 1 {
		if l.last != nil {
			l.to.Linef("")
		}
		l.to.Linef("%s", l.to.Paint(toneStrong, "── "+cmp.Or(safe(t.path), "checkout")))
	}
	l.last = t
	_, err := io.WriteString(l.to, text.SafeLines(message[:end]))
	return err
}
