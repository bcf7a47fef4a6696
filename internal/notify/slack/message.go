package slack

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	api "github.com/slack-go/slack"

	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

const (
	// Detailed is how many stacks of a summary a message shows with their changes.
	Detailed = 5
	// mostJSON is under the 13,200 or so characters at which Slack refuses a message's blocks.
	mostJSON  = 12000
	stackRoom = 1200
	listRoom  = 2500
	proseRoom = 600
	nameRoom  = 150
	// problemRoom leaves room in stackRoom for a name.
	problemRoom = 700
	// cautionRoom leaves a line of mostText over.
	cautionRoom = 2800

	commentID = "comment"
	// mostComment characters fit the limit on a decision's comment, which is in bytes.
	mostComment = 500
)

// Request is a message that asks for a decision and, later, tells what came of it.
type Request struct {
	view.Summary
	// ID is that of the approval request. Without it the message has links and no buttons.
	ID string
	// Console is true when approvers can sign in, so that View plan is a plain link.
	Console bool
	// Statuses says where each stack stands, by its index.
	Statuses  map[int]PlanStatus
	Decisions []approval.Decision
	// Approvers are the people who may approve what still waits.
	Approvers []string
	Members   Members
}

type PlanStatus struct {
	Words string
	// Open is true while it can be decided, and Replaced once the stack has another plan.
	Open, Replaced bool
}

// outcome sums up the statuses, as "Applied: envs/prod" or "2 stacks: 1 applied, 1 failed".
func (r Request) outcome() string {
	all := lo.Map(r.Stacks, func(s view.Stack, _ int) string { return r.Statuses[s.Index].Words })
	statuses, counts := lo.Uniq(all), lo.CountValues(all)
	if len(statuses) == 1 {
		return text.Capitalize(statuses[0]) + ": " + r.What()
	}
	for i, words := range statuses {
		statuses[i] = fmt.Sprint(counts[words], " ", words)
	}
	return r.What() + ": " + strings.Join(statuses, ", ")
}

func (r Request) Message() Message {
	for detailed := Detailed; ; detailed-- {
		m := r.message(detailed)
		if raw, _ := json.Marshal(m.Blocks); len(raw) <= mostJSON || detailed == 0 {
			return m
		}
	}
}

func (r Request) message(detailed int) Message {
	open := r.Only(func(s view.Stack) bool { return r.Statuses[s.Index].Open })
	headline, totals := open.Question(), view.Tally(open.Counts())
	if len(open.Stacks) == 0 {
		headline, totals = r.outcome(), ""
	}
	m := begin(r.Summary, headline, totals, r.Members)
	if len(open.Stacks) > 1 {
		m.Blocks = append(m.Blocks, section(markup("*In all: "+totals+"*")))
	}
	approvable := open.Approvable()
	if !m.cautions(open) {
		approvable.Stacks = nil
	}
	first := text.First(r.Stacks, detailed)
	for _, s := range first {
		block := section(markup(r.detail(s)))
		if r.ID != "" && len(open.Stacks) > 1 && len(approvable.Stacks) > 0 && r.Statuses[s.Index].Open && !s.Waiver {
			block.Accessory = api.NewAccessory(r.approve("Approve", s.Index, view.Summary{Stacks: []view.Stack{s}}))
		}
		m.Blocks = append(m.Blocks, block)
	}
	m.list(r.Stacks[len(first):], r.line)
	if said := r.said(); said != "" {
		m.Blocks = append(m.Blocks, aside(plain(said, proseRoom)))
	}
	if len(open.Stacks) == 0 {
		return m
	}
	if len(r.Freezes) > 0 {
		m.Blocks = append(m.Blocks, aside(plain(text.Capitalize(strings.Join(r.Freezes, "\n")), proseRoom)))
	}
	waits := "Expires " + date(open.Expires())
	if len(r.Approvers) > 0 {
		waits = "Waiting for " + r.Members.mention(r.Approvers) + " · " + waits
	}
	m.Blocks = append(append(m.Blocks, aside(markup(waits))), r.controls(open, approvable)...)
	return m
}

