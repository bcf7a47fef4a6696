package engine

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/hashicorp/terraform-exec/tfexec"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/stack"
)

// InitOptions are those of init, which always reconfigures the backend.
type InitOptions struct {
	// KeepModules downloads none.
	KeepModules bool
	// BackendConfig has files and key=value pairs. A later one wins.
	BackendConfig []string
	// PluginDir, if set, is the only source of providers.
	PluginDir string
	// Trial keeps a failure out of the log, for a caller that will try another way.
	Trial bool
	// Env is added to the environment of this command alone.
	Env map[string]string
}

// initTimeout bounds the engine's own downloads, which show no progress and have no deadline.
var initTimeout = 30 * time.Minute

// Init installs modules and providers, and connects to the backend.
func (c *CLI) Init(ctx context.Context, o InitOptions) error {
	args := slices.Concat([]string{"-no-color", "-input=false", "-reconfigure"}, flags("backend-config", o.BackendConfig...))
	options := []tfexec.InitOption{tfexec.Reconfigure(true), tfexec.Get(!o.KeepModules)}
	for _, setting := range o.BackendConfig {
		options = append(options, tfexec.BackendConfig(setting))
	}
	if o.KeepModules {
		args = append(args, "-get=false")
	}
	if o.PluginDir != "" {
		args, options = append(args, "-plugin-dir="+o.PluginDir), append(options, tfexec.PluginDir(o.PluginDir))
	}
	overdue := bounded.Overdue(fmt.Sprintf("%s init did not end within the limit of %s: a download may have stalled", c.Name, initTimeout))
	ctx, cancel := context.WithTimeoutCause(ctx, initTimeout, overdue)
	defer cancel()
	err := c.run(ctx, c.withEarlyVariables(command{name: "init", args: args, env: o.Env, trial: o.Trial, library: func(ctx context.Context, tf *tfexec.Terraform) error {
		return tf.Init(ctx, options...)
	}}))
	if err != nil && errors.Is(context.Cause(ctx), overdue) {
		return overdue
	}
	return err
}

// PlanOptions are those of plan, which never locks the state.
type PlanOptions struct {
	// Out is the file for the saved plan.
	Out              string
	Destroy          bool
	Targets, Replace []string
	// Events gets all that the engine says, and none of it is in the log or the error: see Explain.
	Events func(Event)
}

// Plan saves a plan.
func (c *CLI) Plan(ctx context.Context, o PlanOptions) error {
	args := slices.Concat([]string{"-no-color", "-json", "-input=false", "-lock=false", "-out=" + o.Out},
		flags("var-file", c.VarFiles...), flags("target", o.Targets...), flags("replace", o.Replace...))
	if o.Destroy {
		args = append(args, "-destroy")
	}
	options := []tfexec.PlanOption{tfexec.Out(o.Out), tfexec.Lock(false), tfexec.Destroy(o.Destroy)}
	for _, file := range c.VarFiles {
		options = append(options, tfexec.VarFile(file))
	}
	for _, address := range o.Targets {
		options = append(options, tfexec.Target(address))
	}
	for _, address := range o.Replace {
		options = append(options, tfexec.Replace(address))
	}
	return c.run(ctx, command{name: "plan", args: args, events: o.Events, streaming: func(ctx context.Context, tf *tfexec.Terraform, out io.Writer) error {
		_, err := tf.PlanJSON(ctx, out, options...)
		return err
	}})
}

// Show returns a saved plan as the engine's own JSON, with whatever is newer than terraform-exec.
func (c *CLI) Show(ctx context.Context, file string) ([]byte, error) {
	return c.read(ctx, command{name: "show", args: []string{"-json", "-no-color", file}, library: func(ctx context.Context, tf *tfexec.Terraform) error {
		_, err := tf.ShowPlanFile(ctx, file)
		return err
	}})
}

// ShowText returns the engine's own diff of a saved plan.
func (c *CLI) ShowText(ctx context.Context, file string) (string, error) {
	cmd := command{name: "show", args: []string{"-no-color", file}, document: &bytes.Buffer{}}
	err := c.run(ctx, c.withEarlyVariables(cmd))
	return cmd.document.String(), err
}

