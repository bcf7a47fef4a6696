package email

import (
	"embed"
	"errors"
	"fmt"
	html "html/template"
	"slices"
	"strings"
	"sync"
	plain "text/template"
	"time"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

const (
	// Detailed is how many stacks of a summary a mail shows with their changes.
	Detailed = 10
	// listed keeps a mail under the 102 KB at which Gmail cuts it.
	listed = 40
)

//go:embed templates
var files embed.FS

var (
	textForms = sync.OnceValue(func() *plain.Template {
		return plain.Must(plain.New("").Funcs(functions).ParseFS(files, "templates/*.txt"))
	})
	htmlForms = sync.OnceValue(func() *html.Template {
		return html.Must(html.New("").Funcs(functions).ParseFS(files, "templates/*.html"))
	})
)

var functions = plain.FuncMap{
	"tally": view.Tally,
	"when":  func(t time.Time) string { return t.UTC().Format("Mon 2 Jan 15:04 UTC") },
	// others words the counts that have no colour of their own.
	"others": func(c plan.Counts) string {
		if c.Add, c.Change, c.Destroy = 0, 0, 0; c == (plan.Counts{}) {
			return ""
		}
		return c.String()
	},
}

type letter struct {
	view.Summary
	Headline string
	// Asks is false for news of trouble.
	Asks bool
	// Shown has the stacks that there is room for, and Rest counts the others, whose Cautions it still lists.
	Shown        []view.Stack
	Rest         string
	Cautions     []view.Caution
	Link, Action string
	Footer       string
}

// Ask words a request to decide on the summary's plans through a personal link.
func Ask(sum view.Summary, to, link string, reminder bool) (Message, error) {
	l := letter{
		Summary: sum, Asks: true, Headline: sum.Question(), Link: link, Action: "Review and decide",
		Footer: "This link is for " + to + " alone, so do not forward it. Opening it decides nothing.",
	}
	if reminder {
		l.Headline = "Reminder: " + strings.ToLower(l.Headline[:1]) + l.Headline[1:]
	}
	return l.render(l.Headline + " " + view.Tally(sum.Counts()))
}

// Trouble words the news that the summary's stacks, or its run, did not go through.
func Trouble(sum view.Summary) (Message, error) {
	advice, command := sum.Advice()
	l := letter{Summary: sum, Headline: sum.Trouble(), Link: sum.URL, Action: "Open the run", Footer: strings.TrimSuffix(advice+": "+command, ": ")}
	return l.render(l.Headline)
}

func Drift(d view.Drift) (Message, error) {
	return render("drift", d.Repository, d.Headline(), struct {
		view.Drift
		Shown []view.DriftItem
	}{d, text.First(d.Items, 2*Detailed)})
}

func (l letter) render(subject string) (Message, error) {
	l.Shown = slices.Clone(text.First(l.Stacks, listed))
	for i := Detailed; i < len(l.Shown); i++ {
		l.Shown[i].Findings, l.Shown[i].Notes = text.First(l.Shown[i].Findings, 1), nil
	}
	rest := view.Summary{Stacks: l.Stacks[len(l.Shown):]}
	if l.Rest = view.Rest(rest.Stacks); l.Asks {
		l.Cautions = rest.Cautions()
	}
	return render("mail", l.Repository, subject, l)
}

func render(name, repository, subject string, data any) (Message, error) {
	texts, pages := textForms(), htmlForms()
	var asText, asHTML strings.Builder
	if err := errors.Join(texts.ExecuteTemplate(&asText, name+".txt", data), pages.ExecuteTemplate(&asHTML, name+".html", data)); err != nil {
		return Message{}, fmt.Errorf("wording a mail: %w", err)
	}
	return Message{Subject: "[" + repository + "] " + subject, Text: asText.String(), HTML: asHTML.String()}, nil
}
