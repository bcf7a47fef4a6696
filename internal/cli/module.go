package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/registry"
	"github.com/stepform/stepform/internal/text"
)

func moduleCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "module", Short: "List, show and publish the registry's modules"}
	parent(cmd, (*cobra.Command).Help)
	cmd.AddCommand(&cobra.Command{
		Use:   "list",
		Short: "List the modules that you may read",
		Args:  takes(0),
		RunE:  a.connected(listModules),
	}, &cobra.Command{
		Use:     "show MODULE [VERSION]",
		Short:   "Show a module's versions, inputs and outputs, and the stacks that use it",
		Example: "  stepform module show acme/vpc/aws",
		Args:    takes(1, "MODULE"),
		RunE:    a.connected(showModule),
	}, modulePublishCommand(a))
	return cmd
}

func listModules(ctx context.Context, s *session, _ []string) error {
	all, err := s.client.Modules(ctx)
	return s.resultOf(all, err, func(v *screen) {
		var rows [][]string
		for _, m := range all.Modules {
			rows = append(rows, []string{safe(m.Name), safe(cmp.Or(m.Latest, "none yet")), clock(m.Published)})
		}
		v.TableOr("There is no module that you may read. They are declared under registry in deployment.yaml.",
			[]string{"MODULE", "LATEST", "PUBLISHED"}, rows)
	})
}

func showModule(ctx context.Context, s *session, args []string) error {
	d, err := s.client.Module(ctx, api.ModuleVersion{Module: args[0], Version: lo.NthOr(args, 1, "")})
	return s.resultOf(d, err, func(v *screen) { printModule(v, d) })
}

func printModule(v *screen, d api.RegistryDetail) {
	if d.Shown == nil {
		v.Linef("%s has no version yet.", v.Paint(toneStrong, safe(d.Name)))
	} else {
		v.Linef("%s\n\n%s", v.Paint(toneStrong, safe(d.Name+" "+d.Shown.Version)), indented(strings.TrimSpace(d.Usage)))
	}
	brief := func(text string) string { return safe(strings.Join(strings.Fields(text), " ")) }
	var inputs, outputs, versions, uses, problems [][]string
	for _, input := range d.Inputs {
		value := cmp.Or(brief(input.Default), "(sensitive)")
		if input.Required {
			value = "(required)"
		}
		inputs = append(inputs, []string{safe(input.Name), brief(input.Type), value, brief(input.Description)})
	}
	for _, output := range d.Outputs {
		outputs = append(outputs, []string{safe(output.Name), brief(output.Description)})
	}
	for _, version := range d.Versions {
		from := "uploaded by " + safe(version.Actor)
		if version.Tag != "" {
			from = safe(version.Tag) + " at " + shortCommit(version.Commit)
		}
		versions = append(versions, []string{safe(version.Version), clock(version.Published), from})
	}
	for _, use := range d.UsedBy {
		uses = append(uses, []string{safe(use.Stack), safe(use.Repository), safe(cmp.Or(use.Constraint, "any"))})
	}
	for _, p := range d.Problems {
		problems = append(problems, []string{safe(p.Tag), safe(p.Problem)})
	}
	table := func(rows [][]string, header ...string) {
		if len(rows) > 0 {
			v.Linef("")
			v.Table(header, rows)
		}
	}
	table(inputs, "INPUT", "TYPE", "DEFAULT", "DESCRIPTION")
	table(outputs, "OUTPUT", "DESCRIPTION")
	table(versions, "VERSION", "PUBLISHED", "FROM")
	table(uses, "USED BY", "REPOSITORY", "CONSTRAINT")
	table(problems, "TAG NOT PUBLISHED", "WHY")
}

func modulePublishCommand(a *app) *cobra.Command {
	var dryRun bool
	cmd := &cobra.Command{
		Use:   "publish MODULE VERSION [PATH]",
		Short: "Publish a directory or a .tar.gz as a version, which never changes",
		Long: "Publish a directory, by default the current one, or a .tar.gz as a version of a module.\n" +
			"State, saved plans and .terraform are left out, as is what Git ignores in a directory.\n" +
			fmt.Sprintf("The limits are %d MiB packed, %d MiB unpacked and %d files.", archive.MaxModulePacked>>20, archive.MaxModuleUnpacked>>20, archive.MaxModuleFiles),
		Example: "  stepform module publish acme/vpc/aws 1.2.0 modules/vpc",
		Args:    takes(1, "MODULE", "VERSION"),
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			files, err := readModule(ctx, lo.NthOr(args, 2, "."))
			if err != nil {
				return err
			}
			// A version cannot be removed, and this is more often the root of a repository than a module.
			if len(args) < 3 && !files.HasRoot() {
				return errors.New("the current directory has no .tf or .tofu file: name the module's directory, or . if it has only submodules")
			}
			packed, err := files.Pack()
			if err != nil {
				return err
			}
			version := api.ModuleVersion{Module: args[0], Version: args[1]}
			if dryRun {
				return rehearsePublish(ctx, s, version, files)
			}
			published, err := s.client.PublishModule(ctx, version, packed)
			return s.resultOf(published, err, func(v *screen) {
				if name := safe(published.Module + " " + published.Version); published.Created {
					v.Linef("Published %s, with %s.", name, text.Plural(len(files), "file"))
				} else {
					v.Linef("%s was published already, with the same files.", name)
				}
			})
		}),
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "check the version and list its files, and publish nothing")
	return cmd
}

func rehearsePublish(ctx context.Context, s *session, version api.ModuleVersion, files archive.Module) error {
	if err := s.client.MayPublishModule(ctx, version); err != nil {
		return err
	}
	module, err := s.client.Module(ctx, api.ModuleVersion{Module: version.Module})
	if err != nil {
		return err
	}
	digests := lo.Associate(module.Versions, func(v api.RegistryVersion) (string, string) { return v.Version, v.Digest })
	if err := registry.Accepts(module.Name, digests, version.Version, files); err != nil {
		return err
	}
	return s.result(struct {
		Digest string   `json:"digest"`
		Files  []string `json:"files"`
	}{files.Digest(), files.Names()}, func(v *screen) {
		v.Linef("%s would be published:", text.Plural(len(files), "file"))
		for _, name := range files.Names() {
			v.Linef("  %s", safe(name))
		}
	})
}

func readModule(ctx context.Context, path string) (archive.Module, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("reading the module: %w", err)
	}
	defer f.Close()
	if info, err := f.Stat(); err == nil && info.IsDir() {
		return git.ModuleOnDisk(ctx, path)
	}
	files, err := archive.ReadModule(f)
	return files.Unwrapped(), err
}