// cautions adds those of the open plans, and reports whether all had room.
// Nobody may approve from a message that lacks one.
func (m *Message) cautions(open view.Summary) bool {
	var lines []string
	for _, c := range open.Cautions() {
		line := ":warning: " + code(c.Text, cautionRoom)
		if len(open.Stacks) > 1 {
			line += " in " + code(c.Where(), nameRoom)
		}
		lines = append(lines, line)
	}
	if len(lines) == 0 {
		return true
	}
	said, shown := fit(lines, cautionRoom)
	if shown < len(lines) {
		said += "\n*There is no room for " + text.Plural(len(lines)-shown, "more caution") + ", so open the plans to approve them.*"
	}
	m.Blocks = append(m.Blocks, section(markup(strings.TrimSpace(said))))
	return shown == len(lines)
}

// begin says which commit a message is about, who wrote it and why.
func begin(sum view.Summary, headline, totals string, members Members) Message {
	m := Message{
		Text:   strings.TrimSpace("[" + sum.Repository + "] " + escape(headline, nameRoom) + " " + totals),
		Blocks: []api.Block{api.NewHeaderBlock(plain(headline, mostHeader))},
	}
	reasons, facts := []string{sum.Subject}, []string{link(sum.URL, strings.TrimSpace(sum.Repository+" "+sum.Commit))}
	for _, pull := range sum.Pulls {
		if facts = append(facts, link(pull.URL, "#"+pull.Number)); !strings.Contains(sum.Subject, pull.Title) {
			reasons = append(reasons, "#"+pull.Number+" "+pull.Title)
		}
	}
	if why := strings.TrimSpace(strings.Join(reasons, "\n")); why != "" {
		m.Blocks = append(m.Blocks, section(plain(why, proseRoom)))
	}
	if len(sum.Authors) > 0 {
		facts = slices.Insert(facts, 1, "by "+members.mention(sum.Authors))
	} else if sum.Committer != "" {
		facts = slices.Insert(facts, 1, "by "+code(sum.Committer, nameRoom)+" (unverified)")
	}
	if sum.Starter != "" {
		facts = append(facts, "started by "+members.mention([]string{sum.Starter}))
	}
	text, _ := fit(facts, listRoom)
	m.Blocks = append(m.Blocks, aside(markup(strings.ReplaceAll(text, "\n", " · "))))
	return m
}

// list gives each stack a line while there is room, and counts the rest.
func (m *Message) list(stacks []view.Stack, line func(view.Stack) string) {
	if len(stacks) == 0 {
		return
	}
	var lines []string
	for i, used := 0, 0; i < len(stacks) && used < listRoom; i++ {
		lines = append(lines, line(stacks[i]))
		used += length(lines[i])
	}
	text, shown := fit(lines, listRoom)
	m.Blocks = append(m.Blocks, section(markup(strings.TrimSpace(text+"\n"+view.Rest(stacks[shown:])))))
}

func (r Request) line(s view.Stack) string {
	status, name := r.Statuses[s.Index], code(s.Name, nameRoom)
	switch {
	case status.Replaced:
		return name + " *" + status.Words + "*"
	case status.Open && len(r.Decisions) == 0 && !s.Waiver:
		return name + " " + view.Tally(s.Counts)
	}
	return name + " " + view.Tally(s.Counts) + " · *" + status.Words + "*"
}

func (r Request) detail(s view.Stack) string {
	status, lines := r.Statuses[s.Index], []string{r.line(s)}
	if status.Replaced {
		return lines[0]
	}
	if s.Problem != "" {
		lines = append(lines, ":x: "+problem(s.Problem))
	}
	if status.Open {
		lines = append(lines, "Needs "+escape(s.Needs, nameRoom))
	}
	changes, destroys := changeLines(s.Changes)
	var unreviewed []string
	if status.Open {
		for _, reason := range s.Reasons[len(s.Cautions):] {
			unreviewed = append(unreviewed, ":warning: "+code(reason, 200))
		}
	}
	// What does not fit is cut from the end, so destroys go first, after the reason for a waiver.
	first, findings := []string(nil), remarks(s)
	if s.Waiver {
		first = text.First(findings, 2)
	}
	return fitStack(slices.Concat(lines, first, changes[:destroys], unreviewed, findings[len(first):], changes[destroys:]), s.More)
}

