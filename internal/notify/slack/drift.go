package slack

import (
	"strings"

	api "github.com/slack-go/slack"

	"github.com/stepform/stepform/internal/view"
)

// Drift words the news of a repository's drift.
func Drift(news view.Drift) Message {
	m := Message{
		Text:   "[" + news.Repository + "] " + escape(news.Headline(), proseRoom),
		Blocks: []api.Block{api.NewHeaderBlock(plain(news.Headline(), mostHeader))},
	}
	detailed := min(len(news.Items), Detailed)
	for _, it := range news.Items[:detailed] {
		m.Blocks = append(m.Blocks, section(markup(driftDetail(it))))
	}
	var lines []string
	for _, it := range news.Items[detailed:] {
		lines = append(lines, code(it.Name, nameRoom)+" "+it.Words)
	}
	if text, shown := fit(lines, listRoom); len(lines) > 0 {
		m.Blocks = append(m.Blocks, section(markup(strings.TrimSpace(text+"\n"+news.Rest(detailed+shown)))))
	}
	m.Blocks = append(m.Blocks, section(markup("*"+link(news.URL, news.Action())+"* in "+code(news.Repository, nameRoom))))
	return m
}

func driftDetail(it view.DriftItem) string {
	lines := []string{code(it.Name, 100) + " " + link(it.URL, it.Words)}
	if it.Problem != "" {
		lines = append(lines, ":x: "+code(it.Problem, 300))
	}
	if it.Note != "" {
		lines = append(lines, link(it.NoteURL, it.Note))
	}
	changes, _ := changeLines(it.Changes)
	return fitStack(append(lines, changes...), it.More)
}
