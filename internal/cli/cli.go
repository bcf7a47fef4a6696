// Package cli is the stepform command. It reads Git for itself, and does
// everything else through the API's client, which is in process for the
// embedded store and over HTTP for a deployment.
package cli

import (
	"context"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/app/embedded"
	"github.com/stepform/stepform/internal/runner"
)

// The exit statuses.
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
	a.bind(flags)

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
	group("Sign in:", loginCommand(a), logoutCommand(a), consoleCommand(a), tokenCommand(a))
	group("Operate:", freezeCommand(a), unfreezeCommand(a), stateCommand(a), serveCommand(a), setupCommand(a), doctorCommand(a))
	root.AddCommand(versionCommand(a), completionCommand(a))
	return root
}
