package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/discover"
	"github.com/stepform/stepform/internal/migrate"
	"github.com/stepform/stepform/internal/policy/opa"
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
		Long: "NewSurvey at the repository's stacks, engine, remote and policies, write a short stepform.yaml and\n" +
			"deployment.yaml, and say what to do next. A file that exists is kept, unless --force is given.",
		Args: takes(0),
		RunE: func(cmd *cobra.Command, _ []string) error { return g.initialize(cmd.Context(), starter) },
	}
	g.flags(cmd)
	cmd.Flags().BoolVar(&starter, "starter", false, "also write a template for stepform new, in "+migrate.DefaultTemplate)
	return cmd
}

func (g *generator) initialize(ctx context.Context, starter bool) error {
	if err := g.open(ctx); err != nil {
		return err
	}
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
	g.result(d, d.write)
	return nil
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
	var backends []string
	for _, kind := range slices.Sorted(maps.Keys(d.Found.Backends)) {
		backends = append(backends, fmt.Sprintf("%s (%d)", kind, d.Found.Backends[kind]))
	}
	var rows [][]string
	for _, row := range [][]string{
		{"Stacks:", text.List(d.Found.Stacks, 4)}, {"Engine:", cmp.Or(d.Found.Engine, "not named, so whichever is installed")}, {"Backends:", strings.Join(backends, ", ")},
		{"Repository:", d.Found.Remote.Name + " (" + d.Found.Remote.Provider + ")"}, {"Policies:", strings.Join(d.Found.Policies, ", ")},
	} {
		if row[1] == "" {
			row[1] = "none found"
		}
		rows = append(rows, []string{row[0], safe(row[1])})
	}
	v.Linef("%s\n", strings.Join(columns(rows), "\n"))
	for _, name := range d.Kept {
		v.Linef("Kept %s, which --force would replace.", name)
	}
	d.generated.write(v)
}
