// Package brief describes some stacks of a run for a person in a hurry. A brief
// holds addresses, actions, attribute names and counts, and never a value, so
// it may go to email and chat. Each text in it is one bounded, printable line.
package brief

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/stepform/stepform/internal/pipeline"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// How much a brief names before it only counts.
const (
	mostChanges    = 8
	mostAttributes = 5
	mostNotes      = 5
	mostLine       = 300
)

// Brief is a run, as far as it concerns some of its stacks.
type Brief struct {
	Repository, Run string
	// URL is the run's page in the console.
	URL             string
	Commit, Subject string
	// Authors wrote the changes, and Starter is the person who asked for the run. Either may be unknown.
	Authors []string
	Starter string
	// Committer is the commit's own word for its author, where no forge names one.
	Committer string
	// Pulls has the latest of the pull requests behind the stacks.
	Pulls  []Pull
	Counts plan.Counts
	// Stacks has those that destroy most first.
	Stacks []Stack
	// Error is why the run itself failed.
	Error string
}

// Pull is a merged pull request.
type Pull struct{ Number, Title, URL string }

// Stack is one stack of a brief.
type Stack struct {
	Index  int
	Name   string
	Status run.StackStatus
	// Problem is why it failed, expired or is blocked.
	Problem string
	// URL is its plan in the console, and is empty when it has none.
	URL     string
	Counts  plan.Counts
	Expires time.Time
	// Needs says whose approval its gate takes.
	Needs string
	// Waiver is true when a policy's denial must be waived before anyone can approve.
	Waiver   bool
	Cautions []string
	Findings []Finding
	// Notes are what the flow's scripts have said.
	Notes []string
	// Changes has the first of them, with destroys first, and More counts the rest.
	// Both are filled in only for a detailed stack.
	Changes []Change
	More    string
}

// Change is what happens to one address.
type Change struct {
	Verb, Address string
	// Attributes names what an update changes, or what forces a replacement.
	Attributes string
	Destroys   bool
}

// Read describes the stacks, and reads the plans of the first few, which are detailed.
func Read(ctx context.Context, p *pipeline.Pipeline, base string, r run.Run, stacks []run.Stack, detailed int) (Brief, error) {
	b := Brief{
		Repository: r.Request.Repository, Run: r.ID, URL: base + "/runs/" + r.ID,
		Commit: r.Commit[:min(len(r.Commit), 8)], Subject: Line(r.Subject), Error: firstLine(r.Error),
	}
	if person, ok := p.Config.Person(r.Actor); ok {
		b.Starter = person.Email
	}
	stacks = slices.Clone(stacks)
	slices.SortStableFunc(stacks, ByDestroys)
	b.Stacks = make([]Stack, len(stacks))
	var readers errgroup.Group
	readers.SetLimit(4)
	for i, s := range stacks {
		b.Stacks[i] = describe(b.URL, s)
		b.Counts = b.Counts.Plus(b.Stacks[i].Counts)
		b.credit(s.AuthorNames(p.Config), s.Changes)
		if i >= detailed || s.Plan == nil {
			continue
		}
		readers.Go(func() error {
			summary, err := p.Summary(ctx, s)
			if err != nil && !errors.Is(err, store.ErrNotFound) {
				return fmt.Errorf("reading the plan of %s: %w", s.Name(), err)
			}
			b.Stacks[i].detail(summary)
			return nil
		})
	}
	if len(b.Authors) == 0 && len(r.Askers()) == 0 {
		b.Committer = Line(r.Committer)
	}
	b.Pulls = b.Pulls[max(0, len(b.Pulls)-mostNotes):]
	return b, readers.Wait()
}

// ByDestroys orders stacks as a brief does.
func ByDestroys(a, b run.Stack) int { return counts(b).Destroy - counts(a).Destroy }

func counts(s run.Stack) plan.Counts {
	if s.Plan == nil {
		return plan.Counts{}
	}
	return s.Plan.Facts.Counts
}

func (b *Brief) credit(authors []string, changes []run.Change) {
	for _, author := range authors {
		if author = Line(strings.TrimPrefix(author, "github:")); !slices.Contains(b.Authors, author) {
			b.Authors = append(b.Authors, author)
		}
	}
	for _, change := range changes {
		pull := Pull{Number: Line(change.Number), Title: Line(change.Title)}
		if u, err := url.Parse(change.URL); err == nil && (u.Scheme == "https" || u.Scheme == "http") {
			pull.URL = u.String()
		}
		if pull.Number != "" && !slices.Contains(b.Pulls, pull) {
			b.Pulls = append(b.Pulls, pull)
		}
	}
}

