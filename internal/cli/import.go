package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/migrate/importer"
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
	im := &importRun{app: a, tool: "Atlantis"}
	cmd := &cobra.Command{
		Use:   "atlantis [FILE]",
		Short: "Convert atlantis.yaml",
		Long: "Convert projects to stacks and workflows to flows, and suggest rules for deployment.yaml.\n" +
			"FILE defaults to the repository's atlantis.yaml.",
		Args: takes(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := im.open(cmd.Context()); err != nil {
				return err
			}
			in, err := im.atlantisInput(cmd.Context(), args, serverFile, id)
			if err != nil {
				return err
			}
			result, err := im.convertAtlantis(cmd.Context(), in)
			if err != nil {
				return err
			}
			return im.finish(cmd.Context(), result, nil)
		},
	}
	im.flags(cmd)
	im.branchFlag(cmd)
	cmd.Flags().StringVar(&serverFile, "server-config", "", "also read the Atlantis server's repos.yaml from `FILE`")
	cmd.Flags().StringVar(&id, "repo-id", "", "the repository's `ID` there, such as github.com/acme/infra (default: from origin)")
	return cmd
}

func (im *importRun) atlantisInput(ctx context.Context, args []string, serverFile, id string) (in importer.AtlantisInput, err error) {
	in = importer.AtlantisInput{Tree: os.DirFS(im.Root), RepoID: id, Branch: im.branch, Configured: im.Config != nil}
	if origin := im.origin; id == "" && origin != "" && !filepath.IsAbs(git.RemoteKey(origin)) {
		// Atlantis compares ids in the forge's own case.
		in.RepoID = git.RemoteKey(origin)
		host, name, _ := strings.Cut(in.RepoID, "/")
		if at := strings.LastIndex(strings.ToLower(origin), name); at >= 0 && at+len(name) <= len(origin) {
			in.RepoID = host + "/" + origin[at:at+len(name)]
		}
	}
	if serverFile != "" {
		data, err := bounded.ReadFile(serverFile, importer.MaxAtlantisSize)
		if err == nil {
			in.Server, err = importer.ReadAtlantisServer(importer.Source{Name: serverFile, Data: data}, in.RepoID)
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
	in.File.Data, err = bounded.ReadFile(file, importer.MaxAtlantisSize)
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
	for _, s := range catalog.Stacks {
		in.Found = append(in.Found, s.Dir)
	}
	in.Found = slices.Compact(in.Found)
	return in, err
}

// convertAtlantis converts twice if discovery finds that stacks of the first result need their workspace listed.
func (im *importRun) convertAtlantis(ctx context.Context, in importer.AtlantisInput) (importer.Result, error) {
	result, err := importer.ConvertAtlantis(in)
	if err != nil {
		return result, err
	}
	// A fault in the result is for finish to report.
	config, _ := importer.Merge(nil, result.Config)
	catalog, _ := im.Stacks(ctx, config, result.Files)
	for _, s := range catalog.Stacks {
		if strings.Contains(s.Held, "reads terraform.workspace") {
			in.ReadWorkspace = append(in.ReadWorkspace, s.Dir)
		}
	}
	if len(in.ReadWorkspace) == 0 {
		return result, nil
	}
	return importer.ConvertAtlantis(in)
}

func importTerrakubeCommand(a *app) *cobra.Command {
	var o importer.TerrakubeOptions
	im := &importRun{app: a, tool: "Terrakube"}
	cmd := &cobra.Command{
		Use:   "terrakube FILE...",
		Short: "Convert Terrakube templates to flows",
		Long: "Convert templates to flows of stepform.yaml, each named after its file.\n" +
			"A FILE is YAML, the same in base64, or the JSON in which Terrakube's API lists templates.",
		Args: takes(anyNumber, "FILE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := im.open(cmd.Context()); err != nil {
				return err
			}
			templates, err := importer.ReadTerrakube(args)
			if err != nil {
				return err
			} else if len(templates) > 1 && o.Name+o.Match != "" {
				return usagef("--name and --stacks are for one template, and there are %d", len(templates))
			}
			result, err := importer.ConvertTerrakube(templates, o)
			if err != nil {
				return err
			}
			return im.finish(cmd.Context(), result, nil)
		},
	}
	im.flags(cmd)
	cmd.Flags().StringVar(&o.Name, "name", "", "call the flow `NAME`, when there is one template")
	cmd.Flags().StringVar(&o.Match, "stacks", "", "give the flow to the stacks that match `PATTERN`, when there is one template")
	cmd.Flags().StringVar(&o.Commands, "commands", "", "read importCommands from the checkout in `DIR`")
	cmd.Flags().BoolVar(&o.Skip, "skip-unsupported", false, "leave out what has no equivalent, in place of refusing the templates")
	return cmd
}
