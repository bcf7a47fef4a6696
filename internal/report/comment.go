package report

import (
	"fmt"
	"html"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/follow"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

// Comment is all that a comment is made from.
type Comment struct {
	// Name is the deployment's, and URL its address, if it has one.
	Name, URL string
	Style     forge.Style
	// FullDiff shows values, and the whole of each error.
	FullDiff bool
	// ErrorText shows the whole of each error.
	ErrorText bool
	Record    follow.Record
	// Either may be nil.
	Preview, Deploy *Section
	// Summary returns a stack's plan, if it can be read. It is only asked for
	// those that there is room for.
	Summary func(run.Stack) (plan.Summary, bool)
}

// Section is a run and its stacks. A deploy's stacks may be from several runs, of which Run is the last.
type Section struct {
	Run    run.Run
	Status run.Status
	Stacks []run.Stack
	// Frozen has the stacks that wait for nothing but a freeze, themselves or through others.
	Frozen map[run.Ref]bool
}

func (s *Section) Totals() (totals plan.Counts) {
	for _, stack := range s.Stacks {
		totals = totals.Plus(view.Facts(stack).Counts)
	}
	return totals
}

// NoChanges reports whether every stack has been planned and found as its code has it.
func (s *Section) NoChanges() bool {
	return s.Status == run.Succeeded && s.count(run.Unchanged) == len(s.Stacks)
}

func (s *Section) count(statuses ...run.StackStatus) int {
	return lo.CountBy(s.Stacks, func(s run.Stack) bool { return slices.Contains(statuses, s.Status) })
}

// onlyFrozen reports whether lifting a freeze is all that the stacks wait for.
func (s *Section) onlyFrozen() bool {
	return lo.EveryBy(s.Stacks, func(stack run.Stack) bool { return stack.Status.Ended() || s.Frozen[stack.Ref] })
}

// Marker is the first line of a deployment's comments. It does not show.
func Marker(name string) string { return "[//]: # (" + name + ")" }

// RunURL is where the console shows a run.
func (v Comment) RunURL(id string) string {
	if v.URL == "" || id == "" {
		return ""
	}
	return view.RunURL(v.URL, id)
}

// Body returns the comment, which is within the forge's limit.
func (v Comment) Body() string {
	p := &page{limit: v.Style.Limit}
	p.add(Marker(v.Name) + "\n\n")
	if reply := v.reply(); reply != "" {
		p.add("> " + reply + "\n\n")
	}
	if v.Deploy != nil {
		if v.Preview != nil {
			p.limit /= 2
		}
		v.deploy(p)
		p.limit = v.Style.Limit
	}
	if v.Preview != nil {
		v.preview(p)
	} else if v.Deploy == nil {
		p.add("### Not planned\n\n" + v.hold() + "\n")
	}
	return strings.TrimRight(p.String(), "\n") + "\n"
}

// Title sums the preview up in one line, which holds no text of anyone else's.
func (v Comment) Title() string {
	s := v.Preview
	if s == nil {
		if v.Record.Hold == follow.PreviewsOff {
			return "Not planned: previews are turned off"
		}
		return "Not planned: someone with write access must comment " + forge.Prefix + " plan"
	}
	switch failed, all := s.count(run.Failed, run.Blocked), text.Plural(len(s.Stacks), "stack"); {
	case !s.Status.Ended():
		return "Planning"
	case s.Waived():
		return "Plan for " + all + ", with a policy's denial waived: " + s.Totals().String()
	case failed > 0:
		return s.failure("Plan")
	case s.Status == run.RunFailed:
		return "Plan failed"
	case s.Status != run.Succeeded:
		return "Plan canceled"
	case len(s.Stacks) == 0:
		return "No stack is affected"
	case s.NoChanges():
		return "No changes in " + all
	case s.Totals() == plan.Counts{}:
		return "Plan for " + all
	default:
		return "Plan for " + all + ": " + s.Totals().String()
	}
}

func (v Comment) askForHead() string {
	return fmt.Sprintf("`%s plan --commit %s`", forge.Prefix, v.Record.Pull.Head)
}

func (v Comment) hold() string {
	switch pull := v.Record.Pull; {
	case pull.State != forge.Open:
		return "This pull request was " + string(pull.State) + " before its last commit was planned."
	case v.Record.Hold == follow.Elsewhere:
		return "This pull request is for " + code(pull.Branch) + ", which does not deploy."
	case v.Record.Hold == follow.Draft:
		return "A draft is planned once it is marked ready, or when someone with write access comments `" + forge.Prefix + " plan`."
	case v.Record.Hold == follow.PreviewsOff:
		return "This deployment does not plan unmerged code. Its operator can set `previews: true` for the repository in `deployment.yaml`. A merge is still planned and deployed."
	case pull.Fork:
		return "This pull request comes from a fork. " + v.askToRead()
	}
	return "This pull request's author has no write access. " + v.askToRead()
}

func (v Comment) askToRead() string {
	return "A plan runs its code with read access to your cloud, so someone with write access must read it first, and then comment " + v.askForHead() + "."
}

func (v Comment) reply() string {
	reply := v.Record.Reply
	to := "The command from " + code(strings.TrimPrefix(reply.To, "github:"))
	switch reply.Refusal {
	case follow.NotAllowed:
		return to + " was ignored: it takes write access to this repository, and a person who is not suspended."
	case follow.NotUnderstood:
		return to + " is not one that Stepform knows. Write `" + forge.Prefix + " plan`, or `" + forge.Prefix + " plan STACK`. Changes are applied after the merge."
	case follow.NoSuchStack:
		return to + " names " + code(reply.Stack) + ", which is not a stack that this pull request affects."
	case follow.HeadHasChanged:
		return to + " may have been meant for another commit. To plan the present one, comment " + v.askForHead() + "."
	}
	return ""
}

// maxText bounds one name or message, so that none can crowd out the rest.
const maxText = 400

// ticks returns a run of backticks that text does not hold.
func ticks(text string, least int) string {
	fence := strings.Repeat("`", least)
	for strings.Contains(text, fence) {
		fence += "`"
	}
	return fence
}

// code shows other people's text. In a code span it can mention nobody, link
// nowhere and open no markup.
func code(s string) string { return codeUpTo(s, maxText) }

func codeUpTo(s string, limit int) string {
	s = text.Clip(text.Safe(s), limit)
	if s == "" || strings.ContainsAny(s[:1]+s[len(s)-1:], "` ") {
		s = " " + s + " "
	}
	fence := ticks(s, 1)
	return fence + s + fence
}

// Parsers disagree on whether a bar after two backslashes ends a cell.
var bars = strings.NewReplacer(`\|`, `\\x7c`, `|`, `\|`)

func row(cells ...string) string {
	for i, cell := range cells {
		cells[i] = bars.Replace(cell)
	}
	return "| " + strings.Join(cells, " | ") + " |\n"
}

// htmlCode is code for the inside of an HTML element.
func htmlCode(s string) string {
	return "<code>" + strings.ReplaceAll(html.EscapeString(text.Clip(text.Safe(s), maxText)), "`", "&#96;") + "</code>"
}

func link(label, address string) string {
	if address == "" {
		return label
	}
	return "[" + label + "](" + address + ")"
}

// fenced shows as many whole lines as fit in room, and says how many do not.
func fenced(language string, lines []string, room int) string {
	const note = len("… and 1000000 more lines\n")
	var body strings.Builder
	fence := "```"
	for i, line := range lines {
		wider := ticks(line, len(fence))
		if body.Len()+len(line)+2*len(wider)+len(language)+note+4 > room {
			fmt.Fprintf(&body, "… and %s\n", text.Plural(len(lines)-i, "more line"))
			break
		}
		fence = wider
		body.WriteString(line + "\n")
	}
	return fence + language + "\n" + body.String() + fence + "\n\n"
}

func safeLines(s string) (lines []string) {
	for line := range strings.Lines(text.SafeLines(strings.TrimSpace(s))) {
		lines = append(lines, text.Clip(strings.TrimSuffix(line, "\n"), maxText))
	}
	return lines
}

// page takes only whole blocks, so markup is never cut open. It counts bytes,
// of which a text never has fewer than characters.
type page struct {
	strings.Builder
	limit int
}

func (p *page) room() int { return p.limit - p.Len() }

func (p *page) add(block string) bool {
	fits := len(block) <= p.room()
	if fits {
		p.WriteString(block)
	}
	return fits
}

// list adds n blocks within room, or as many as fit and then rest(how many do not).
func (p *page) list(n, room int, block func(i, room int) string, rest func(n int) string) {
	end := p.Len() + min(room, p.room()) - len(rest(n))
	for i := range n {
		if next := block(i, end-p.Len()); p.Len()+len(next) > end || !p.add(next) {
			p.add(rest(n - i))
			return
		}
	}
}
