package engine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/charmbracelet/x/ansi"
	"github.com/hashicorp/terraform-exec/tfexec"

	"github.com/stepform/stepform/internal/process"
)

// ShortGrace is enough for a command that has no state to save.
const ShortGrace = 10 * time.Second

// Log is where a CLI's commands write.
type Log interface {
	// Stream returns a writer for one output of one command, and the function that ends it.
	Stream() (io.Writer, func())
	// Say adds a line that is not the engine's.
	Say(format string, args ...any)
}

// CLI runs one build in one root module. When a command's context ends, the
// engine gets one interrupt, and is killed only after its time of grace.
//
// terraform-exec starts every command that it can. Package process starts the rest:
//   - an apply, which terraform-exec would kill with this process, and so lose state
//   - a command with an argument or a variable, such as TF_VAR_x, that it does not take
//   - every command where its trial start is refused, as it is on Lambda
//   - every command outside Linux, where it would leave the engine to a terminal's Ctrl-C
type CLI struct {
	Binary
	Dir string
	// Env is the engine's whole environment. It is read for each command.
	Env map[string]string
	// VarFiles go to every command that reads variables. A later one wins.
	VarFiles []string
	// Constants is true when the module has a const variable, which Terraform needs before it plans.
	Constants bool
	// Ephemeral has the module's variables that a saved plan does not hold.
	Ephemeral map[string]bool
	// Grace is an apply's time of grace. Other commands have at most ShortGrace.
	Grace time.Duration
	Log   Log
	// Censor, if set, takes the secrets out of the diagnostics of a command that has no events.
	Censor func(Diagnostic) Diagnostic

	trial   sync.Once
	library *tfexec.Terraform
}

// command is one run of the engine, for either way of starting it.
type command struct {
	name string
	// args follow the name.
	args []string
	// library is the same command for terraform-exec. It is nil if that has no way to say it.
	library func(context.Context, *tfexec.Terraform) error
	// streaming is library for a command with events, which it writes to the writer.
	streaming func(context.Context, *tfexec.Terraform, io.Writer) error
	env       map[string]string
	// document, if set, gets stdout, which has secrets in clear, in place of the log.
	document *bytes.Buffer
	// events, if set, gets the messages of -json, in place of the log.
	events func(Event)
	// trial lets stderr into the log only if the command succeeds.
	trial bool
	// hold is set for a command with state to save.
	hold *os.File
}

func (c *CLI) run(ctx context.Context, cmd command) error {
	grace := c.Grace
	if cmd.hold == nil {
		grace = min(grace, ShortGrace)
	}
	stdoutLog, endStdout := c.Log.Stream()
	stderrLog, endStderr := c.Log.Stream()
	defer endStderr()
	defer endStdout()
	stdout, stderr := stdoutLog, &lockedBuffer{}
	if cmd.document != nil {
		stdout = cmd.document
	} else if cmd.events != nil {
		stdout = &eventStream{events: cmd.events, plain: stdoutLog}
	}
	defer context.AfterFunc(ctx, func() {
		c.Log.Say("%v: interrupting the engine, which has %s to stop", context.Cause(ctx), grace.Round(time.Second))
	})()

	if cmd.streaming != nil {
		cmd.library = func(ctx context.Context, tf *tfexec.Terraform) error { return cmd.streaming(ctx, tf, stdout) }
	}
	var err error
	if env := c.environment(cmd); cmd.library != nil && len(tfexec.ProhibitedEnv(env)) == 0 && c.libraryStarts(ctx, env) {
		c.library.SetStdout(stdout)
		c.library.SetStderr(stderr)
		if err = errors.Join(c.library.SetEnv(env), c.library.SetWaitDelay(grace)); err == nil {
			err = c.callLibrary(ctx, cmd, grace)
		}
	} else {
		env["TF_IN_AUTOMATION"] = "1"
		err = process.Command{
			Path: c.Path, Args: slices.Concat(strings.Fields(cmd.name), cmd.args), Dir: c.Dir, Env: Environ(env),
			Stdout: stdout, Stderr: stderr, Grace: grace, Hold: cmd.hold,
		}.Run(ctx)
	}
	censor := c.Censor
	if censor == nil {
		censor = func(d Diagnostic) Diagnostic { return d }
	}
	said, diagnostics := censorPrinted(ansi.Strip(strings.ToValidUTF8(stderr.String(), "\uFFFD")), censor)
	if err == nil || !cmd.trial {
		_, _ = io.WriteString(stderrLog, said)
	}
	switch exit, exited := errors.AsType[*exec.ExitError](err); {
	case err == nil:
		return nil
	case exited:
		return &commandError{c.Name + " " + cmd.name, exit.ProcessState, configWarning.ReplaceAllString(said, ""), onlyErrors(diagnostics)}
	case ctx.Err() != nil:
		return ctx.Err()
	case cmd.document != nil && cmd.document.Len() > 0:
		// The engine succeeded, and only terraform-exec could not decode what it wrote.
		return nil
	}
	return fmt.Errorf("running %s %s: %w", c.Name, cmd.name, err)
}

// libraryStarts makes the trial start, once. terraform-exec would ask for the version anyway.
func (c *CLI) libraryStarts(ctx context.Context, env map[string]string) bool {
	c.trial.Do(func() {
		if runtime.GOOS != "linux" {
			return
		}
		library, err := tfexec.NewTerraform(c.Dir, c.Path)
		if err != nil || library.SetEnv(env) != nil {
			return
		}
		if _, _, err := library.Version(ctx, false); err == nil {
			c.library = library
		}
	})
	return c.library != nil
}

// callLibrary does not wait for ever, as terraform-exec would, for a child that holds a dead engine's output open.
func (c *CLI) callLibrary(ctx context.Context, cmd command, grace time.Duration) error {
	done := make(chan error, 1)
	go func() {
		// Linux kills the engine when the thread that started it ends.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		done <- cmd.library(ctx, c.library)
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(grace + time.Second):
		return ctx.Err()
	}
}

// gcPercent trades memory for time in the engine and its providers, which spend
// up to half of it collecting garbage. An apply must not run out, and is left alone.
var gcPercent = map[string]string{"init": "400", "plan": "200", "show": "300"}

func (c *CLI) environment(cmd command) map[string]string {
	env := map[string]string{}
	if percent, ok := gcPercent[cmd.name]; ok {
		env["GOGC"] = percent
	}
	maps.Copy(env, c.Env)
	maps.Copy(env, cmd.env)
	if cmd.name == "apply" && c.Name == Terraform && c.Version == "1.10.0" {
		// It takes a list or a map for changed, and prints it. The plan has the value anyway.
		maps.DeleteFunc(env, func(name, value string) bool {
			variable, is := strings.CutPrefix(name, "TF_VAR_")
			return is && !c.Ephemeral[variable] && strings.ContainsAny(value, `[{"`)
		})
	}
	// The engine's debug log has secrets in clear.
	maps.DeleteFunc(env, func(name, _ string) bool { return name == "TF_LOG" || strings.HasPrefix(name, "TF_LOG_") })
	return env
}

// Environ is an environment as a process takes it.
func Environ(env map[string]string) (list []string) {
	for name, value := range env {
		list = append(list, name+"="+value)
	}
	return list
}

// lockedBuffer can be read while a child of a dead engine still writes to it.
type lockedBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