// problem shortens a text until it fits in problemRoom, which escapes can take much of.
func problem(text string) string {
	for most := problemRoom; ; most = most * 3 / 4 {
		if line, _ := fit([]string{code(text, most)}, problemRoom); line != "" {
			return line
		}
	}
}

func changeLines(changes []view.Change) (lines []string, destroys int) {
	for _, change := range changes {
		line := "• " + escape(change.Verb, 30)
		if change.Destroys {
			line, destroys = ":red_circle: *"+change.Verb+"*", destroys+1
		}
		if line += " " + code(change.Address, nameRoom); change.Attributes != "" {
			line += " (" + code(change.Attributes, 80) + ")"
		}
		lines = append(lines, line)
	}
	return lines, destroys
}

// fitStack ends a stack's lines with more, if they all have room.
func fitStack(lines []string, more string) string {
	said, shown := fit(lines, stackRoom)
	if shown < len(lines) {
		more = "… and more: read the plan"
	}
	return strings.TrimSpace(said + "\n" + more)
}

func remarks(s view.Stack) (lines []string) {
	for _, finding := range s.Findings {
		icon := lo.Ternary(finding.Stops, ":no_entry: ", ":warning: ")
		lines = append(lines, icon+code(finding.Text, 200))
	}
	for _, note := range s.Notes {
		lines = append(lines, ":memo: "+code(note, 200))
	}
	return lines
}

// said lists the decisions, each once however many stacks it covered.
func (r Request) said() string {
	var lines []string
	for _, d := range r.Decisions {
		line := d.Verb() + " by " + d.Actor
		if d.Comment != "" {
			line += ": " + d.Comment
		}
		lines = append(lines, view.Line(line))
	}
	return strings.Join(lo.Uniq(lines), "\n")
}

func (r Request) controls(open, approvable view.Summary) []api.Block {
	address, all := r.URL, ""
	if len(open.Stacks) > 1 {
		all = fmt.Sprint(" all ", len(open.Stacks))
	} else if len(open.Stacks[0].URL) <= mostLink {
		address = open.Stacks[0].URL
	}
	if r.ID == "" {
		return []api.Block{section(markup("*" + link(address, "Review and decide") + "*"))}
	}
	read := r.button(View, "View plan", Every)
	if r.Console {
		read.Value, read.URL = "", address
	}
	reject := r.button(Reject, "Reject"+all, Every).WithStyle(api.StyleDanger)
	reject.Confirm = confirm("Reject?", "One rejection ends the plan of "+open.What()+", and nothing is applied.", "Reject")
	field := api.NewPlainTextInputBlockElement(nil, commentID).WithMaxLength(mostComment)
	buttons := []api.BlockElement{reject, read}
	// A waiver needs a reason and all the findings, so it is given on the plan's page.
	if len(open.Approvable().Stacks) < len(open.Stacks) {
		read.Text, all = plain("Review and waive", 75), " "+text.Plural(len(approvable.Stacks), "stack")
	}
	if len(approvable.Stacks) > 0 {
		buttons = slices.Insert(buttons, 0, api.BlockElement(r.approve("Approve"+all, Every, approvable).WithStyle(api.StylePrimary)))
	}
	return []api.Block{
		api.NewInputBlock(commentID, plain("Comment", mostHeader), nil, field).WithOptional(true),
		api.NewActionBlock("decide", buttons...),
	}
}

func (r Request) button(action Action, label string, index int) *api.ButtonBlockElement {
	return api.NewButtonBlockElement(string(action), Target{Run: r.Run, Request: r.ID, Index: index}.value(), plain(label, 75))
}

