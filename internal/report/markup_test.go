package report_test

import (
	"flag"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/renderer/html"
	"pgregory.net/rapid"

	"github.com/stepform/stepform/internal/follow"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/report"
	"github.com/stepform/stepform/internal/run"
)

var (
	markdown = goldmark.New(goldmark.WithExtensions(extension.GFM), goldmark.WithRendererOptions(html.WithUnsafe()))
	inCode   = regexp.MustCompile(`(?s)<code[^>]*>.*?</code>|href="https://stepform.example.com/[^"]*"`)
)

// prose checks a comment's size and markup, and returns its HTML without what is shown as code.
func prose(t interface{ Fatalf(string, ...any) }, v report.Comment) string {
	body := v.Body()
	if len(body) > v.Style.Limit || !utf8.ValidString(body) || !strings.HasPrefix(body, report.Marker(v.Name)) {
		t.Fatalf("the comment has %d bytes of %d:\n%s", len(body), v.Style.Limit, body)
	}
	var out strings.Builder
	if err := markdown.Convert([]byte(body+"\nThe end"), &out); err != nil {
		t.Fatalf("%v", err)
	}
	text := inCode.ReplaceAllString(out.String(), "")
	if !strings.HasSuffix(text, "<p>The end</p>\n") || strings.Count(text, "<details>") != strings.Count(text, "</details>") || strings.ContainsAny(text, "`|") {
		t.Fatalf("markup is left open:\n%s\n%s", body, text)
	}
	return text
}

func TestLargePlansStayWithinTheLimitWithTheirTotals(t *testing.T) {
	for _, style := range []forge.Style{github, codeCommit} {
		for _, size := range [][2]int{{1, 3000}, {200, 20}, {5000, 1}} {
			v := large(size[0], size[1], style)
			text, body := prose(t, v), v.Body()
			totals := fmt.Sprintf("%d to add, 1 to destroy</h3>", size[0]*size[1])
			_, table, _ := strings.Cut(body, "| Why |\n|---|---|---|\n")
			if first, _, _ := strings.Cut(table, "\n"); !strings.Contains(text, totals) || !strings.Contains(first, "to destroy") {
				t.Errorf("%v lacks %q, or the destroy is not first:\n%.1500s", size, totals, body)
			}
			if !strings.Contains(body, "more lines") && !strings.Contains(body, "more stacks are in [the run](https://") {
				t.Errorf("%v does not say what is left out", size)
			}
		}
	}
}

func TestValuesAreShownOnlyWhenAskedFor(t *testing.T) {
	for _, full := range []bool{false, true} {
		for _, change := range []func(*report.Comment){failed, deployed} {
			v := sample(change)
			if v.FullDiff = full; strings.Contains(v.Body(), secret) != full {
				t.Errorf("with FullDiff %t:\n%s", full, v.Body())
			}
		}
	}
}

func TestOtherPeoplesTextStaysText(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"`", "```", "~~~", "|", `\`, "\n", "\r", "\n\n", " ", "</code>", "</details>", "<!--", "[", "](", "*", "\xff", "é", "@EVIL", "http://EVIL.test", strings.Repeat("EVIL`", 90)})
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		_ = seed.Set("5")
	}
	rapid.Check(t, func(t *rapid.T) {
		text := func() string { return strings.Join(rapid.SliceOfN(pieces, 1, 6).Draw(t, "text"), "") }
		v := sample(func(v *report.Comment) {
			v.Style = forge.Style{Limit: rapid.IntRange(2000, 12000).Draw(t, "limit"), HTML: rapid.Bool().Draw(t, "html")}
			v.FullDiff, v.Record.Pull.Branch = rapid.Bool().Draw(t, "full"), text()
			v.Record.Reply = follow.Reply{Refusal: follow.NoSuchStack, To: text(), Stack: text()}
			broken := entry(text(), run.Failed, plan.Counts{}, text())
			broken.Detail = text()
			v.Preview = section(run.RunFailed, broken, entry(text(), run.Planned, plan.Counts{Change: 1}, text(), text()))
			v.Preview.Run.Error, v.Preview.Run.Warnings = text(), []string{text()}
			summary := plan.Summary{Resources: []plan.Resource{{Address: text(), Action: text(), Attributes: []plan.Attribute{{Path: text(), After: text()}}}}}
			v.Summary = func(run.Stack) (plan.Summary, bool) { return summary, true }
		})
		if text := prose(t, v); strings.Contains(text, "EVIL") || strings.Contains(text, "href") {
			t.Fatalf("text got out:\n%s\n%s", v.Body(), text)
		}
	})
}
