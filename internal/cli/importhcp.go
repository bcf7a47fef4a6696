package cli

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/migrate/importer"
	"github.com/stepform/stepform/internal/text"
)

func importHCPCommand(a *app) *cobra.Command {
	var o importer.HCPOptions
	var host string
	var noState bool
	im := &importRun{app: a, tool: "HCP Terraform"}
	cmd := &cobra.Command{
		Use:   "hcp ORGANIZATION",
		Short: "Bring in workspaces of HCP Terraform, with variables and state",
		Long: "Make stacks of the workspaces that belong to this repository, with their variables and state.\n" +
			"State goes to the embedded store, or to the deployment of --server. Nothing changes in the organization.\n" +
			"The token comes from TF_TOKEN_<host>, TFE_TOKEN or the credentials that `terraform login` saved.",
		Args: takes(0, "ORGANIZATION"),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
			if err := im.open(ctx); err != nil {
				return err
			}
			if im.Repo == nil {
				return im.NoRepo
			}
			client, err := connectHCP(host, args[0])
			if err != nil {
				return err
			}
			o.Tree, o.Origin, o.Branch = os.DirFS(im.Root), im.origin, im.branch
			o.Ignored = func(path string) bool {
				ignored, _ := git.Ignores(ctx, im.Root, path)
				return ignored
			}
			result, err := client.Convert(ctx, o)
			if err != nil {
				return fmt.Errorf("%w\nNothing was written", err)
			}
			im.edits = result.Edits
			im.report.Workspaces, im.report.Secrets, im.report.Readers = result.Workspaces, result.Secrets, result.Readers
			if noState {
				result.Notes.Addf(args[0], "no state was copied, so a plan would create everything again: import without --no-state before the first run")
				return im.finish(ctx, result.Result, nil)
			}
			return im.finish(ctx, result.Result, func() error { return im.copyStates(ctx, client) })
		},
	}
	im.flags(cmd)
	im.branchFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&host, "hostname", "", "read from `HOST` (or TFE_HOSTNAME; default: "+importer.DefaultHCPHost+")")
	flags.StringArrayVar(&o.Only, "workspace", nil, "import only the workspaces that match `PATTERN`; may be repeated")
	flags.StringToStringVar(&o.Map, "map", nil, "say which directory a workspace runs, as `WORKSPACE=DIR`")
	flags.StringVar(&o.VCSRepo, "vcs-repo", "", "take the workspaces that follow `OWNER/NAME` (default: origin)")
	flags.BoolVar(&o.RemoveBlocks, "remove-cloud-blocks", false, "delete the cloud blocks and remote backends of the imported directories")
	flags.BoolVar(&noState, "no-state", false, "leave the states where they are")
	return cmd
}

func connectHCP(host, organization string) (*importer.HCPClient, error) {
	address, err := importer.ParseHCPAddress(cmp.Or(host, os.Getenv("TFE_ADDRESS"), os.Getenv("TFE_HOSTNAME"), os.Getenv("TF_CLOUD_HOSTNAME"), importer.DefaultHCPHost))
	if err != nil {
		return nil, err
	}
	token, err := importer.HCPToken(address.Host, os.Getenv)
	if err != nil {
		return nil, err
	}
	return importer.ConnectHCP(address, token, strings.TrimSpace(organization))
}

func (r importReport) writeHCP(v *screen) {
	if len(r.Workspaces) == 0 {
		return
	}
	var rows [][]string
	for _, w := range r.Workspaces {
		state := cmp.Or(w.State, "not copied")
		if r.DryRun && (state == importer.StateCopied || state == importer.StateUpdated) {
			state = "would be " + state
		}
		rows = append(rows, []string{safe(w.Name), safe(w.Stack), state})
	}
	v.Table([]string{"WORKSPACE", "STACK", "STATE"}, rows)
	if r.Store != "" {
		v.Linef("The states' store is %s.", safe(r.Store))
	}
	if rows = nil; len(r.Secrets) > 0 {
		v.Linef("\n%s", v.Paint(toneStrong, "Secrets to create, which the suggested rules name (previews get none unless a rule gives a preview value):"))
		for _, s := range r.Secrets {
			rows = append(rows, []string{safe(s.Variable), safe(s.Name), safe(text.List(s.Stacks, 3))})
		}
		v.Table([]string{"VARIABLE", "SECRET", "STACKS"}, rows)
	}
	if len(r.Readers) > 0 {
		v.Linef("\n%s", v.Paint(toneStrong, "Data sources to replace, since the outputs there will no longer change:"))
	}
	for _, reader := range r.Readers {
		v.Linef("  %s: %s reads %s", safe(reader.Where), safe(reader.Address), safe(cmp.Or(reader.Workspace, "a workspace")))
		if len(reader.Inputs) > 0 {
			v.Linef("    Declare these variables, and add to the entry of %s:\n      inputs:", safe(cmp.Or(reader.Stack, "the stack")))
		}
		for _, in := range reader.Inputs {
			v.Linef("        %s", safe(fmt.Sprintf("%s: {stack: %q, output: %s}  # var.%[1]s replaces %[4]s", in.Variable, in.Stack, in.Output, strings.Join(in.Replaces, ", "))))
		}
		if reader.Advice != "" {
			v.Linef("    Note: %s.", safe(reader.Advice))
		}
	}
	v.Linef("")
}
