package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/migrate"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// generator is what init, new and adopt share: a working copy to add files to.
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

func (g *generator) flags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&g.options.DryRun, "dry-run", false, "say what would be written, and write nothing")
	cmd.Flags().BoolVar(&g.options.Force, "force", false, "replace files that exist with other content")
}

func (g *generator) open(ctx context.Context) (err error) {
	g.WorkingCopy, err = migrate.Open(ctx, cmp.Or(g.repo, "."))
	return cmp.Or(err, g.NoRepo)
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
		var names []string
		for _, change := range d.Files {
			if change.Action == action {
				names = append(names, change.Path)
			}
		}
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
