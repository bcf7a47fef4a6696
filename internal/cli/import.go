package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/app/embedded"
	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/yamlfile"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/migrate"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

func importCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import",
		Short: "Convert what Atlantis, Terrakube or HCP Terraform has",
		Long: "Convert another tool's settings to stepform.yaml, and name each one that cannot be carried.\n" +
			"An import changes no existing file without --force, and can be run again.",
	}
	parent(cmd, func(*cobra.Command) error { return usagef("import needs one of atlantis, terrakube or hcp") })
	cmd.AddCommand(importAtlantisCommand(a), importTerrakubeCommand(a), importHCPCommand(a))
	return cmd
}

func importAtlantisCommand(a *app) *cobra.Command {
	var serverFile, id string
	im := &importRun{generator: generator{app: a}, tool: "Atlantis"}
	cmd := &cobra.Command{
		Use:   "atlantis [FILE]",
		Short: "Convert atlantis.yaml",
		Long: "Convert projects to stacks and workflows to flows, and suggest rules for deployment.yaml.\n" +
			"FILE defaults to the repository's atlantis.yaml.",
		Args: takes(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			in, err := im.atlantisInput(cmd.Context(), args, serverFile, id)
			if err != nil {
				return err
			}
			return im.importAtlantis(cmd.Context(), in)
		},
	}
	im.attach(cmd)
	im.branchFlag(cmd)
	cmd.Flags().StringVar(&serverFile, "server-config", "", "also read the Atlantis server's repos.yaml from `FILE`")
	cmd.Flags().StringVar(&id, "repo-id", "", "the repository's `ID` there, such as github.com/acme/infra (default: from origin)")
	return cmd
}

func (im *importRun) atlantisInput(ctx context.Context, args []string, serverFile, id string) (in migrate.AtlantisInput, err error) {
	in = migrate.AtlantisInput{Tree: os.DirFS(im.Root), RepoID: id, Branch: im.branch, Configured: im.Config != nil}
	if origin := im.origin; id == "" && origin != "" && !filepath.IsAbs(git.RemoteKey(origin)) {
		// Atlantis compares ids in the forge's own case.
		in.RepoID = git.RemoteKey(origin)
		host, name, _ := strings.Cut(in.RepoID, "/")
		if at := strings.LastIndex(strings.ToLower(origin), name); at >= 0 && at+len(name) <= len(origin) {
			in.RepoID = host + "/" + origin[at:at+len(name)]
		}
	}
	if serverFile != "" {
		data, err := bounded.ReadFile(serverFile, yamlfile.MaxSize)
		if err == nil {
			in.Server, err = migrate.ReadAtlantisServer(migrate.Source{Name: serverFile, Data: data}, in.RepoID)
		}
		if err != nil {
			return in, err
		}
	}
	in.File.Name = in.Server.ConfigFile()
	file := filepath.Join(im.Root, in.File.Name)
	if len(args) > 0 {
		in.File.Name, file = args[0], args[0]
	}
	in.File.Data, err = bounded.ReadFile(file, yamlfile.MaxSize)
	switch missing := errors.Is(err, fs.ErrNotExist) && len(args) == 0; {
	case missing && in.Server != nil:
		// The server's settings then apply to whatever it discovers.
		in.File.Data = []byte("version: 3")
		im.warnf("there is no %s, so only the server's settings are imported: if a hook generates that file, run the hook first", in.File.Name)
	case missing:
		return in, fmt.Errorf("there is no %s in %s: name the file, or run the hook that generates it", in.File.Name, im.Root)
	case err != nil:
		return in, err
	}
	// Whatever stepform.yaml is there now has no say in what Atlantis runs.
	catalog, err := im.Stacks(ctx, nil, nil)
	in.Found = lo.UniqMap(catalog.Stacks, func(s stack.Stack, _ int) string { return s.Dir })
	return in, err
}

