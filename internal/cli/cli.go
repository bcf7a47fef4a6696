// Package cli is the stepform command. It reads Git for itself, and does
// everything else through the API's client, which is in process for the
// embedded store and over HTTP for a deployment.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/app/embedded"
	"github.com/stepform/stepform/internal/cli/screen"
	"github.com/stepform/stepform/internal/runner"
	"github.com/stepform/stepform/internal/text"
)

// The exit statuses.
const (
	exitDone    = 0
	exitFailed  = 1
	exitDrift   = 2
	exitWaiting = 3
)

// app is one invocation.
type app struct {
	stdin     io.Reader
	keyboard  *screen.Keyboard
	out, errs *screen.Screen

	json                           bool
	data, server, repo, repository string

	// document is printed at the end under --json, even after an error.
	document any
	// printed is true when a command has written its document itself.
	printed bool
	status  int
}

// Main runs a command line and returns its exit status.
func Main(args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	if len(args) > 0 && args[0] == "job" {
		return embedded.RunJob(args[1:])
	}
	if len(args) > 0 && args[0] == runner.HelperArgument {
		return runner.CredentialHelper(args[1:])
	}
	a := &app{stdin: stdin, keyboard: screen.NewKeyboard(stdin)}
	a.out, a.errs = screen.Pair(stdout, stderr)
	root := a.root()
	root.SetArgs(append([]string{}, args...))
	cmd, err := root.ExecuteContextC(context.Background())
	if err != nil {
		// Parsing may have stopped short of the flag.
		a.json = a.json || slices.Contains(args, "--json") || slices.Contains(args, "--json=true")
	}
	return a.finish(cmd, err)
}

func (a *app) finish(cmd *cobra.Command, err error) int {
	if err != nil {
		a.status = exitFailed
		a.errs.Linef("%s %s", a.errs.Paint(screen.Bad, "stepform:"), text.SafeLines(strings.TrimSpace(err.Error())))
		if _, ok := errors.AsType[usageError](err); ok {
			a.errs.Linef("See `%s --help`.", cmd.CommandPath())
		}
		switch document := a.document.(type) {
		case nil:
			a.document = failure{Error: err.Error()}
		case api.Run:
			a.document = runWithFailure{Run: document, CommandError: err.Error()}
		}
	}
	if a.json && a.document != nil && !a.printed {
		if err := writeJSON(a.out, a.document); err != nil {
			a.errs.Linef("stepform: writing the result: %v", err)
			return exitFailed
		}
	}
	return a.status
}

const about = `Stepform runs a repository's Terraform and OpenTofu from Git: it plans the
stacks that changed, waits for approval, and applies exactly those plans.

Exit status: 0 done, 1 failed or refused, 2 drift found, 3 waiting for approval.`

func (a *app) root() *cobra.Command {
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
			return a.version()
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
	group("Plan and apply:", a.runCommand(), a.planCommand(), a.approveCommand(), a.rejectCommand(), a.waiveCommand(), a.cancelCommand(),
		a.retryCommand(), a.resumeCommand(), a.signalCommand(), a.driftCommand())
	group("Look back:", a.runsCommand(), a.showCommand(), a.logsCommand(), a.auditCommand())
	group("Read the repository:", a.stacksCommand(), a.affectedCommand(), a.graphCommand(), a.validateCommand(), a.policyCommand())
	group("Move in:", a.initCommand(), a.newCommand(), a.adoptCommand(), a.importCommand(), a.moduleCommand())
	group("Sign in:", a.loginCommand(), a.logoutCommand(), a.consoleCommand(), a.tokenCommand())
	group("Operate:", a.freezeCommand(), a.unfreezeCommand(), a.stateCommand(), a.serveCommand(), a.setupCommand(), a.doctorCommand())
	root.AddCommand(a.versionCommand(), a.completionCommand())
	return root
}

// help keeps the promise of one document for --json --help.
func (a *app) help(standard func(*cobra.Command, []string)) func(*cobra.Command, []string) {
	return func(cmd *cobra.Command, args []string) {
		if !a.json {
			standard(cmd, args)
			return
		}
		var text strings.Builder
		cmd.SetOut(&text)
		standard(cmd, args)
		a.document = struct {
			Help string `json:"help"`
		}{text.String()}
	}
}

// view is where text for people goes.
func (a *app) view() *screen.Screen {
	if a.json {
		return a.errs
	}
	return a.out
}

// result gives a command's document, and writes it for people unless --json was given.
func (a *app) result(document any, text func(*screen.Screen)) {
	a.document = document
	if a.json {
		return
	}
	if text(a.out); a.out.Err() != nil {
		a.errs.Linef("stepform: writing the result: %v", a.out.Err())
		a.status = exitFailed
	}
}

func (a *app) warnf(format string, args ...any) {
	a.errs.Linef("%s %s", a.errs.Paint(screen.Caution, "Warning:"), text.SafeLines(fmt.Sprintf(format, args...)))
}
