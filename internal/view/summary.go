package view

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/drift"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/plan/plantext"
	"github.com/stepform/stepform/internal/policy"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
)

// How much a summary names before it only counts.
const (
	mostChanges    = 8
	mostAttributes = 5
	mostNotes      = 5
)

// Summary is a run, as far as it concerns some of its stacks. It holds
// addresses, actions, attribute names and counts, and never a value, so it may
// go to email and chat. Each text in it is one bounded, printable line.
type Summary struct {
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
	Pulls []Pull
	// Stacks are in the order of ByRisk.
	Stacks []Stack
	// Error is why the run itself failed.
	Error string
	// Freezes word those under which an approval would wait.
	Freezes []string
}

// Pull is a merged pull request.
type Pull struct{ Number, Title, URL string }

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
	Waiver bool
	// Reasons say why a person is asked. Cautions are the first of them, which no message may leave out.
	Reasons, Cautions []string
	Findings          []Finding
	// Notes are what the flow's scripts have said.
	Notes []string
	// Changes has the first of them, with destroys first, and More counts the rest.
	// Only Detail fills them in.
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

// Summarize describes some stacks of a run, and links them to the console at base.
func Summarize(rules *access.Authorizer, base string, r run.Run, stacks []run.Stack) Summary {
	sum := Summary{
		Repository: r.Request.Repository, Run: r.ID, URL: RunURL(base, r.ID),
		Commit: text.Prefix(r.Commit, 8), Subject: Line(run.Title(r)), Error: Line(text.FirstLine(r.Error)),
	}
	if person, ok := rules.Config.Person(r.Actor); ok {
		sum.Starter = person.Email
	}
	for _, s := range slices.SortedStableFunc(slices.Values(stacks), ByRisk) {
		sum.Stacks = append(sum.Stacks, describe(base, s, rules.Config.ErrorText))
		sum.credit(rules.Authors(s), s.Changes)
	}
	if len(sum.Authors) == 0 && len(r.Askers()) == 0 {
		sum.Committer = Line(r.Committer)
	}
	sum.Pulls = sum.Pulls[max(0, len(sum.Pulls)-mostNotes):]
	return sum
}

func (sum *Summary) credit(authors []string, changes []run.Change) {
	for _, author := range authors {
		if author = Line(strings.TrimPrefix(author, "github:")); !slices.Contains(sum.Authors, author) {
			sum.Authors = append(sum.Authors, author)
		}
	}
	for _, change := range changes {
		pull := Pull{Number: Line(change.Number), Title: Line(change.Title)}
		if u, err := url.Parse(change.URL); err == nil && (u.Scheme == "https" || u.Scheme == "http") {
			pull.URL = u.String()
		}
		if pull.Number != "" && !slices.Contains(sum.Pulls, pull) {
			sum.Pulls = append(sum.Pulls, pull)
		}
	}
}

func describe(base string, s run.Stack, errorText bool) Stack {
	d := Stack{Index: s.Index, Name: Line(s.Name()), Status: s.Status, Counts: Facts(s).Counts}
	if Troubled(s) {
		d.Problem = Problem(s, errorText)
	}
	if s.Plan != nil {
		d.URL = PlanURL(base, s.Run, s.Name())
	}
	if d.remark(s); s.Gate == nil {
		return d
	}
	d.Expires, d.Needs, d.Waiver = s.Gate.Expires, Line(GateOf(s.Gate).Needs()), s.AwaitsWaiver()
	for _, reason := range Reasons(s, mostNotes) {
		d.Reasons = append(d.Reasons, text.Clip(text.Safe(reason), MaxCaution))
	}
	d.Cautions = text.First(d.Reasons, len(s.Gate.Cautions))
	return d
}

func newChange(name, address string) Change {
	action := plantext.ActionOf(name)
	return Change{Verb: Line(action.Verb), Address: Line(address), Destroys: action.Destroys()}
}

// Detail adds the first changes of the stack's plan.
func (s *Stack) Detail(p plan.Summary) {
	shown := text.First(p.Resources, mostChanges)
	destroyed := lo.CountBy(p.Resources[len(shown):], func(r plan.Resource) bool { return plantext.ActionOf(r.Action).Destroys() })
	for _, r := range shown {
		names := lo.Uniq(lo.FilterMap(r.Attributes, func(a plan.Attribute, _ int) (string, bool) {
			return a.Name(), r.Action == "update" || a.ForcesReplace
		}))
		change := newChange(r.Action, r.Address)
		if change.Attributes = Line(text.List(names, mostAttributes)); r.Action == plan.ActionRecord {
			change.Attributes = Line("only in the state: " + r.Reason)
		}
		s.Changes = append(s.Changes, change)
	}
	if s.More = text.More(len(p.Resources) - mostChanges); destroyed > 0 {
		s.More += fmt.Sprintf(", %d of them destroyed", destroyed)
	}
}

