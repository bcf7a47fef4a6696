package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// doctorDocument repeats the first failure as its error.
type doctorDocument struct {
	Checks []api.Check `json:"checks"`
	Error  string      `json:"error,omitempty"`
}

func doctorCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine, or a deployment, is ready",
		Long:  "Check Git, the engines, the data directory and the repository, or with --server the deployment.\nExits 1 when a check fails.",
		Args:  takes(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			check := lo.Ternary(a.serverURL() == "", checkMachine, checkDeployment)
			d := doctorDocument{Checks: check(cmd.Context(), a)}
			if i := slices.IndexFunc(d.Checks, func(c api.Check) bool { return c.Status == api.CheckFailed }); i >= 0 {
				a.status, d.Error = exitFailed, d.Checks[i].Name+": "+d.Checks[i].Detail
			}
			return a.result(d, func(v *screen) { writeChecks(v, d.Checks) })
		},
	}
}

// checked is a check that passed with detail, unless there is an error.
func checked(name, detail string, err error) api.Check {
	if err != nil {
		return api.Check{Name: name, Status: api.CheckFailed, Detail: err.Error()}
	}
	return api.Check{Name: name, Status: api.CheckOK, Detail: detail}
}

func warning(name, detail string) api.Check {
	return api.Check{Name: name, Status: api.CheckWarning, Detail: detail}
}

func checkDeployment(ctx context.Context, a *app) []api.Check {
	client, err := remoteClient(a.serverURL())
	var who api.Identity
	if err == nil {
		who, err = client.Whoami(ctx)
	}
	checks := []api.Check{checked("server", "signed in as "+who.Name, err)}
	if err != nil {
		return checks
	}
	report, err := client.Doctor(ctx)
	if err != nil {
		return append(checks, checked("deployment", "", err))
	}
	return append(checks, report.Checks...)
}

func checkMachine(ctx context.Context, a *app) []api.Check {
	version, err := exec.CommandContext(ctx, "git", "--version").Output()
	if err != nil {
		err = fmt.Errorf("install Git: %w", err)
	}
	checks := []api.Check{checked("git", strings.TrimPrefix(strings.TrimSpace(string(version)), "git version "), err)}

	repository, stacks := checkRepository(ctx, a)
	checks = append(checks, checkEngines(ctx, stacks)...)
	return append(checks, checkData(ctx, a), repository)
}

func checkRepository(ctx context.Context, a *app) (api.Check, []stack.Stack) {
	const name = "repository"
	repo, err := a.workingCopy(ctx)
	if err != nil && a.repo == "" {
		return warning(name, err.Error()), nil
	} else if err != nil {
		return checked(name, "", err), nil
	}
	catalog, err := discoverAt(ctx, repo, "", statefulDirsIfAny(ctx, a))
	if err != nil {
		return checked(name, "", err), nil
	}
	detail := fmt.Sprintf("%s has %s", repo.Root(), text.Plural(len(catalog.Stacks), "stack"))
	unfit := slices.DeleteFunc(slices.Clone(catalog.Stacks), func(s stack.Stack) bool { return s.Error == "" && s.Held == "" })
	switch {
	case len(unfit) > 0:
		return warning(name, fmt.Sprintf("%s, and `stepform validate` says why these cannot run: %s", detail, text.List(stackNames(unfit), 3))), catalog.Stacks
	case len(catalog.Stacks) == 0:
		return warning(name, detail+": `stepform stacks` says what was left out"), nil
	}
	return checked(name, detail, nil), catalog.Stacks
}

// checkEngines downloads nothing. A run does that, for a stack that names a version.
func checkEngines(ctx context.Context, stacks []stack.Stack) []api.Check {
	finder := engine.Finder{Path: os.Getenv("PATH")}
	var checks []api.Check
	for _, binary := range finder.Installed(ctx) {
		checks = append(checks, checked(binary.Name, binary.Version+" at "+binary.Path, nil))
	}
	if len(stacks) == 0 {
		stacks = []stack.Stack{{}}
	}
	for _, s := range lo.UniqBy(stacks, func(s stack.Stack) [2]string { return [2]string{s.Engine, s.Version} }) {
		if _, err := finder.Find(ctx, s.Engine, s.Version); err != nil && s.Version == "" || errors.Is(err, engine.ErrTooOld) {
			checks = append(checks, checked("engine", "", err))
		} else if err != nil {
			checks = append(checks, warning("engine", fmt.Sprintf("%s needs version %s, which is not installed: a run will try to download it", s.Name, s.Version)))
		}
	}
	return checks
}

func checkData(ctx context.Context, a *app) api.Check {
	const name = "data directory"
	dir, err := a.dataDir()
	if err != nil {
		return checked(name, "", err)
	}
	s := &session{app: a}
	var open []api.Run
	err = s.around(ctx, func(ctx context.Context) (err error) {
		open, err = s.listRuns(ctx, api.RunFilter{Open: true}, 0)
		return err
	})
	if len(open) > 0 {
		dir += fmt.Sprintf(", with %s: `%s` carries on any whose process has gone", text.Plural(len(open), "open run"), a.suggest("resume"))
	}
	return checked(name, dir, err)
}

func writeChecks(v *screen, checks []api.Check) {
	tones := map[string]tone{api.CheckOK: toneGood, api.CheckWarning: toneCaution, api.CheckFailed: toneBad}
	var rows [][]string
	for _, c := range checks {
		status, name := v.Paint(tones[c.Status], safe(c.Status)), safe(c.Name)
		for line := range strings.SplitSeq(strings.TrimSpace(c.Detail), "\n") {
			rows = append(rows, []string{status, name, safe(line)})
			status, name = "", ""
		}
	}
	v.Linef("%s", strings.Join(columns(rows), "\n"))
}
