package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/migrate"
	"github.com/stepform/stepform/internal/migrate/adopt"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

type adoptDocument struct {
	adopt.Report
	generated
}

const exampleRules = `rules:
  - tags: {Service: "{service}", Environment: "{environment}"}
  - follow: true # an untagged resource goes with the one that it refers to`

func adoptCommand(a *app) *cobra.Command {
	g := &generator{app: a}
	var o adopt.Options
	var rules string
	var strict bool
	cmd := &cobra.Command{
		Use:   "adopt PATH...",
		Short: "Split generated configuration into stacks that import it",
		Long: "Split what terraformer or `terraform plan -generate-config-out` wrote into a stack for each service and\n" +
			"environment, with import blocks. PATH is a .tf file, or a directory to search. Ids come from the import\n" +
			"blocks and terraform.tfstate files found there, or from --state and --ids. A rules file looks like this:\n\n" + indented(exampleRules),
		Example: "  stepform adopt ../generated --rules adopt.yaml --dry-run\n  stepform adopt ../generated.tf --ids ../ids.csv",
		Args:    takes(anyNumber, "PATH"),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if _, err := os.Stat(rules); err != nil && !cmd.Flags().Changed("rules") {
				rules = filepath.Join(g.Root, rules)
			}
			if o.Rules, err = adopt.LoadRules(rules); errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("there is no rules file at %s: name one with --rules, or start from this:\n\n%s", rules, indented(exampleRules))
			} else if err != nil {
				return err
			}
			o.Paths, o.ReportDir = args, stack.CleanName(o.ReportDir)
			return g.adopt(cmd.Context(), o, strict)
		},
	}
	g.attach(cmd)
	cmd.Flags().StringVar(&rules, "rules", "adopt.yaml", "place resources by the rules in `FILE`")
	cmd.Flags().StringArrayVar(&o.States, "state", nil, "take ids and values from the state `FILE` (may be repeated)")
	cmd.Flags().StringArrayVar(&o.IDs, "ids", nil, "take ids from `FILE`: CSV, or import blocks in a .tf file (may be repeated)")
	cmd.Flags().StringVar(&o.ReportDir, "report", "adopt-report", "write the report in `DIR`, given from the repository's root")
	cmd.Flags().BoolVar(&strict, "strict", false, "fail, and write nothing, if a resource that no rule skips is set aside")
	return cmd
}

func (g *generator) adopt(ctx context.Context, o adopt.Options, strict bool) error {
	before, err := g.Stacks(ctx, g.Config, nil)
	if err != nil {
		return err
	}
	// Generated files that lie in the working copy pass for stacks, and are not the repository's.
	before.Stacks = slices.DeleteFunc(before.Stacks, func(s stack.Stack) bool { return adopt.IsInput(o.Paths, path.Join(g.Root, s.Dir)) })
	backend := migrate.FindBackend(g.Root, before)
	o.Backend = func(dir string) (string, error) {
		if backend.Used && !backend.Shared {
			return "", errors.New("the repository's stacks have no one backend to copy: give backend and backend_config in the rules file")
		}
		return backend.Block(dir), nil
	}
	result, err := adopt.Split(o)
	if err != nil {
		return err
	}
	d := adoptDocument{Report: result.Report}
	if d.Warnings, err = result.Compare(g.Root); err != nil {
		return err
	}
	if left := d.Unplaced(); len(left) > 0 && strict {
		return fmt.Errorf("nothing was written, because %s would be in no stack: %s\nTo see why, pass --dry-run in place of --strict", text.Plural(len(left), "resource"), safe(text.List(left, 10)))
	} else if len(left) > 0 {
		d.Warnings = append(d.Warnings, fmt.Sprintf("no stack manages %s: %s", text.Plural(len(left), "resource"), text.List(left, 3)))
	}
	if slices.ContainsFunc(o.Paths, func(name string) bool { return adopt.IsInput([]string{g.Root}, name) }) {
		d.Warnings = append(d.Warnings, "the generated files are in the working copy: do not commit them, since they can hold secrets and would be planned as stacks")
	}
	dirs := lo.Map(d.Stacks, func(s adopt.Stack, _ int) string { return s.Path })
	report := path.Join(o.ReportDir, adopt.ReportFile)
	d.Next = []nextStep{{"less " + report, "read what became of each resource"}, {"stepform validate", "check the stacks, and then commit them"},
		{planStep.Command, "each plan should only import"}}
	if _, err := g.addStacks(ctx, before, dirs, result.Files, &d.generated); err != nil {
		return err
	}
	return g.result(d, func(v *screen) { d.write(v, report) })
}

func (d adoptDocument) write(v *screen, report string) {
	const most = 20
	for _, t := range d.Findings() {
		shown := t.Rows
		// A dry run writes no report to look the rest up in.
		if !d.DryRun {
			shown = text.First(shown, most)
		}
		for _, row := range shown {
			for i := range row {
				row[i] = safe(row[i])
			}
		}
		if len(shown) == 0 {
			continue
		}
		v.Linef("%s", v.Paint(toneStrong, fmt.Sprintf("%s (%d)", t.Title, len(t.Rows))))
		v.Table(strings.Split(strings.ToUpper(strings.Join(t.Header, ",")), ","), shown)
		if more := len(t.Rows) - len(shown); more > 0 {
			v.Linef("and %d more, in %s", more, safe(report))
		}
		v.Linef("")
	}
	v.Linef("Of %s, %d placed in %s and %d set aside.", text.Plural(d.Resources, "resource"), len(d.Placed), text.Plural(len(d.Stacks), "stack"), len(d.SetAside))
	if len(d.Agreed) > 0 {
		v.Linef("%s matched several rules that agree.", text.Plural(len(d.Agreed), "resource"))
	}
	d.generated.write(v)
}