// Only returns the summary of the stacks that keep accepts.
func (sum Summary) Only(keep func(Stack) bool) Summary {
	sum.Stacks = slices.DeleteFunc(slices.Clone(sum.Stacks), func(s Stack) bool { return !keep(s) })
	return sum
}

func (sum Summary) Counts() (total plan.Counts) {
	for _, s := range sum.Stacks {
		total = total.Plus(s.Counts)
	}
	return total
}

// Cautions lists each caution of the stacks once.
func (sum Summary) Cautions() []Caution {
	return GroupCautions(sum.Stacks, func(s Stack) (string, []string) { return s.Name, s.Cautions })
}

// What names the one stack, or counts the several.
func (sum Summary) What() string {
	if len(sum.Stacks) == 1 {
		return sum.Stacks[0].Name
	}
	return text.Plural(len(sum.Stacks), "stack")
}

func (sum Summary) By() string {
	if sum.Committer != "" {
		return sum.Committer + " (unverified)"
	}
	return text.List(sum.Authors, mostNotes)
}

// Expires is when the first of the plans does.
func (sum Summary) Expires() (first time.Time) {
	for _, s := range sum.Stacks {
		if s.Status == run.AwaitingApproval && (first.IsZero() || s.Expires.Before(first)) {
			first = s.Expires
		}
	}
	return first
}

// Trouble is a headline for stacks that are all Troubled or all Frozen, or for a run that failed without any.
func (sum Summary) Trouble() string {
	all := func(status run.StackStatus) bool {
		return len(sum.Stacks) > 0 && !slices.ContainsFunc(sum.Stacks, func(s Stack) bool { return s.Status != status })
	}
	switch {
	case len(sum.Stacks) == 0:
		return "A deploy failed"
	case all(run.Expired) && slices.ContainsFunc(sum.Stacks, func(s Stack) bool { return s.Needs == "" }):
		return "The deploy of " + sum.What() + " waited too long"
	case all(run.Expired):
		return "Nobody decided on " + sum.What() + " in time"
	case all(run.Frozen):
		return "The deploy of " + sum.What() + " is frozen"
	case all(run.Blocked):
		return "The deploy of " + sum.What() + " is blocked"
	}
	return "The deploy of " + sum.What() + " failed"
}

// Frozen returns the summary of approved plans that a freeze holds. why words that, by the stack's index.
func (sum Summary) Frozen(why map[int]string) Summary {
	sum.Stacks = slices.Clone(sum.Stacks)
	for i, s := range sum.Stacks {
		sum.Stacks[i].Status, sum.Stacks[i].Problem = run.Frozen, Line(Tally(s.Counts)+": "+why[s.Index])
	}
	return sum
}

// Advice ends a message of Trouble, and Command is what it tells its reader to run, if anything.
func (sum Summary) Advice() (advice, command string) {
	if len(sum.Stacks) > 0 && sum.Stacks[0].Status == run.Frozen {
		return "It needs no further approval, and is applied once the freeze is lifted.", ""
	}
	return "Once the cause is gone, push a change or run", "stepform retry " + sum.Run
}

// Rest counts stacks that a message has no room for, and what they destroy.
func Rest(stacks []Stack) string {
	if len(stacks) == 0 {
		return ""
	}
	return fmt.Sprintf("and %s: %s", text.Plural(len(stacks), "more stack"), Tally(Summary{Stacks: stacks}.Counts()))
}

// Finding is a policy's message or a count of the engine's warnings, without the plan's values.
type Finding struct {
	Text string
	// Stops is true for a denial that has not been waived, and for a fault in the policies.
	Stops bool
}

// remark adds what policies and scripts have said of the stack.
func (d *Stack) remark(s run.Stack) {
	verdict, waiver := s.Policy.Verdict(), s.Gate.Waived()
	if waiver != nil {
		d.Findings = append(d.Findings, Finding{Text: Line("Waived by " + waiver.Actor + ": " + waiver.Comment)})
	}
	// Problem has the first fault.
	for _, fault := range strings.Split(verdict.Error, "\n")[1:] {
		d.Findings = append(d.Findings, Finding{Text: Line(fault), Stops: true})
	}
	d.Findings = text.First(d.Findings, mostNotes)
	for _, f := range text.First(verdict.Findings, mostNotes) {
		if label := map[policy.Level]string{policy.Deny: "Denied", policy.Warn: "Warning"}[f.Level]; label != "" {
			d.Findings = append(d.Findings, Finding{
				Text: Line(label + " (" + f.Origin() + "): " + f.Text(false)), Stops: f.Level == policy.Deny && waiver == nil,
			})
		}
	}
	if more := verdict.Unlisted(mostNotes); more > 0 {
		d.Findings = append(d.Findings, Finding{Text: "and " + text.Plural(more, "more finding")})
	}
	if verdict.Denials > 0 && s.Denied() && d.Problem != "" {
		d.Problem = "denied by policy: " + verdict.Tally()
	}
	if warnings := Warnings(s); warnings.Count() > 0 {
		d.Findings = append(d.Findings, Finding{Text: warned(warnings)})
	}
	for _, note := range s.Notes[max(0, len(s.Notes)-mostNotes):] {
		d.Notes = append(d.Notes, Line(strings.TrimPrefix(note.Script+": ", ": ")+strings.Join(strings.Fields(note.Text), " ")))
	}
}

