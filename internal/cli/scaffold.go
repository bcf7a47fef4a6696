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

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/discover"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/migrate"
	"github.com/stepform/stepform/internal/policy/opa"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

type initDocument struct {
	Found migrate.Survey `json:"found"`
	generated
	// Kept are the files that exist with other content.
	Kept []string `json:"kept"`
}

func initCommand(a *app) *cobra.Command {
	g := &generator{app: a}
	var starter bool
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write starting configuration files for this repository",
		Long: "Look at the repository's stacks, engine, remote and policies, write a short stepform.yaml and\n" +
			"deployment.yaml, and say what to do next. A file that exists is kept, unless --force is given.",
		Args: takes(0),
		RunE: func(cmd *cobra.Command, _ []string) error { return g.initialize(cmd.Context(), starter) },
	}
	g.attach(cmd)
	cmd.Flags().BoolVar(&starter, "starter", false, "also write a template for stepform new, in "+migrate.DefaultTemplate)
	return cmd
}

func (g *generator) initialize(ctx context.Context, starter bool) error {
	if g.options.Force {
		g.Config = nil
	}
	catalog, err := g.Stacks(ctx, g.Config, nil)
	if err != nil {
		return err
	}
	listing, err := g.Repo.Unignored(ctx)
	if err != nil {
		return err
	}
	found := migrate.NewSurvey(g.Root, listing, catalog, g.Repo.Origin(ctx))
	found.Email = g.Repo.UserEmail(ctx)
	var warnings []string
	// Rego that does not compile would block every plan.
	if set := discover.PoliciesIn(g.Root, found.Policies); len(found.Policies) > 0 {
		if _, err := opa.Validate(set); err != nil {
			warnings = append(warnings, fmt.Sprintf("the policies in %s are not turned on: %v", strings.Join(found.Policies, ", "), err))
			found.Policies = []string{}
		}
	}
	files := []migrate.File{{Path: repoconfig.FileName, Content: found.RepositoryFile()}, {Path: deploymentFile, Content: found.DeploymentFile()}}
	if text, _ := os.ReadFile(filepath.Join(g.Root, deploymentFile)); kubernetesManifest.Match(text) {
		files[1].Path = "stepform-" + deploymentFile
		warnings = append(warnings, deploymentFile+" belongs to Kubernetes, so the deployment is in "+files[1].Path+": name it with --config")
	}
	_, noTemplate := os.Stat(filepath.Join(g.Root, migrate.DefaultTemplate))
	if starter {
		files = append(files, migrate.Starter(migrate.FindBackend(g.Root, catalog))...)
	}
	d := initDocument{Found: found, Kept: []string{}}
	_, err = migrate.Write(g.Root, files, migrate.WriteOptions{DryRun: true, Force: g.options.Force})
	if taken, ok := errors.AsType[*migrate.ExistsError](err); ok {
		d.Kept, files = taken.Paths, slices.DeleteFunc(files, func(f migrate.File) bool { return slices.Contains(taken.Paths, f.Path) })
	}
	var check validation
	check.stacks(catalog, nil)
	d.Warnings, d.Next = slices.Concat(warnings, check.Errors, check.Warnings), firstSteps(found, starter || noTemplate == nil)
	if err := g.write(files, &d.generated); err != nil {
		return err
	}
	return g.result(d, d.write)
}

func firstSteps(found migrate.Survey, hasTemplate bool) (steps []nextStep) {
	if found.Atlantis != "" {
		steps = append(steps, nextStep{"stepform import atlantis --force", "merge the projects of " + found.Atlantis + " into " + repoconfig.FileName})
	}
	if len(found.Cloud) > 0 {
		steps = append(steps, nextStep{"stepform import hcp ORGANIZATION --force", "bring over the settings and state of " + text.List(found.Cloud, 2)})
	}
	if hasTemplate {
		steps = append(steps, nextStep{"stepform new SERVICE", "create a service's stacks from " + migrate.DefaultTemplate})
	} else {
		steps = append(steps, nextStep{"stepform init --starter", "write a template for new services"})
	}
	if len(found.Stacks) == 0 {
		steps = append(steps, nextStep{"stepform adopt --help", "bring in resources that were made by hand"})
	}
	steps = append(steps, nextStep{"stepform validate", "check the files, and then commit them"}, planStep)
	if found.Remote.Provider == deployment.ProviderGitHub {
		steps = append(steps, nextStep{"stepform setup github --secret " + found.Remote.App, "create the GitHub App, when the team is to use it"})
	}
	return steps
}

func (d initDocument) write(v *screen) {
	backends := lo.MapToSlice(d.Found.Backends, func(kind string, n int) string { return fmt.Sprintf("%s (%d)", kind, n) })
	slices.Sort(backends)
	var rows [][]string
	for _, row := range [][]string{
		{"Stacks:", text.List(d.Found.Stacks, 4)}, {"Engine:", cmp.Or(d.Found.Engine, "not named, so whichever is installed")}, {"Backends:", strings.Join(backends, ", ")},
		{"Repository:", d.Found.Remote.Name + " (" + d.Found.Remote.Provider + ")"}, {"Policies:", strings.Join(d.Found.Policies, ", ")},
	} {
		rows = append(rows, []string{row[0], safe(cmp.Or(row[1], "none found"))})
	}
	v.Linef("%s\n", strings.Join(columns(rows), "\n"))
	for _, name := range d.Kept {
		v.Linef("Kept %s, which --force would replace.", name)
	}
	d.generated.write(v)
}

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
	g.attach(cmd)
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
	return g.result(d, func(v *screen) {
		v.Table([]string{"STACK", "STATE"}, rows)
		v.Linef("")
		d.write(v)
	})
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
	if g.json || !g.view().terminal || !g.keyboard.Attended() {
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
