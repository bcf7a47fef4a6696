package console

import (
	"bytes"
	"html/template"
	"net/url"
	"strings"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/renderer"
	"github.com/yuin/goldmark/util"

	"github.com/stepform/stepform/internal/text"
)

// Markdown that is made to be slow, or to grow, is shown as it was written.
const (
	maxLine = 8 << 10
	maxHTML = 1 << 20
)

// renderReadme turns someone's Markdown into HTML that can do nothing: it has no
// markup of their own, loads nothing, and links only to the web and to email.
func renderReadme(markdown string) template.HTML {
	markdown = text.SafeLines(markdown)
	plain := template.HTML("<pre>" + template.HTMLEscapeString(markdown) + "</pre>")
	for line := range strings.Lines(markdown) {
		if len(line) > maxLine {
			return plain
		}
	}
	converter := goldmark.New(
		// The content security policy allows no style attribute.
		goldmark.WithExtensions(extension.Strikethrough, extension.NewTable(extension.WithTableCellAlignMethod(extension.TableCellAlignNone))),
		goldmark.WithRendererOptions(renderer.WithNodeRenderers(util.Prioritized(links{}, 0))))
	var out bytes.Buffer
	if converter.Convert([]byte(markdown), &out) != nil || out.Len() > maxHTML {
		return plain
	}
	return template.HTML(out.String())
}

// links renders links and images. Goldmark's own renderer leaves out raw HTML.
type links struct{}

func (links) RegisterFuncs(r renderer.NodeRendererFuncRegisterer) {
	r.Register(ast.KindLink, func(w util.BufWriter, _ []byte, n ast.Node, entering bool) (ast.WalkStatus, error) {
		anchor(w, string(n.(*ast.Link).Destination), entering)
		return ast.WalkContinue, nil
	})
	// An image is its description, so that reading a page tells nobody else.
	r.Register(ast.KindImage, func(util.BufWriter, []byte, ast.Node, bool) (ast.WalkStatus, error) { return ast.WalkContinue, nil })
	r.Register(ast.KindAutoLink, func(w util.BufWriter, source []byte, n ast.Node, entering bool) (ast.WalkStatus, error) {
		link := n.(*ast.AutoLink)
		if anchor(w, string(link.URL(source)), entering); entering {
			template.HTMLEscape(w, link.Label(source))
		}
		return ast.WalkContinue, nil
	})
}

// anchor drops a relative link, which would lead into the console.
func anchor(w util.BufWriter, address string, entering bool) {
	u, err := url.Parse(address)
	switch {
	case err != nil || u.Scheme != "mailto" && (u.Scheme != "https" && u.Scheme != "http" || u.Host == ""):
	case entering:
		_, _ = w.WriteString(`<a rel="nofollow noreferrer" href="` + template.HTMLEscapeString(u.String()) + `">`)
	default:
		_, _ = w.WriteString("</a>")
	}
}