// approve asks a second time when the plans destroy anything.
func (r Request) approve(label string, index int, plans view.Summary) *api.ButtonBlockElement {
	button := r.button(Approve, label, index)
	if plans.Counts().Destroy == 0 {
		return button
	}
	changes := lo.FlatMap(plans.Stacks, func(s view.Stack, _ int) []view.Change { return s.Changes })
	doomed := lo.FilterMap(changes, func(c view.Change, _ int) (string, bool) { return c.Address, c.Destroys })
	count := text.Plural(plans.Counts().Destroy, "resource")
	text := fmt.Sprintf("This destroys %s in %s", count, plans.What())
	if len(doomed) > 0 {
		text += ", including:\n" + strings.Join(doomed, "\n")
	}
	button.Confirm = confirm("Destroy "+count+"?", text, "Approve and destroy")
	return button
}

func confirm(title, text, yes string) *api.ConfirmationBlockObject {
	return api.NewConfirmationBlockObject(plain(title, 100), plain(text, mostConfirm), plain(yes, 30), plain("Go back", 30)).WithStyle(api.StyleDanger)
}

// Reminder calls on the approvers of plans that still wait.
func Reminder(sum view.Summary, approvers []string, members Members) Message {
	text := fmt.Sprintf("Reminder: %s in %s still needs a decision (%s), and expires %s. %s",
		code(sum.What(), nameRoom), link(sum.URL, sum.Repository), view.Tally(sum.Counts()), date(sum.Expires()), members.mention(approvers))
	text = strings.TrimSpace(text)
	return Message{Text: text, Blocks: []api.Block{section(markup(text))}}
}

// Trouble words the news that the summary's stacks, or its run, did not go through.
func Trouble(sum view.Summary, members Members) Message {
	m := begin(sum, sum.Trouble(), "", members)
	if sum.Error != "" {
		m.Blocks = append(m.Blocks, section(markup(":x: "+code(sum.Error, 400))))
	}
	m.list(sum.Stacks, func(s view.Stack) string {
		icon := lo.Ternary(s.Status == run.Frozen, ":snowflake:", ":x:")
		line := fmt.Sprintf("%s %s *%s*\n%s", icon, code(s.Name, nameRoom), s.Status, problem(cmp.Or(s.Problem, "no reason was given")))
		text, _ := fit(append([]string{line}, remarks(s)...), stackRoom)
		return text
	})
	advice, command := sum.Advice()
	if command != "" {
		advice += " `" + command + "`"
	}
	m.Blocks = append(m.Blocks, aside(markup(advice)))
	return m
}

// Note is a few lines for one person, and perhaps a way on.
func Note(lines []string, address, label string) Message {
	m := Message{Text: escape(label, mostHeader)}
	if len(lines) > 0 {
		m.Text = escape(lines[0], stackRoom)
		m.Blocks = append(m.Blocks, section(plain(strings.Join(lines, "\n"), mostText)))
	}
	if address != "" {
		m.Blocks = append(m.Blocks, section(markup("*"+link(address, label)+"*")))
	}
	return m
}

func Drift(news view.Drift) Message {
	m := Message{
		Text:   "[" + news.Repository + "] " + escape(news.Headline(), proseRoom),
		Blocks: []api.Block{api.NewHeaderBlock(plain(news.Headline(), mostHeader))},
	}
	detailed := min(len(news.Items), Detailed)
	for _, it := range news.Items[:detailed] {
		m.Blocks = append(m.Blocks, section(markup(driftDetail(it))))
	}
	lines := lo.Map(news.Items[detailed:], func(it view.DriftItem, _ int) string { return code(it.Name, nameRoom) + " " + it.Words })
	if text, shown := fit(lines, listRoom); len(lines) > 0 {
		m.Blocks = append(m.Blocks, section(markup(strings.TrimSpace(text+"\n"+news.Rest(detailed+shown)))))
	}
	m.Blocks = append(m.Blocks, section(markup("*"+link(news.URL, news.Action())+"* in "+code(news.Repository, nameRoom))))
	return m
}

func driftDetail(it view.DriftItem) string {
	lines := []string{code(it.Name, 100) + " " + link(it.URL, it.Words)}
	if it.Problem != "" {
		lines = append(lines, ":x: "+problem(it.Problem))
	}
	if it.Note != "" {
		lines = append(lines, link(it.NoteURL, it.Note))
	}
	changes, _ := changeLines(it.Changes)
	return fitStack(append(lines, changes...), it.More)
}
