package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/process"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/text/mask"
)

const (
	// scriptsDir, in a job's directory and outside its bundle, has the files that scripts are given.
	scriptsDir = "scripts"
	// keptOutput is how many bytes from the end of a script's output its failure quotes.
	keptOutput = 2 << 10
	// maxNotesFile bounds, in bytes, what is read of a script's notes before they are cut.
	maxNotesFile = 1 << 20
	// maxPassed bounds, in bytes, what one script passes on through STEPFORM_ENV.
	maxPassed = 100 << 10
)

// scriptError is a script that failed or ran out of time.
type scriptError struct {
	name, how string
	// status is the exit status, or -1.
	status int
	output string
}

func (e *scriptError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("the script %q %s\n\n%s", e.name, e.how, e.output))
}

// runScripts runs scripts in order, up to the first failure that counts.
func (f *flowJob) runScripts(ctx context.Context, scripts []flow.Script) error {
	for _, script := range scripts {
		err := f.runScript(ctx, script)
		if _, failed := errors.AsType[*scriptError](err); failed {
			f.recoverWith(ctx, script.OnFailure, err)
			if script.ContinueOnError {
				f.log.Say("%s: carrying on", text.FirstLine(err.Error()))
				f.note(script.Name, text.FirstLine(err.Error())+", and the flow carried on")
				continue
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// recoverWith runs on_failure scripts. Their own failures only go to the log.
func (f *flowJob) recoverWith(ctx context.Context, scripts []flow.Script, failure error) {
	f.facts["STEPFORM_ERROR"] = clip(f.secrets.String(printable(failure.Error())))
	defer delete(f.facts, "STEPFORM_ERROR")
	for _, script := range scripts {
		if err := f.runScript(ctx, script); err != nil && ctx.Err() == nil {
			f.log.Say("%s", text.FirstLine(err.Error()))
		}
	}
}

func (f *flowJob) runScript(ctx context.Context, script flow.Script) error {
	name := cmp.Or(script.Name, "script")
	env, err := f.prepare(script)
	if err != nil {
		return fmt.Errorf("preparing the script %q: %w", name, err)
	}
	f.log.Say("running %s", name)

	var tail []byte
	stdout, end := f.log.streamTo(func(data []byte) {
		f.log.queue(data)
		tail = append(tail, data...)
		tail = tail[text.RuneStart(tail, max(0, len(tail)-keptOutput)):]
	}, mask.All)
	timeout := min(cmp.Or(script.Timeout, flow.DefaultScriptTimeout), flow.MaxScriptTimeout)
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err = process.Command{
		// The shell looks the program up in the script's own PATH.
		Path: "/bin/sh", Args: slices.Concat([]string{"-c", `exec "$@"`, "sh"}, strings.Fields(cmp.Or(script.Shell, flow.DefaultShell)), []string{f.file("script")}),
		Dir: f.session.stackDir, Env: env, Grace: min(f.grace, engine.ShortGrace), Script: true, Stdout: stdout,
	}.Run(limited)
	end()
	if err == nil {
		// What it passes on may be a secret that its note must not show.
		err = f.takeEnv(name)
	}
	f.note(name, f.readBack("notes", maxNotesFile))

	output := strings.TrimSpace(string(tail))
	switch exit, exited := errors.AsType[*exec.ExitError](err); {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case limited.Err() != nil:
		return &scriptError{name, fmt.Sprintf("did not end within its timeout of %s", timeout), -1, output}
	case exited:
		return &scriptError{name, fmt.Sprintf("failed with %s", exit.ProcessState), exit.ExitCode(), output}
	}
	return fmt.Errorf("running the script %q: %w", name, err)
}

func (f *flowJob) file(name string) string { return filepath.Join(f.session.dir, scriptsDir, name) }

// give writes a file for scripts, whatever an earlier one left in its place.
func (f *flowJob) give(name string, content []byte) error {
	file := f.file(name)
	return errors.Join(os.RemoveAll(file), os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, content, 0o600))
}

// prepare writes a script's files, and returns its environment.
func (f *flowJob) prepare(script flow.Script) ([]string, error) {
	program := f.file("bin/" + f.session.cli.Program())
	err := errors.Join(
		f.give("script", []byte(script.Run)), f.give("notes", nil), f.give("env", nil),
		os.MkdirAll(filepath.Dir(program), 0o700), os.RemoveAll(program), os.Symlink(f.session.cli.Path, program),
	)
	env := maps.Clone(f.session.env)
	for name, value := range script.Env {
		if !f.operators(name) {
			env[name] = value
		}
	}
	maps.Copy(env, f.facts)
	maps.Copy(env, map[string]string{
		"PATH":             filepath.Dir(program) + ":" + cmp.Or(env["PATH"], defaultPath),
		"TF_IN_AUTOMATION": "1", "TF_INPUT": "0",

		"STEPFORM_REPOSITORY": f.Repository, "STEPFORM_RUN": f.Run, "STEPFORM_KIND": string(f.Kind),
		"STEPFORM_COMMIT": f.Work.Commit, "STEPFORM_FLOW": f.Work.Flow, "STEPFORM_DESTROYING": fmt.Sprint(f.Work.Destroy),
		"STEPFORM_STACK": f.Work.Stack.Name, "STEPFORM_WORKSPACE": cmp.Or(f.Work.Stack.Workspace, "default"),
		"STEPFORM_ROOT": f.session.tree.Name(), "STEPFORM_DIR": f.session.stackDir,
		"STEPFORM_ENGINE": f.session.cli.Path, "STEPFORM_ENGINE_VERSION": f.session.cli.Version,
		"STEPFORM_NOTES": f.file("notes"), "STEPFORM_ENV": f.file("env"),
	})
	return engine.Environ(env), err
}

// readBack returns up to limit bytes of a file that a script may have written.
func (f *flowJob) readBack(name string, limit int64) string {
	// Opening a pipe would wait for ever.
	if info, err := os.Stat(f.file(name)); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.Open(f.file(name))
	if err != nil {
		return ""
	}
	defer file.Close()
	text, _ := io.ReadAll(io.LimitReader(file, limit))
	return string(text)
}

// note adds to the report, which keeps the latest notes.
func (f *flowJob) note(script, text string) {
	if text = strings.TrimSpace(f.secrets.Replace(printable(text), mask.All, mask.Mark)); text != "" {
		notes := append(f.session.result.Notes, job.Note{Script: script, Text: cutMiddle(text, job.MaxNote)})
		f.session.result.Notes = notes[max(0, len(notes)-job.MaxNotes):]
	}
}

// takeEnv gives the rest of the job what a script wrote to STEPFORM_ENV.
func (f *flowJob) takeEnv(script string) error {
	text := f.readBack("env", maxPassed+1)
	refuse := func(format string, args ...any) error {
		return &scriptError{name: script, how: "wrote to $STEPFORM_ENV " + fmt.Sprintf(format, args...)}
	}
	if len(text) > maxPassed {
		return refuse("more than the limit of %d KiB", maxPassed>>10)
	}
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimPrefix(strings.TrimLeft(strings.TrimSuffix(line, "\r"), " \t"), "export ")
		name, value, ok := strings.Cut(line, "=")
		switch {
		case line == "" || line[0] == '#':
			continue
		case !ok || !flow.IsEnvName(name) || strings.Contains(value, "\x00"):
			return refuse("a line, number %d, that is not NAME=value", i+1)
		case flow.Reserved(name) != "":
			return refuse("the reserved name %s: %s", name, flow.Reserved(name))
		case f.operators(name):
			return refuse("the name %s, which the rule in deployment.yaml or the runner sets", name)
		}
		if looksSecret(name) && len(value) >= shortestInherited {
			f.secrets.Add(value)
		}
		f.session.env[name] = value
	}
	return nil
}
