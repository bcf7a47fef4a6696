package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// validation is validate's document. Error joins the errors, as any failed command has one.
type validation struct {
	Valid    bool     `json:"valid"`
	Checked  []string `json:"checked"`
	Errors   []string `json:"errors"`
	Warnings []string `json:"warnings"`
	Error    string   `json:"error,omitempty"`
}

func validateCommand(a *app) *cobra.Command {
	var rev, config string
	cmd := &cobra.Command{
		Use:   "validate",
		Short: "Check the configuration and every stack's HCL",
		Long: "Check stepform.yaml with its flows and policies, the syntax of every stack, and deployment.yaml if there is one.\n" +
			"It reads the working copy as it is, uncommitted edits included, and runs no engine.",
		Args: takes(0),
		RunE: func(cmd *cobra.Command, _ []string) error { return validate(cmd.Context(), a, rev, config) },
	}
	cmd.Flags().StringVar(&rev, "rev", "", "check the commit `REV` in place of the working copy")
	cmd.Flags().StringVar(&config, "config", "", "check `FILE` as the deployment.yaml")
	return cmd
}

func validate(ctx context.Context, a *app, rev, config string) error {
	repo, err := a.workingCopy(ctx)
	if config == "" && rev == "" {
		config = findDeployment(a.globals, repo)
	}
	if err != nil && (config == "" || a.repo != "" || rev != "") {
		return err
	}
	v := validation{Checked: []string{}, Errors: []string{}, Warnings: []string{}}
	if repo != nil {
		v.stacks(discoverDraft(ctx, a, repo, rev))
	}
	var loaded *deployment.Config
	if config != "" {
		loaded, err = deployment.Load(config)
		v.Checked = append(v.Checked, config)
		v.fail(err)
	}
	v.policies(ctx, repo, rev, loaded)
	v.Valid, v.Error = len(v.Errors) == 0, strings.Join(v.Errors, "\n")
	a.warnAll(v.Warnings)
	a.document = v
	if !v.Valid {
		return fmt.Errorf("found %s\n%s", text.Plural(len(v.Errors), "error"), indented(v.Error))
	}
	return a.result(v, func(s *screen) {
		s.Linef("%s %s.", s.Paint(toneGood, "Valid:"), safe(strings.Join(v.Checked, ", ")))
	})
}

var kubernetesManifest = regexp.MustCompile(`(?m)^apiVersion:`)

// findDeployment looks here and at the repository's root. Kubernetes has files of that name too.
func findDeployment(g *globals, repo *git.Repo) string {
	places := []string{filepath.Join(g.repo, deploymentFile)}
	if repo != nil {
		places = append(places, filepath.Join(repo.Root(), deploymentFile))
	}
	for _, place := range places {
		if raw, err := os.ReadFile(place); !errors.Is(err, os.ErrNotExist) && !kubernetesManifest.Match(raw) {
			return place
		}
	}
	return ""
}

// fail lists joined errors one by one.
func (v *validation) fail(err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			v.fail(err)
		}
	} else if err != nil {
		v.Errors = append(v.Errors, err.Error())
	}
}

func (v *validation) stacks(catalog stack.Catalog, err error) {
	if v.fail(err); err != nil {
		return
	}
	v.Checked = append(v.Checked, text.Plural(len(catalog.Stacks), "stack"))
	v.Warnings = append(v.Warnings, catalog.Warnings...)
	for _, place := range slices.Sorted(maps.Keys(catalog.UnknownPaths)) {
		v.Warnings = append(v.Warnings, fmt.Sprintf("%s: cannot tell which path this reads, so a change there may not select %s: name it with watch in %s",
			place, text.List(catalog.UnknownPaths[place], 3), repoconfig.FileName))
	}
	for _, s := range catalog.Stacks {
		if s.Mistaken {
			v.Errors = append(v.Errors, s.Name+" is held: "+s.Held)
		} else if s.Held != "" {
			v.Warnings = append(v.Warnings, s.Name+" is held: "+s.Held)
		}
	}
	// One broken module is one error, however many stacks call it.
	for _, victims := range lo.PartitionBy(catalog.Stacks, func(s stack.Stack) string { return s.Error }) {
		if fault := victims[0].Error; fault != "" {
			v.Errors = append(v.Errors, fmt.Sprintf("%s (fails %s)", fault, text.List(stackNames(victims), 3)))
		}
	}
}

// discoverDraft finds the stacks of rev or, when that is empty, of the working copy.
func discoverDraft(ctx context.Context, a *app, repo *git.Repo, rev string) (stack.Catalog, error) {
	if rev != "" || repo.Bare() {
		return discoverAt(ctx, repo, rev, statefulDirsIfAny(ctx, a))
	}
	if dirty, err := repo.Dirty(ctx); err == nil && len(dirty) == 0 {
		return discoverAt(ctx, repo, rev, statefulDirsIfAny(ctx, a))
	}
	d, err := repo.Draft(ctx)
	if err != nil {
		return stack.Catalog{}, fmt.Errorf("reading the uncommitted changes (--rev HEAD leaves them out): %w", err)
	}
	defer d.Remove()
	return discoverAt(ctx, d.Repo, d.Commit, statefulDirsIfAny(ctx, a))
}