// importAtlantis converts twice if discovery finds that stacks of the first result need their workspace listed.
func (im *importRun) importAtlantis(ctx context.Context, in migrate.AtlantisInput) error {
	result, err := migrate.ConvertAtlantis(in)
	if err != nil {
		return err
	}
	// A fault in the result is for finish to report.
	config, _ := migrate.Merge(nil, result.Config)
	catalog, _ := im.Stacks(ctx, config, result.Files)
	for _, s := range catalog.Stacks {
		if strings.Contains(s.Held, "reads terraform.workspace") {
			in.ReadWorkspace = append(in.ReadWorkspace, s.Dir)
		}
	}
	if len(in.ReadWorkspace) > 0 {
		if result, err = migrate.ConvertAtlantis(in); err != nil {
			return err
		}
	}
	return im.finish(ctx, result, nil)
}

func importTerrakubeCommand(a *app) *cobra.Command {
	var o migrate.TerrakubeOptions
	im := &importRun{generator: generator{app: a}, tool: "Terrakube"}
	cmd := &cobra.Command{
		Use:   "terrakube FILE...",
		Short: "Convert Terrakube templates to flows",
		Long: "Convert templates to flows of stepform.yaml, each named after its file.\n" +
			"A FILE is YAML, the same in base64, or the JSON in which Terrakube's API lists templates.",
		Args: takes(anyNumber, "FILE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			templates, err := migrate.ReadTerrakube(args)
			if err != nil {
				return err
			} else if len(templates) > 1 && o.Name+o.Match != "" {
				return usagef("--name and --stacks are for one template, and there are %d", len(templates))
			}
			result, err := migrate.ConvertTerrakube(templates, o)
			if err != nil {
				return err
			}
			return im.finish(cmd.Context(), result, nil)
		},
	}
	im.attach(cmd)
	cmd.Flags().StringVar(&o.Name, "name", "", "call the flow `NAME`, when there is one template")
	cmd.Flags().StringVar(&o.Match, "stacks", "", "give the flow to the stacks that match `PATTERN`, when there is one template")
	cmd.Flags().StringVar(&o.Commands, "commands", "", "read importCommands from the checkout in `DIR`")
	cmd.Flags().BoolVar(&o.Skip, "skip-unsupported", false, "leave out what has no equivalent, in place of refusing the templates")
	return cmd
}

func importHCPCommand(a *app) *cobra.Command {
	var o migrate.HCPOptions
	var host string
	var noState bool
	im := &importRun{generator: generator{app: a}, tool: "HCP Terraform"}
	cmd := &cobra.Command{
		Use:   "hcp ORGANIZATION",
		Short: "Bring in workspaces of HCP Terraform, with variables and state",
		Long: "Make stacks of the workspaces that belong to this repository, with their variables and state.\n" +
			"State goes to the embedded store, or to the deployment of --server. Nothing changes in the organization.\n" +
			"The token comes from TF_TOKEN_<host>, TFE_TOKEN or the credentials that `terraform login` saved.",
		Args: takes(0, "ORGANIZATION"),
		RunE: func(cmd *cobra.Command, args []string) error {
			ctx := cmd.Context()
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
				return im.finish(ctx, result.Import, nil)
			}
			return im.finish(ctx, result.Import, func() error { return im.copyStates(ctx, client) })
		},
	}
	im.attach(cmd)
	im.branchFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&host, "hostname", "", "read from `HOST` (or TFE_HOSTNAME; default: "+migrate.DefaultHCPHost+")")
	flags.StringArrayVar(&o.Only, "workspace", nil, "import only the workspaces that match `PATTERN`; may be repeated")
	flags.StringToStringVar(&o.Map, "map", nil, "say which directory a workspace runs, as `WORKSPACE=DIR`")
	flags.StringVar(&o.VCSRepo, "vcs-repo", "", "take the workspaces that follow `OWNER/NAME` (default: origin)")
	flags.BoolVar(&o.RemoveBlocks, "remove-cloud-blocks", false, "delete the cloud blocks and remote backends of the imported directories")
	flags.BoolVar(&noState, "no-state", false, "leave the states where they are")
	return cmd
}

