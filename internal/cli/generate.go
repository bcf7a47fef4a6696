package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/migrate"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// generator is what init, new, adopt and import share: a working copy to add files to.
type generator struct {
	*app
	migrate.WorkingCopy
	options migrate.WriteOptions
}

// generated is the part of their documents that they share.
type generated struct {
	DryRun   bool             `json:"dry_run"`
	Files    []migrate.Change `json:"files"`
	Warnings []string         `json:"warnings"`
	Next     []nextStep       `json:"next"`
}

type nextStep struct {
	Command string `json:"command"`
	Purpose string `json:"purpose"`
}

var planStep = nextStep{"stepform run --plan-only", "see what the committed stacks would change"}

// attach gives a command the shared flags, and has the working copy opened before it runs.
func (g *generator) attach(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&g.options.DryRun, "dry-run", false, "say what would be written, and write nothing")
	cmd.Flags().BoolVar(&g.options.Force, "force", false, "replace files that exist with other content")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) (err error) {
		g.WorkingCopy, err = migrate.Open(cmd.Context(), cmp.Or(g.repo, "."))
		return cmp.Or(err, g.NoRepo)
	}
}

// addStacks writes files, once discovery has shown that each of dirs will be a stack with a state of its own.
func (g *generator) addStacks(ctx context.Context, before stack.Catalog, dirs []string, files []migrate.File, d *generated) ([]stack.Stack, error) {
	if _, err := migrate.Write(g.Root, files, migrate.WriteOptions{DryRun: true, Force: g.options.Force}); err != nil {
		return nil, err
	}
	after, err := g.Stacks(ctx, g.Config, files)
	if err != nil {
		return nil, err
	}
	added, warnings, err := migrate.CheckStacks(before, after, dirs)
	if err != nil {
		return nil, fmt.Errorf("nothing was written:\n%s", indented(err.Error()))
	}
	d.Warnings = append(d.Warnings, warnings...)
	return added, g.write(files, d)
}

func (g *generator) write(files []migrate.File, d *generated) error {
	changes, err := migrate.Write(g.Root, files, g.options)
	if d.DryRun, d.Files, d.Warnings = g.options.DryRun, list(changes), list(d.Warnings); err == nil {
		g.warnAll(d.Warnings)
	}
	return err
}

func (d generated) write(v *screen) {
	verbs := map[migrate.Action]string{migrate.Create: "Created", migrate.Replace: "Replaced", migrate.Unchanged: "Unchanged:"}
	if d.DryRun {
		verbs[migrate.Create], verbs[migrate.Replace] = "Would create", "Would replace"
	}
	for _, action := range []migrate.Action{migrate.Create, migrate.Replace, migrate.Unchanged} {
		names := lo.FilterMap(d.Files, func(c migrate.Change, _ int) (string, bool) { return c.Path, c.Action == action })
		if len(names) > 0 {
			v.Linef("%s %s.", verbs[action], safe(text.List(names, 6)))
		}
	}
	if d.DryRun {
		v.Linef("This was a dry run, and nothing was written.")
		return
	}
	var rows [][]string
	for _, step := range d.Next {
		rows = append(rows, []string{"  " + safe(step.Command), v.Paint(toneFaint, safe(step.Purpose))})
	}
	v.Linef("\n%s\n%s", v.Paint(toneStrong, "Next:"), strings.Join(columns(rows), "\n"))
}

// importRun is what the import commands share: the checks, the writing and the report.
type importRun struct {
	generator
	tool string
	// branch is the one that Stepform will deploy, and origin is empty without a remote.
	branch, origin string
	// edits are changes that a flag of their own has allowed, so they need no --force.
	edits  []migrate.File
	report importReport
}

type importReport struct {
	DryRun bool             `json:"dry_run"`
	Files  []migrate.Change `json:"files"`
	// Config is the text of stepform.yaml, and Stacks are all that it gives. Flows are the import's own.
	Config     string           `json:"config"`
	Stacks     []importedStack  `json:"stacks"`
	Flows      []string         `json:"flows"`
	NotCarried repoconfig.Notes `json:"not_carried"`
	// Warnings has what stepform validate will say.
	Warnings []string `json:"warnings"`

	Workspaces []migrate.Workspace `json:"workspaces,omitempty"`
	Store      string              `json:"store,omitempty"`
	Secrets    []migrate.Secret    `json:"secrets,omitempty"`
	Readers    []migrate.Reader    `json:"readers,omitempty"`
	Error      string              `json:"error,omitempty"`
}

type importedStack struct {
	Path string `json:"path"`
}

