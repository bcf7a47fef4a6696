package follow

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/pipeline"
	"github.com/stepform/stepform/internal/store"
)

const (
	maxBatch = store.MaxRecord / 2
	// writeLimit is as long as GitHub waits for an answer.
	writeLimit = 10 * time.Second
	// After more events than burst, routing waits for burstPause.
	burst      = 8
	burstPause = 100 * time.Millisecond
)

// Inbox stores events. Those that arrive during one write share the next, so
// a burst waits for the disk twice, and not once for each.
type Inbox struct {
	Pipeline *pipeline.Pipeline

	mu      sync.Mutex
	waiting []*batch
	writing bool
}

type batch struct {
	// list is a JSON array that lacks its closing bracket.
	list   []byte
	stored chan struct{}
	err    error
}

// Take is a forge.Sink.
func (in *Inbox) Take(ctx context.Context, event forge.Event) error {
	repositories := in.Pipeline.Config.Repositories
	i := slices.IndexFunc(repositories, func(r deployment.Repository) bool { return strings.EqualFold(r.Name, event.Repository) })
	if i < 0 {
		in.Pipeline.Logger().Info("ignoring an event of an unknown repository", "repository", event.Repository, "kind", event.Kind)
		return nil
	}
	event.Repository = repositories[i].Name
	if tagged := event.Kind == forge.Tagged; tagged && !in.Pipeline.Config.HasModules(event.Repository) || !tagged && repositories[i].RegistryOnly {
		return nil
	}
	if event.Comment != nil {
		comment := *event.Comment
		comment.Body, event.Comment = commandLine(comment.Body), &comment
	}
	raw, err := json.Marshal(event)
	if err != nil {
		return fmt.Errorf("encoding an event: %w", err)
	}
	b := in.join(ctx, raw)
	select {
	case <-b.stored:
		return b.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (in *Inbox) join(ctx context.Context, raw []byte) *batch {
	in.mu.Lock()
	defer in.mu.Unlock()
	separator := byte(',')
	if n := len(in.waiting); n == 0 || len(in.waiting[n-1].list)+len(raw) > maxBatch {
		in.waiting, separator = append(in.waiting, &batch{stored: make(chan struct{})}), '['
	}
	b := in.waiting[len(in.waiting)-1]
	b.list = append(append(b.list, separator), raw...)
	if !in.writing {
		in.writing = true
		// One sender's hanging up must not fail the others.
		go in.write(context.WithoutCancel(ctx))
	}
	return b
}

func (in *Inbox) write(ctx context.Context) {
	for b := in.next(); b != nil; b = in.next() {
		limited, cancel := context.WithTimeout(ctx, writeLimit)
		b.err = in.Pipeline.Chores.Add(limited, choreEvents, "all", append(b.list, ']'))
		cancel()
		close(b.stored)
	}
}

func (in *Inbox) next() (b *batch) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.writing = len(in.waiting) > 0; in.writing {
		b, in.waiting = in.waiting[0], in.waiting[1:]
	}
	return b
}

// route hands events to the chores of what they are about. It calls no forge,
// so one repository's outage holds up no other.
func (f *Follower) route(ctx context.Context, _ string, payloads []json.RawMessage) error {
	lists, err := decode[[]forge.Event](payloads)
	if err != nil {
		return err
	}
	arrived := slices.Concat(lists...)
	if len(arrived) > burst {
		// Those who are still waiting for an answer need the disk more than these writes do.
		time.Sleep(burstPause)
	}
	pushed, events := map[string][]string{}, map[Subject][]forge.Event{}
	tagged := map[string]bool{}
	for _, e := range arrived {
		switch subject := (Subject{e.Repository, e.Number}); {
		case e.Kind == forge.Pushed:
			pushed[e.Repository] = append(pushed[e.Repository], e.Branch)
		case e.Kind == forge.Tagged:
			tagged[e.Repository] = true
		case e.Group != nil:
			subject = groupSubject(e.Repository, e.Group.Head)
			fallthrough
		case e.Number != "":
			events[subject] = append(events[subject], e)
		}
	}
	for name := range tagged {
		if err := f.add(ctx, choreTags, name); err != nil {
			return err
		}
	}
	for name, branches := range pushed {
		repository, _ := f.Pipeline.Config.Repository(name)
		branch, err := f.knownBranch(ctx, repository)
		if err == nil && (branch == "" || slices.Contains(branches, branch)) {
			err = f.add(ctx, choreBranch, name)
		}
		if err != nil {
			return err
		}
	}
	byName := func(a, b Subject) int { return strings.Compare(a.String(), b.String()) }
	for _, subject := range slices.SortedFunc(maps.Keys(events), byName) {
		for some := range slices.Chunk(events[subject], 20) {
			if err := f.hint(ctx, subject, hint{Events: some}); err != nil {
				return err
			}
		}
	}
	return nil
}