func connectHCP(host, organization string) (*migrate.HCPClient, error) {
	address, err := migrate.ParseHCPAddress(cmp.Or(host, os.Getenv("TFE_ADDRESS"), os.Getenv("TFE_HOSTNAME"), os.Getenv("TF_CLOUD_HOSTNAME"), migrate.DefaultHCPHost))
	if err != nil {
		return nil, err
	}
	token, err := migrate.HCPToken(address.Host, os.Getenv)
	if err != nil {
		return nil, err
	}
	return migrate.ConnectHCP(address, token, strings.TrimSpace(organization))
}

func (r importReport) writeHCP(v *screen) {
	if len(r.Workspaces) == 0 {
		return
	}
	var rows [][]string
	for _, w := range r.Workspaces {
		state := cmp.Or(w.State, "not copied")
		if r.DryRun && (state == migrate.StateCopied || state == migrate.StateUpdated) {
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

func (im *importRun) copyStates(ctx context.Context, client *migrate.HCPClient) error {
	to := stateDestination{WriteOptions: im.options}
	s := &session{app: im.app, copy: im.Repo}
	dir, err := s.dataDir()
	if im.report.Store = s.serverURL(); im.report.Store == "" {
		if im.report.Store = dir; err != nil {
			return err
		}
		// Opening a store makes one.
		entries, _ := os.ReadDir(dir)
		if len(entries) == 0 && to.DryRun {
			return client.CopyStates(ctx, im.report.Workspaces, to.put)
		}
		// A new store ignores itself.
		if ignored, err := git.Ignores(ctx, dir, "objects/state/a"); len(entries) > 0 && err == nil && !ignored {
			return fmt.Errorf("the data directory %s is where Git would commit states, which hold secrets: ignore it, or choose another with --data", dir)
		}
	}
	return inRepository(ctx, s, func(ctx context.Context, target embedded.Target) error {
		to.client, to.repository = s.client, target.Name
		if err := client.CopyStates(ctx, im.report.Workspaces, to.put); err != nil {
			return errors.New("not every state could be copied\n" + indented(err.Error()))
		}
		return nil
	})
}

// stateDestination is where states go. They are never written to a file on the way.
type stateDestination struct {
	// client may be nil in a dry run, for a store that does not exist yet.
	client     *api.Client
	repository string
	// Force lets a later state of the service's follow the one that was imported.
	migrate.WriteOptions
}

func (to stateDestination) put(ctx context.Context, stack string, state []byte) (string, error) {
	if state == nil {
		return migrate.StateNone, nil
	}
	if to.client == nil {
		return migrate.StateCopied, nil
	}
	ref := api.StateRef{Repository: to.repository, Stack: stack}
	outcome, err := to.compare(ctx, ref, state)
	if err == nil && outcome != migrate.StatePresent && !to.DryRun {
		_, err = to.client.PushState(ctx, ref, state, false)
	}
	return outcome, err
}

// compare says what a state is to those that the stack has had.
func (to stateDestination) compare(ctx context.Context, ref api.StateRef, state []byte) (string, error) {
	history, err := to.client.StateHistory(ctx, ref)
	if err != nil || len(history.Versions) == 0 {
		return migrate.StateCopied, err
	}
	header, _ := plan.ParseState(state)
	current, applied := history.Versions[0], false
	for _, version := range history.Versions {
		applied = applied || version.Run != ""
		if version.Lineage == header.Lineage && version.Serial == header.Serial && current.Lineage == header.Lineage {
			if kept, err := to.client.PullState(ctx, ref, version.Version); err != nil || bytes.Equal(kept, state) {
				return migrate.StatePresent, err
			}
		}
	}
	const byHand = "choose between them with `terraform state pull` and `stepform state push --force`"
	switch {
	case current.Lineage != header.Lineage:
		return "", fmt.Errorf("%s already has another state, of lineage %s, which stays: %s", ref.Stack, current.Lineage, byHand)
	case applied || header.Serial <= current.Serial:
		return "", fmt.Errorf("its state (serial %d) and that of %s (serial %d) have each changed: %s", header.Serial, ref.Stack, current.Serial, byHand)
	case !to.Force:
		return "", fmt.Errorf("its state has gone from serial %d to %d since it was imported: pass --force to follow it", current.Serial, header.Serial)
	}
	return migrate.StateUpdated, nil
}