// attach is as a generator's, except that an import may work outside Git.
func (im *importRun) attach(cmd *cobra.Command) {
	cmd.PreRunE = im.open
	cmd.Flags().BoolVar(&im.options.DryRun, "dry-run", false, "show what would be done, and change nothing")
	cmd.Flags().BoolVar(&im.options.Force, "force", false, "merge into an existing stepform.yaml, and replace the import's other files")
}

func (im *importRun) branchFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&im.branch, "branch", "", "the `BRANCH` that Stepform will deploy (default: the repository's main one)")
}

func (im *importRun) open(cmd *cobra.Command, _ []string) (err error) {
	ctx := cmd.Context()
	if im.WorkingCopy, err = migrate.Open(ctx, cmp.Or(im.repo, ".")); err == nil && im.Repo != nil {
		im.branch, im.origin = cmp.Or(im.branch, im.Repo.MainBranch(ctx)), im.Repo.Origin(ctx)
	}
	im.branch = cmp.Or(im.branch, "main")
	return err
}

// finish checks a result, calls before if nothing stands in the way, and then
// writes the files. What they describe thus never exists only in part.
func (im *importRun) finish(ctx context.Context, result migrate.Import, before func() error) error {
	im.report.DryRun, im.report.NotCarried = im.options.DryRun, list(result.Notes)
	files, config, err := result.Render(im.tool, im.Config, im.options.Force)
	if err != nil {
		return err
	}
	im.report.Config, im.report.Flows = string(config), list(slices.Sorted(maps.Keys(result.Config.Flows)))
	all := slices.Concat(files, im.edits)
	if err := im.rehearse(ctx, all); err != nil {
		return err
	}
	_, err = migrate.Write(im.Root, files, migrate.WriteOptions{DryRun: true, Force: im.options.Force})
	if taken, ok := errors.AsType[*migrate.ExistsError](err); ok && slices.Contains(taken.Paths, repoconfig.FileName) {
		err = fmt.Errorf("%w (%s is then merged, and keeps its other settings)", err, repoconfig.FileName)
	}
	if err == nil && before != nil {
		if err = before(); err != nil {
			err = fmt.Errorf("%w\nNo file was written: run the import again, and it goes on from here", err)
		}
	}
	if err == nil {
		im.report.Files, err = migrate.Write(im.Root, all, migrate.WriteOptions{DryRun: im.options.DryRun, Force: true})
	}
	if im.report.Files = list(im.report.Files); err != nil {
		im.report.Error = err.Error()
	}
	if im.document = im.report; err == nil || im.options.DryRun {
		return cmp.Or(err, im.result(im.report, im.report.write))
	}
	return err
}

// rehearse does what stepform validate will, as if the files were written.
func (im *importRun) rehearse(ctx context.Context, files []migrate.File) error {
	catalog, err := im.Stacks(ctx, nil, files)
	if err != nil {
		return fmt.Errorf("nothing was written, because the result would not be valid: %w", err)
	}
	var v validation
	v.stacks(catalog, nil)
	im.report.Warnings = list(append(v.Errors, v.Warnings...))
	im.report.Stacks = lo.Map(catalog.Stacks, func(s stack.Stack, _ int) importedStack { return importedStack{s.Name} })
	return nil
}

func (r importReport) write(v *screen) {
	if r.DryRun {
		v.Linef("%s\n%s\n", v.Paint(toneStrong, repoconfig.FileName+" would be:"), indented(r.Config))
	}
	r.writeHCP(v)
	if len(r.NotCarried) > 0 {
		v.Linef("%s", v.Paint(toneStrong, "Not carried:"))
		for _, note := range r.NotCarried {
			v.Linef("  %s\n    %s", safe(text.List(note.Where, 20)), safe(note.What))
		}
		v.Linef("")
	}
	if len(r.Warnings) > 0 {
		v.Linef("%s\n%s\n", v.Paint(toneCaution, "`stepform validate` will report:"), indented(strings.Join(r.Warnings, "\n")))
	}
	v.Linef("With the import, the repository has %s.", text.Plural(len(r.Stacks), "stack"))
	if len(r.Flows) > 0 {
		v.Linef("It gives %s: %s.", text.Plural(len(r.Flows), "flow"), safe(text.List(r.Flows, 10)))
	}
	generated{DryRun: r.DryRun, Files: r.Files, Next: []nextStep{
		{"git add -A && git commit", "after reading the files"},
		{"stepform run --plan-only", "compare the plans with the old tool's"},
	}}.write(v)
}
