package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/migrate"
	"github.com/stepform/stepform/internal/stack"
)

type newDocument struct {
	Service string     `json:"service"`
	Stacks  []newStack `json:"stacks"`
	generated
}

type newStack struct {
	Path  string      `json:"path"`
	State stack.State `json:"state"`
}

type newOptions struct {
	service, template  string
	environments, sets []string
}

func newCommand(a *app) *cobra.Command {
	g := &generator{app: a}
	var o newOptions
	cmd := &cobra.Command{
		Use:   "new [SERVICE]",
		Short: "Create a service's stacks from the repository's template",
		Long: "Copy the template directory once for each environment, staging and production unless it says otherwise,\n" +
			"and check that each new stack has a state of its own. On a terminal it asks for what flags leave out.",
		Example: "  stepform new billing --set team=payments",
		Args:    takes(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			o.service = strings.TrimSpace(strings.Join(args, ""))
			return g.newService(cmd.Context(), o)
		},
	}
	g.flags(cmd)
	cmd.Flags().StringVar(&o.template, "template", migrate.DefaultTemplate, "copy `DIR`, given from the repository's root")
	cmd.Flags().StringSliceVar(&o.environments, "environment", nil, "create only the environment `NAME` (may be repeated)")
	cmd.Flags().StringArrayVar(&o.sets, "set", nil, "give one of the template's inputs, as `NAME=VALUE` (may be repeated)")
	return cmd
}

func (g *generator) newService(ctx context.Context, o newOptions) error {
	given := map[string]string{}
	for _, pair := range o.sets {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return usagef("--set takes NAME=VALUE, and got %q", pair)
		}
		given[strings.TrimSpace(name)] = value
	}
	if err := g.open(ctx); err != nil {
		return err
	}
	dir := stack.CleanName(o.template)
	if inside, err := filepath.Rel(g.Root, o.template); err == nil && filepath.IsLocal(inside) {
		dir = filepath.ToSlash(inside)
	}
	template, err := migrate.LoadTemplate(g.Root, dir)
	if err != nil {
		return err
	}
	before, err := g.Stacks(ctx, g.Config, nil)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(before.Stacks, func(s stack.Stack) bool { return git.Within(s.Dir, dir) }) {
		return fmt.Errorf("the template %s would itself be planned as a stack: move it below a directory named templates, or exclude it in stepform.yaml", dir)
	}
	if err := template.CheckGiven(given); err != nil {
		return err
	}
	if err := g.askFor(&o.service, template, given); err != nil {
		return err
	}
	service, err := template.Render(o.service, o.environments, given)
	if err != nil {
		return err
	}
	if err := g.refuseOccupied(service); err != nil {
		return err
	}
	d := newDocument{Service: o.service, generated: generated{Warnings: service.Warnings}}
	d.Next = []nextStep{{"git add " + strings.Join(service.Stacks, " "), "and commit, or open a pull request"}, planStep}
	added, err := g.addStacks(ctx, before, service.Stacks, service.Files, &d.generated)
	if err != nil {
		return err
	}
	var rows [][]string
	for _, s := range added {
		state := cmp.Or(s.State.Key, s.State.Address)
		if s.State.Kept {
			state = "kept by Stepform"
		}
		d.Stacks, rows = append(d.Stacks, newStack{s.Name, s.State}), append(rows, []string{safe(s.Name), safe(state)})
	}
	g.result(d, func(v *screen) {
		v.Table([]string{"STACK", "STATE"}, rows)
		v.Linef("")
		d.write(v)
	})
	return nil
}

// refuseOccupied keeps a template from being mixed into a stack whose files have other names.
func (g *generator) refuseOccupied(service migrate.Service) error {
	for _, dir := range service.Stacks {
		entries, _ := os.ReadDir(filepath.Join(g.Root, dir))
		for _, entry := range entries {
			name := dir + "/" + entry.Name()
			ours := slices.ContainsFunc(service.Files, func(f migrate.File) bool { return f.Path == name })
			if !ours && !g.options.Force && slices.Contains([]string{".tf", ".tofu"}, filepath.Ext(name)) {
				return fmt.Errorf("nothing was written, because %s is already a stack, with %s: pass --force to write into it", dir, entry.Name())
			}
		}
	}
	return nil
}

// askFor asks on a terminal for what the flags left out.
func (g *generator) askFor(service *string, template *migrate.Template, given map[string]string) (err error) {
	if g.json || !g.view().Terminal() || !g.keyboard.Attended() {
		if *service == "" {
			return usagef("SERVICE is missing: the usage is stepform new SERVICE")
		}
		return nil
	}
	checkName := func(name string) error { return migrate.CheckName("a service", name) }
	if *service == "" {
		*service, err = g.askLine("What is the service called?", nil, checkName)
	}
	err = cmp.Or(err, checkName(*service))
	for _, input := range template.Inputs {
		if _, ok := given[input.Name]; !ok && err == nil {
			given[input.Name], err = g.askLine(cmp.Or(input.Prompt, input.Name+":"), input.Default, input.Check)
		}
	}
	return err
}

func (g *generator) askLine(question string, fallback *string, check func(string) error) (string, error) {
	v := g.view()
	if question = v.Paint(toneStrong, safe(question)); fallback != nil {
		question += " [" + safe(*fallback) + "]"
	}
	for {
		_, _ = fmt.Fprint(v, question+" ")
		line, typed, err := g.keyboard.Line(time.Second)
		for !typed && err == nil {
			line, typed, err = g.keyboard.Line(time.Second)
		}
		switch line = strings.TrimSpace(line); {
		case err != nil:
			v.Linef("")
			return "", errors.New("there was no answer, and nothing was written")
		case line == "" && fallback != nil:
			return *fallback, nil
		case line == "":
		case check(line) == nil:
			return line, nil
		default:
			v.Linef("%s.", safe(check(line).Error()))
		}
	}
}