func describe(runURL string, s run.Stack) Stack {
	d := Stack{Index: s.Index, Name: Line(s.Name()), Status: s.Status, Counts: counts(s)}
	if Troubled(s) {
		d.Problem = firstLine(s.Detail)
	}
	if s.Plan != nil {
		d.URL = runURL + "/plan?stack=" + url.QueryEscape(s.Name())
	}
	if d.remark(s); s.Gate == nil {
		return d
	}
	d.Expires, d.Needs, d.Waiver = s.Gate.Expires, needs(*s.Gate), s.AwaitsWaiver()
	notes := slices.Clone(s.Gate.Cautions)
	for _, difference := range s.Gate.Unreviewed {
		notes = append(notes, "not as reviewed: "+difference)
	}
	for _, note := range notes[:min(len(notes), mostNotes)] {
		d.Cautions = append(d.Cautions, Line(note))
	}
	if extra := len(notes) - mostNotes; extra > 0 {
		d.Cautions = append(d.Cautions, fmt.Sprintf("and %d more", extra))
	}
	return d
}

// Troubled reports whether a deploy's stack ended in a way that someone must look into.
func Troubled(s run.Stack) bool {
	return s.Status == run.Failed || s.Status == run.Expired || s.Status == run.Blocked
}

func needs(gate run.Gate) string {
	if gate.Waiver {
		return Line("a waiver from " + strings.Join(gate.Teams, " or ") + ", and then its approval")
	}
	text := text.Plural(gate.Needed, "approval")
	if len(gate.Teams) > 0 {
		text += " from " + strings.Join(gate.Teams, " or ")
	}
	if gates := gate.Passed + 1 + len(gate.Later); gates > 1 {
		text += fmt.Sprintf(", at gate %d of %d", gate.Passed+1, gates)
	}
	if gate.Name != "" {
		text += " (" + gate.Name + ")"
	}
	return Line(text)
}

func (s *Stack) detail(summary plan.Summary) {
	more, destroyed := 0, 0
	for _, r := range summary.Resources {
		destroys := r.Action == "delete" || r.Action == "replace"
		if len(s.Changes) >= mostChanges {
			if more++; destroys {
				destroyed++
			}
			continue
		}
		change := Change{Verb: Line(r.Action), Address: Line(r.Address), Destroys: destroys}
		var names []string
		for _, a := range r.Attributes {
			if (r.Action == "update" || a.ForcesReplace) && !slices.Contains(names, a.Name()) {
				names = append(names, a.Name())
			}
		}
		if change.Attributes = Line(text.List(names, mostAttributes)); r.Action == "delete" {
			change.Verb = "destroy"
		} else if r.Action == plan.ActionRecord {
			change.Attributes = Line("only in the state: " + r.Reason)
		}
		s.Changes = append(s.Changes, change)
	}
	if more > 0 {
		s.More = fmt.Sprintf("and %d more", more)
	}
	if destroyed > 0 {
		s.More += fmt.Sprintf(", %d of them destroyed", destroyed)
	}
}

// What names the one stack, or counts the several.
func (b Brief) What() string {
	if len(b.Stacks) == 1 {
		return b.Stacks[0].Name
	}
	return text.Plural(len(b.Stacks), "stack")
}

// By names the authors.
func (b Brief) By() string {
	if b.Committer != "" {
		return b.Committer + " (unverified)"
	}
	return text.List(b.Authors, mostNotes)
}

// Expires is when the first of the plans does.
func (b Brief) Expires() (first time.Time) {
	for _, s := range b.Stacks {
		if s.Status == run.AwaitingApproval && (first.IsZero() || s.Expires.Before(first)) {
			first = s.Expires
		}
	}
	return first
}

// Trouble is a headline for stacks that are all Troubled, or for a run that failed without any.
func (b Brief) Trouble() string {
	all := func(status run.StackStatus) bool {
		return len(b.Stacks) > 0 && !slices.ContainsFunc(b.Stacks, func(s Stack) bool { return s.Status != status })
	}
	switch {
	case len(b.Stacks) == 0:
		return "A deploy failed"
	case all(run.Expired) && slices.ContainsFunc(b.Stacks, func(s Stack) bool { return s.Needs == "" }):
		return "The deploy of " + b.What() + " waited too long"
	case all(run.Expired):
		return "Nobody decided on " + b.What() + " in time"
	case all(run.Blocked):
		return "The deploy of " + b.What() + " is blocked"
	}
	return "The deploy of " + b.What() + " failed"
}

// Rest counts stacks that a message has no room for, and what they destroy.
func Rest(stacks []Stack) string {
	if len(stacks) == 0 {
		return ""
	}
	var total plan.Counts
	for _, s := range stacks {
		total = total.Plus(s.Counts)
	}
	return fmt.Sprintf("and %s: %s", text.Plural(len(stacks), "more stack"), Tally(total))
}

// Tally words counts with the destroys first.
func Tally(c plan.Counts) string {
	destroy := plan.Counts{Destroy: c.Destroy}
	if c.Destroy = 0; destroy.Destroy == 0 {
		return c.String()
	} else if c == (plan.Counts{}) {
		return destroy.String()
	}
	return destroy.String() + ", " + c.String()
}

// Line makes someone's text one bounded, printable line.
func Line(message string) string {
	if safe := []rune(text.Safe(message)); len(safe) > mostLine {
		return string(safe[:mostLine-1]) + "…"
	}
	return text.Safe(message)
}

func firstLine(message string) string { return Line(text.Headline(message)) }
