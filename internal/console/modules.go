package console

import (
	"bytes"
	"html/template"
	"net/url"
	"slices"
	"strings"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/renderer"
	"github.com/yuin/goldmark/util"

	"github.com/stepform/stepform/internal/registry"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

type modulePages struct{ *visit }

// shownVersions bounds a page. The rest are a click away.
const shownVersions = 20

func (v *visit) registry() registry.Registry { return registry.Registry{DB: v.DB, Access: v.Access} }

// readsModules reports whether the request is for these pages, which need no role on any stack.
func (v *visit) readsModules() bool {
	return strings.HasPrefix(v.r.Pattern, "GET /modules") && v.registry().ReadsAny(v.actor)
}

type modulesPage struct {
	Query string
	Rows  []registry.Summary
}

func (v modulePages) modules() error {
	all, err := v.registry().List(v.ctx, v.actor)
	if err != nil {
		return err
	}
	query := strings.ToLower(strings.TrimSpace(v.param("q")))
	all = slices.DeleteFunc(all, func(m registry.Summary) bool { return !strings.Contains(m.Name, query) })
	return v.show("modules", view.Frame{Title: "Modules"}, modulesPage{Query: v.param("q"), Rows: all})
}

type modulePage struct {
	registry.Detail
	Host string
	// Recent and Older divide the versions.
	Recent, Older []registry.Version
	Rendered      template.HTML
}

func (v modulePages) module() error {
	name := v.r.PathValue("namespace") + "/" + v.r.PathValue("name") + "/" + v.r.PathValue("system")
	d, err := v.registry().Show(v.ctx, v.actor, v.r.Host, name, v.param("version"))
	if err != nil {
		return err
	}
	recent := min(len(d.Versions), shownVersions)
	data := modulePage{Detail: d, Recent: d.Versions[:recent], Older: d.Versions[recent:], Rendered: renderReadme(d.Readme)}
	data.Host, _, _ = strings.Cut(d.Source, "/")
	return v.show("module", view.Frame{Title: d.Name}, data)
}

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