// Approvable returns the summary without the stacks whose denial must be waived first.
func (sum Summary) Approvable() Summary { return sum.Only(func(s Stack) bool { return !s.Waiver }) }

// Question is a headline for stacks that all wait.
func (sum Summary) Question() string {
	switch approvable := len(sum.Approvable().Stacks); {
	case approvable == len(sum.Stacks):
		return "Approve " + sum.What() + "?"
	case approvable > 0:
		return "Approve or waive " + sum.What() + "?"
	}
	return "Waive the policy denial of " + sum.What() + "?"
}

// Drift is the news of a repository's drift.
type Drift struct {
	Repository string
	// URL is the console's page, which has the button that remediates.
	URL   string
	Items []DriftItem
}

// DriftItem is one thing that has happened to one stack.
type DriftItem struct {
	Event drift.Event
	Stack
	// Words say what happened, and Note what has been done about it, at NoteURL.
	Words, Note, NoteURL string
}

// driftEvents has each event's headline, in the order of a message.
var driftEvents = []struct {
	event    drift.Event
	headline string
}{
	{drift.Appeared, "drift found in %s"}, {drift.Changed, "drift changed in %s"},
	{drift.CheckBlocksFail, "check blocks fail in %s"}, {drift.Failing, "drift checks fail for %s"},
	{drift.Cleared, "drift cleared in %s"},
}

// NewDrift words each stack's events, which are given by its name.
func NewDrift(base, repository string, records []drift.Record, events map[string][]drift.Event, errorText bool) Drift {
	news := Drift{Repository: repository, URL: base + "/drift?repository=" + url.QueryEscape(repository)}
	for _, kind := range driftEvents {
		for _, d := range records {
			if slices.Contains(events[d.Stack], kind.event) {
				news.Items = append(news.Items, driftItem(base, d, kind.event, errorText))
			}
		}
	}
	return news
}

func driftItem(base string, d drift.Record, event drift.Event, errorText bool) DriftItem {
	it := DriftItem{Event: event, Stack: Stack{Name: Line(d.Stack)}}
	switch event {
	case drift.Failing:
		it.Words, it.Problem, it.URL = "could not be checked", problem(d.Check.Detail, d.Check.Errors, errorText), RunURL(base, d.Check.Run)
		return it
	case drift.CheckBlocksFail:
		it.Words, it.Problem, it.URL = "has "+d.Check.Warnings, Line(strings.Join(d.Check.FailedChecks, ", ")), PlanURL(base, d.Check.Run, d.Stack)
		return it
	case drift.Cleared:
		if it.Words, it.URL = "matches its code again", RunURL(base, d.Cleared.Run); d.Cleared.ByDeploy {
			it.Words += ", after a deploy"
		}
		return it
	case drift.Changed:
		it.Words = "has different drift: " + Tally(d.Drift.Counts)
	default:
		it.Words = "has drifted: " + Tally(d.Drift.Counts)
	}
	it.URL = PlanURL(base, d.Drift.Run, d.Stack)
	for _, c := range d.Drift.Changes {
		it.Changes = append(it.Changes, newChange(c.Action, c.Address))
	}
	it.More = text.More(d.Drift.More)
	// Run ids sort by time.
	if d.Remediation > d.Drift.Run {
		it.Note, it.NoteURL = "Its rule has started a deploy", RunURL(base, d.Remediation)
	} else if d.Spent() {
		it.Note, it.NoteURL = "Its rule has already tried a deploy, and leaves this to a person", RunURL(base, d.Remediation)
	}
	return it
}

func (news Drift) Headline() string {
	var parts []string
	for _, kind := range driftEvents {
		stacks := lo.FilterMap(news.Items, func(it DriftItem, _ int) (Stack, bool) { return it.Stack, it.Event == kind.event })
		if len(stacks) > 0 {
			parts = append(parts, fmt.Sprintf(kind.headline, Summary{Stacks: stacks}.What()))
		}
	}
	return text.Capitalize(strings.Join(parts, "; "))
}

// Action labels the link to URL.
func (news Drift) Action() string {
	if slices.ContainsFunc(news.Items, func(it DriftItem) bool { return it.Event == drift.Appeared || it.Event == drift.Changed }) {
		return "Review and remediate"
	}
	return "See all drift"
}

// Rest counts the items after the first few, which a message has no room for.
func (news Drift) Rest(shown int) string {
	if shown >= len(news.Items) {
		return ""
	}
	return "and " + text.Plural(len(news.Items)-shown, "more stack")
}
