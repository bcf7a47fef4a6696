package slack

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"
	"unicode/utf16"

	"github.com/samber/lo"

	api "github.com/slack-go/slack"

	"github.com/stepform/stepform/internal/text"
)

// Slack's limits, in characters.
const (
	mostHeader  = 150
	mostText    = 3000
	mostConfirm = 300
	// mostLink is ours: a longer address is left out, so that a text still fits.
	mostLink = 500
)

// length counts as JavaScript does, which is never less than Slack's count.
func length(text string) int { return len(utf16.Encode([]rune(text))) }

var entities = map[rune]string{'&': "&amp;", '<': "&lt;", '>': "&gt;"}

// escape keeps text from becoming a mention or a link. It cuts the text to a
// length, and never within an entity.
func escape(text string, most int) string {
	var out strings.Builder
	used := 0
	for _, r := range text {
		piece := cmp.Or(entities[r], string(r))
		if used += length(piece); used >= most {
			return out.String() + "…"
		}
		out.WriteString(piece)
	}
	return out.String()
}

// code sets someone's text where Slack's markup means nothing. That markup has no escape for a backtick.
func code(text string, most int) string {
	return "`" + escape(strings.ReplaceAll(text, "`", "ˋ"), most) + "`"
}

func link(address, label string) string {
	if address == "" || len(address) > mostLink {
		return escape(label, 80)
	}
	return "<" + escape(strings.ReplaceAll(address, "|", "%7C"), mostText) + "|" + escape(label, 80) + ">"
}

// date is shown in each reader's own time zone.
func date(t time.Time) string {
	return fmt.Sprintf("<!date^%d^{date_short_pretty} at {time}|%s>", t.Unix(), t.UTC().Format("2 Jan 15:04 UTC"))
}

func plain(text string, most int) *api.TextBlockObject {
	return api.NewTextBlockObject(api.PlainTextType, escape(text, most), false, false)
}

// markup is verbatim, or Slack would turn "@channel" in it into a mention.
func markup(text string) *api.TextBlockObject {
	return api.NewTextBlockObject(api.MarkdownType, text, false, true)
}

func section(text *api.TextBlockObject) *api.SectionBlock { return api.NewSectionBlock(text, nil, nil) }

func aside(text *api.TextBlockObject) api.Block { return api.NewContextBlock("", text) }

// fit joins as many whole lines as there is room for, and says how many those are.
func fit(lines []string, room int) (string, int) {
	for i, line := range lines {
		// Slack counts a message's JSON, in which a line can be much longer.
		raw, _ := json.Marshal(line)
		if room -= len(raw); room < 0 {
			lines = lines[:i]
			break
		}
	}
	return strings.Join(lines, "\n"), len(lines)
}

// Members maps people's emails to their Slack ids.
type Members map[string]string

// mention names the first few people, and calls on those whom Slack knows.
func (m Members) mention(people []string) string {
	const most = 10
	names := lo.Map(people, func(person string, _ int) string {
		return lo.Ternary(m[person] != "", "<@"+m[person]+">", code(person, 60))
	})
	return text.List(names, most)
}
