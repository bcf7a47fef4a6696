package registry

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/store"
)

// Detail is a module, and one of its versions.
type Detail struct {
	Name string
	// Source is what a module block says.
	Source string
	// Versions are highest first.
	Versions []Version
	// Shown is the version that Usage and the manual are of. It is absent while there is none.
	Shown *Version
	Usage string
	Manual
	UsedBy   []Use
	Problems []Problem
}

// Use is a stack that calls a module, as last applied.
type Use struct {
	Repository string
	Stack      string
	Constraint string
}

// HostOf returns the registry's name in a module's source, from the deployment's address.
func HostOf(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return ""
	}
	return strings.TrimSuffix(strings.ToLower(u.Host), ":443")
}

// Show describes a version, or the latest. The host counts only for a deployment with no url.
func (r Registry) Show(ctx context.Context, actor access.Actor, host, name, version string) (Detail, error) {
	m, err := r.open(actor, name)
	if err != nil {
		return Detail{}, err
	}
	if address := r.Access.Config.URL; address != "" {
		host = HostOf(address)
	}
	d := Detail{Name: m.Name, Source: host + "/" + m.Name}
	if d.Versions, err = r.versions(ctx, m.Name); err != nil {
		return d, err
	}
	latest := lo.MaxBy(d.Versions, func(a, b Version) bool { return outranks(a.Version, b.Version) })
	version = cmp.Or(version, latest.Version)
	if version != "" {
		v, err := r.version(ctx, m.Name, version)
		if err != nil {
			return d, err
		}
		if d.Manual, err = store.ReadJSON[Manual](ctx, r.DB.Objects, v.object(m.Name, manualExtension)); err != nil {
			return d, err
		}
		d.Shown = &v
		d.Usage = d.usage()
	}
	problems, err := r.problems(ctx, m.Repository)
	if err != nil {
		return d, err
	}
	d.Problems = lo.FilterMap(problems, func(p tagProblem, _ int) (Problem, bool) { return p.Problem, p.Module == m.Name })
	// Any misspelling fits a declaration with a *.
	declared := func(entry deployment.Module) bool { return entry.Name == m.Name }
	if len(d.Versions)+len(d.Problems) == 0 && !slices.ContainsFunc(r.Access.Config.Registry, declared) {
		return Detail{}, access.Refuse(access.NotFound, "there is no module %q: nothing has been published under that name", m.Name)
	}
	d.UsedBy, err = r.uses(ctx, actor, host, m.Name)
	return d, err
}

// usage is a module block with the inputs that have no default.
func (d Detail) usage() string {
	label, constraint := strings.Split(d.Name, "/")[1], d.Shown.Version
	if label[0] <= '9' {
		label = "_" + label
	}
	// A pre-release is chosen only by its exact version.
	if !strings.Contains(constraint, "-") {
		constraint = "~> " + constraint
	}
	var text strings.Builder
	fmt.Fprintf(&text, "module %q {\n  source  = %q\n  version = %q\n", label, d.Source, constraint)
	required := lo.FilterMap(d.Inputs, func(input Input, _ int) (string, bool) { return input.Name, input.Required })
	width := len(lo.MaxBy(required, func(a, b string) bool { return len(a) > len(b) }))
	if width > 0 {
		text.WriteString("\n")
	}
	for _, name := range required {
		fmt.Fprintf(&text, "  %-*s = var.%s\n", width, name, name)
	}
	return text.String() + "}\n"
}

// uses lists the stacks that call a module, among those that the actor sees.
func (r Registry) uses(ctx context.Context, actor access.Actor, host, name string) (uses []Use, err error) {
	for _, repository := range r.Access.Config.Repositories {
		if repository.RegistryOnly || !r.Access.Sees(actor, repository.Name, "") {
			continue
		}
		ledgers, err := r.DB.Ledgers(ctx, repository.Name)
		if err != nil {
			return nil, err
		}
		for _, l := range ledgers {
			for _, constraint := range constraints(l, host, name) {
				if r.Access.Sees(actor, repository.Name, l.Name) {
					uses = append(uses, Use{Repository: repository.Name, Stack: l.Name, Constraint: constraint})
				}
			}
		}
	}
	return uses, nil
}

// constraints has an entry for each way in which a stack calls a module.
func constraints(l run.Ledger, host, module string) (all []string) {
	for _, call := range lo.FromPtr(l.Last).Spec.Modules {
		if name, constraint, ours := called(call, host); ours && name == module && !slices.Contains(all, constraint) {
			all = append(all, constraint)
		}
	}
	return all
}