// ApplyOptions are those of apply.
type ApplyOptions struct {
	// Plan is the saved plan's file.
	Plan        string
	LockTimeout time.Duration
	// Hold stays open, with any lock on it, for as long as the engine lives,
	// which can be longer than this process does. It is required.
	Hold *os.File
	// Events is as for a plan.
	Events func(Event)
}

// Apply applies a saved plan.
func (c *CLI) Apply(ctx context.Context, o ApplyOptions) error {
	args := []string{"-no-color", "-json", "-auto-approve", "-input=false", "-lock=true", "-lock-timeout=" + o.LockTimeout.String()}
	// Older engines refuse var files here, and newer ones need them for ephemeral variables.
	if c.since("1.10", "1.9") {
		args = append(args, flags("var-file", c.VarFiles...)...)
	}
	return c.run(ctx, command{name: "apply", args: append(args, o.Plan), hold: o.Hold, events: o.Events})
}

// PullState returns the state, decrypted. It is empty when there is none.
func (c *CLI) PullState(ctx context.Context) ([]byte, error) { return c.PullStateWith(ctx, nil) }

// PullStateWith is PullState with more in its environment. It is a trial, whose failure stays out of the log.
func (c *CLI) PullStateWith(ctx context.Context, env map[string]string) ([]byte, error) {
	return c.read(ctx, command{name: "state pull", env: env, trial: env != nil, library: func(ctx context.Context, tf *tfexec.Terraform) error {
		_, err := tf.StatePull(ctx)
		return err
	}})
}

// PushState replaces the state with a file, whatever its lineage and serial.
func (c *CLI) PushState(ctx context.Context, file string) error {
	return c.run(ctx, c.withEarlyVariables(command{name: "state push", args: []string{"-no-color", "-force", file}, library: func(ctx context.Context, tf *tfexec.Terraform) error {
		return tf.StatePush(ctx, file, tfexec.Force(true), tfexec.Lock(true))
	}}))
}

// NewWorkspace makes a workspace in the backend, and selects it.
func (c *CLI) NewWorkspace(ctx context.Context, name string) error {
	return c.run(ctx, c.withEarlyVariables(command{name: "workspace new", args: []string{"-no-color", name}, library: func(ctx context.Context, tf *tfexec.Terraform) error {
		return tf.WorkspaceNew(ctx, name)
	}}))
}

// ForceUnlock removes the state's lock, if it has that id.
func (c *CLI) ForceUnlock(ctx context.Context, id string) error {
	return c.run(ctx, c.withEarlyVariables(command{name: "force-unlock", args: []string{"-no-color", "-force", id}, library: func(ctx context.Context, tf *tfexec.Terraform) error {
		return tf.ForceUnlock(ctx, id)
	}}))
}

// read runs a command that prints a JSON object, and returns that.
func (c *CLI) read(ctx context.Context, cmd command) ([]byte, error) {
	cmd.document = &bytes.Buffer{}
	if err := c.run(ctx, c.withEarlyVariables(cmd)); err != nil {
		return nil, err
	}
	// Older engines print warnings about their own configuration first.
	document := cmd.document.Bytes()
	for len(document) > 0 && document[0] != '{' {
		_, document, _ = bytes.Cut(document, []byte("\n"))
	}
	return document, nil
}

// withEarlyVariables gives the var files to a command other than plan and apply.
// Newer engines allow variables in module sources, and OpenTofu in backends too.
func (c *CLI) withEarlyVariables(cmd command) command {
	takes := c.Name == OpenTofu || c.Constants && slices.Contains([]string{"init", "show", "state pull"}, cmd.name)
	if takes && len(c.VarFiles) > 0 && c.since("1.15", "1.8") {
		cmd.args, cmd.library = slices.Concat(flags("var-file", c.VarFiles...), cmd.args), nil
	}
	return cmd
}

// since reports whether the build is at least the given release of its kind.
func (b Binary) since(terraform, openTofu string) bool {
	if b.Name == OpenTofu {
		return stack.ReleaseSince(b.Version, openTofu)
	}
	return stack.ReleaseSince(b.Version, terraform)
}

func flags(name string, values ...string) (args []string) {
	for _, value := range values {
		args = append(args, "-"+name+"="+value)
	}
	return args
}
