package follow

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/outbox"
)

// writeLimit is as long as GitHub waits for an answer.
const writeLimit = 10 * time.Second

// Take is a forge.Sink. It stores the event, and leaves the rest to its task.
func (f *Follower) Take(ctx context.Context, event forge.Event) error {
	repositories := f.Access.Config.Repositories
	i := slices.IndexFunc(repositories, func(r deployment.Repository) bool { return strings.EqualFold(r.Name, event.Repository) })
	if i < 0 {
		f.DB.Logger().Info("ignoring an event of an unknown repository", "repository", event.Repository, "kind", event.Kind)
		return nil
	}
	event.Repository = repositories[i].Name
	if tagged := event.Kind == forge.Tagged; tagged && !f.Access.Config.HasModules(event.Repository) || !tagged && repositories[i].RegistryOnly {
		return nil
	}
	if event.Comment != nil {
		comment := *event.Comment
		comment.Body, event.Comment = commandLine(comment.Body), &comment
	}
	raw, err := json.Marshal([]forge.Event{event})
	if err != nil {
		return fmt.Errorf("encoding an event: %w", err)
	}
	// The event counts even if its sender hangs up.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), writeLimit)
	defer cancel()
	return f.DB.Outbox.Add(ctx, outbox.Events, "all", raw)
}

// route hands events to the tasks of what they are about. It calls no forge,
// so one repository's outage holds up no other.
func (f *Follower) route(ctx context.Context, _ string, payloads []json.RawMessage) error {
	lists, err := outbox.Decode[[]forge.Event](payloads)
	if err != nil {
		return err
	}
	pushed, events := map[string][]string{}, map[Subject][]forge.Event{}
	tagged := map[string]bool{}
	for _, e := range slices.Concat(lists...) {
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
	for _, name := range slices.Sorted(maps.Keys(tagged)) {
		if err := f.add(ctx, outbox.Tags, name); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(pushed)) {
		repository, _ := f.Access.Config.Repository(name)
		branch, err := f.knownBranch(ctx, repository)
		if err == nil && (branch == "" || slices.Contains(pushed[name], branch)) {
			err = f.add(ctx, outbox.Branch, name)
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
