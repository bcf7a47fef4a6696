// Package cli is the stepform command. It reads Git for itself, and does
// everything else through the API's client, which is in process for the
// embedded store and over HTTP for a deployment.
package cli

import (
	"cmp"
	"context"
	"io"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/stepform/stepform/internal/app/embedded"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/runner"
	"github.com/stepform/stepform/internal/text"
)

const (
	exitDone    = 0
	exitFailed  = 1
	exitDrift   = 2
	exitWaiting = 3
)

// app is what every command is given.
type app struct {
	*globals
	*output
	stdin    io.Reader
	keyboard *keyboard
}

// Main runs a command line and returns its exit status.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	if len(args) > 0 && args[0] == "job" {
		return embedded.RunJob(args[1:])
	}
	if len(args) > 0 && args[0] == runner.HelperArgument {
		return runner.CredentialHelper(args[1:])
	}
	a := &app{globals: new(globals), output: new(output), stdin: stdin, keyboard: newKeyboard(stdin)}
	a.out, a.errs = newScreens(stdout, stderr)
	root := rootCommand(a)
	root.SetArgs(append([]string{}, args...))
	cmd, err := root.ExecuteContextC(context.Background())
	if err != nil {
		// Parsing may have stopped short of the flag.
		a.json = a.json || slices.Contains(args, "--json") || slices.Contains(args, "--json=true")
	}
	return a.finish(cmd, err)
}

const about = `Stepform runs a repository's Terraform and OpenTofu from Git: it plans the
stacks that changed, waits for approval, and applies exactly those plans.

Exit status: 0 done, 1 failed or refused, 2 drift found, 3 waiting for approval.`

func rootCommand(a *app) *cobra.Command {
	root := &cobra.Command{
		Use: "stepform", Long: about, SilenceErrors: true, SilenceUsage: true,
		Example: "  stepform stacks            list the stacks of this repository\n" +
			"  stepform run --plan-only   see what would change\n" +
			"  stepform run               plan, approve and apply",
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		PersistentPreRunE: a.checkGlobals,
	}
	var version bool
	root.Flags().BoolVar(&version, "version", false, "print the version")
	parent(root, func(cmd *cobra.Command) error {
		if version {
			return printVersion(a)
		}
		return cmd.Help()
	})
	root.SetOut(a.out)
	root.SetErr(a.errs)
	root.SetFlagErrorFunc(flagError)
	root.SetHelpCommand(helpCommand())
	root.SetHelpFunc(a.help(root.HelpFunc()))

	flags := root.PersistentFlags()
	flags.BoolVar(&a.json, "json", false, "print one JSON document, and progress on standard error")
	flags.StringVar(&a.repo, "repo", "", "use the Git repository that holds `DIR` (default: the current one)")
	flags.StringVar(&a.data, "data", "", "use the embedded store in `DIR` (or "+envData+")")
	flags.StringVar(&a.server, "server", "", "use the deployment at `URL` (or "+envServer+")")
	flags.StringVar(&a.repository, "repository", "", "use the repository that a deployment calls `NAME`")

	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Plan and apply:", runCommand(a), planCommand(a), approveCommand(a), rejectCommand(a), waiveCommand(a), cancelCommand(a),
		retryCommand(a), resumeCommand(a), signalCommand(a), driftCommand(a))
	group("Look back:", runsCommand(a), showCommand(a), logsCommand(a), auditCommand(a))
	group("Read the repository:", stacksCommand(a), affectedCommand(a), graphCommand(a), validateCommand(a), policyCommand(a))
	group("Move in:", initCommand(a), newCommand(a), adoptCommand(a), importCommand(a), moduleCommand(a))
	group("Sign in:", loginCommand(a), logoutCommand(a), consoleCommand(a), tokenCommand(a), suspendCommand(a), reinstateCommand(a))
	group("Operate:", freezeCommand(a), unfreezeCommand(a), stateCommand(a), serveCommand(a), setupCommand(a), doctorCommand(a))
	root.AddCommand(versionCommand(a), completionCommand(a))
	return root
}

// The environment variables that stand in for flags, and the others.
const (
	envData   = "STEPFORM_DATA"
	envServer = "STEPFORM_SERVER"
	envToken  = "STEPFORM_TOKEN"
	envDebug  = "STEPFORM_DEBUG"
)

// globals are the flags of every command, which choose a store and a repository.
type globals struct {
	data, server, repo, repository string
	// aws is a flag of the few commands that can read a deployment which is down.
	aws string
}

// checkGlobals refuses an empty value, which is usually a shell variable that
// was not set: `--stack "$X"` must not widen to every stack.
func (g *globals) checkGlobals(cmd *cobra.Command, _ []string) error {
	var err error
	cmd.Flags().Visit(func(f *pflag.Flag) {
		values := []string{f.Value.String()}
		if list, ok := f.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		if f.Name != "comment" && (len(values) == 0 || slices.ContainsFunc(values, blank)) {
			err = usagef("--%s is empty", f.Name)
		}
	})
	return cmp.Or(err, exclusive(cmd, "data", "server", "aws"))
}

// serverURL is empty for the embedded store. A flag overrides either variable.
func (g *globals) serverURL() string {
	if g.data != "" {
		return ""
	}
	return cmp.Or(g.server, os.Getenv(envServer))
}

func (g *globals) dataDir() (string, error) {
	if dir := cmp.Or(g.data, os.Getenv(envData)); dir != "" {
		return dir, nil
	}
	return embedded.DefaultDir()
}

func (g *globals) workingCopy(ctx context.Context) (*git.Repo, error) {
	return git.Open(ctx, cmp.Or(g.repo, "."))
}

// suggest spells out a command that can be pasted, and that reaches the same store.
func (g *globals) suggest(words ...string) string {
	if g.data != "" {
		words = append(words, "--data", g.data)
	}
	if g.server != "" {
		words = append(words, "--server", g.server)
	}
	line := "stepform"
	for _, word := range words {
		line += " " + text.ShellQuote(word)
	}
	return line
}

var quotedCommand = regexp.MustCompile("`stepform [^`]+`")

// pasteable has the commands that a message quotes reach the same store.
func (g *globals) pasteable(message string) string {
	flags := strings.TrimPrefix(g.suggest(), "stepform")
	return quotedCommand.ReplaceAllStringFunc(message, func(command string) string { return strings.TrimSuffix(command, "`") + flags + "`" })
}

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
	return a.result(d, func(v *screen) { v.Linef("stepform %s (%s, %s)", d.Version, d.Go, d.Platform) })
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
			return a.resultOf(struct {
				Script string `json:"script"`
			}{script.String()}, err, func(v *screen) { v.Linef("%s", script.String()) })
		},
	}
}
