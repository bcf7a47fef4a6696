package console

import (
	"html/template"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/page"
	"github.com/stepform/stepform/internal/registry"
)

// modulePages serves the registry's pages.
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
	return v.show("modules", page.Frame{Title: "Modules"}, modulesPage{Query: v.param("q"), Rows: all})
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
	return v.show("module", page.Frame{Title: d.Name}, data)
}
