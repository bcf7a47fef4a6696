package cli

import (
	"cmp"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
)

// Version is set by the linker. When empty, Go's own record of the build is used.
var Version string

type versionDocument struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func versionCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print the version", Args: takes(0),
		RunE: func(*cobra.Command, []string) error { return printVersion(a) },
	}
}

func printVersion(a *app) error {
	built := ""
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "(devel)" {
		built = info.Main.Version
	}
	d := versionDocument{Version: cmp.Or(Version, built, "dev"), Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	a.result(d, func(v *screen) { v.Linef("stepform %s (%s, %s)", d.Version, d.Go, d.Platform) })
	return nil
}

func completionCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:       "completion bash|zsh|fish|powershell",
		Short:     "Print a shell's completion script",
		Example:   "  source <(stepform completion bash)\n  stepform completion fish | source",
		ValidArgs: []string{"bash", "zsh", "fish", "powershell"},
		Args:      takes(0, "the shell's name"),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var script strings.Builder
			switch root := cmd.Root(); args[0] {
			case "bash":
				err = root.GenBashCompletionV2(&script, true)
			case "zsh":
				err = root.GenZshCompletion(&script)
			case "fish":
				err = root.GenFishCompletion(&script, true)
			case "powershell":
				err = root.GenPowerShellCompletionWithDesc(&script)
			default:
				err = usagef("unknown shell %q: choose from %s", args[0], strings.Join(cmd.ValidArgs, ", "))
			}
			if err == nil {
				a.result(struct {
					Script string `json:"script"`
				}{script.String()}, func(v *screen) { v.Linef("%s", script.String()) })
			}
			return err
		},
	}
}
