package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/migrate"
	"github.com/stepform/stepform/internal/migrate/importer"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/text"
)

// importRun is what the import commands share: the checks, the writing and the report.
type importRun struct {
	*app
	tool    string
	options migrate.WriteOptions
	branch  string

	root string
	// copy is nil outside a working copy, and noCopy then says why.
	copy   *git.Repo
	noCopy error
	// existing is nil when there is no stepform.yaml.
	existing []byte
	// files need --force to replace others. edits are changes that a flag of their own has allowed.
	files, edits []migrate.File
	report       importReport
}

// importReport is an import's document.
type importReport struct {
	DryRun bool             `json:"dry_run"`
	Files  []migrate.Change `json:"files"`
	// Config is the text of stepform.yaml, and Stacks are all that it gives. Flows are the import's own.
	Config     string           `json:"config"`
	Stacks     []importedStack  `json:"stacks"`
	Flows      []string         `json:"flows"`
	NotCarried repoconfig.Notes `json:"not_carried"`
	// Warnings has what stepform validate will say.
	Warnings []string `json:"warnings"`

	Workspaces []importer.Workspace `json:"workspaces,omitempty"`
	Store      string               `json:"store,omitempty"`
	Secrets    []importer.Secret    `json:"secrets,omitempty"`
	Readers    []importer.Reader    `json:"readers,omitempty"`
	Error      string               `json:"error,omitempty"`
}

type importedStack struct {
	Path string `json:"path"`
}

func (im *importRun) flags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&im.options.DryRun, "dry-run", false, "show what would be done, and change nothing")
	cmd.Flags().BoolVar(&im.options.Force, "force", false, "merge into an existing stepform.yaml, and replace the import's other files")
}

func (im *importRun) branchFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&im.branch, "branch", "", "the `BRANCH` that Stepform will deploy (default: the repository's main one)")
}

// open finds the repository's root, which outside Git is the directory itself.
func (im *importRun) open(ctx context.Context) (err error) {
	im.root = cmp.Or(im.repo, ".")
	if im.copy, im.noCopy = im.workingCopy(ctx); im.noCopy == nil {
		if im.root = im.copy.Root(); im.copy.Bare() {
			return fmt.Errorf("%s has no working copy to write in", im.root)
		}
	} else if _, err := os.Stat(im.root); err != nil {
		return im.noCopy
	}
	if im.existing, err = bounded.ReadFile(filepath.Join(im.root, repoconfig.FileName), stack.MaxFileSize); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

func (im *importRun) origin(ctx context.Context) string {
	if im.copy == nil {
		return ""
	}
	return im.copy.Origin(ctx)
}

// deployedBranch looks past the branch on which someone is preparing the move.
func (im *importRun) deployedBranch(ctx context.Context) string {
	if im.branch != "" {
		return im.branch
	}
	if head, err := gitIn(ctx, im.root, nil, "symbolic-ref", "-q", "refs/remotes/origin/HEAD"); err == nil {
		return strings.TrimPrefix(head, "refs/remotes/origin/")
	}
	for _, name := range []string{"main", "master"} {
		if gitStatus(ctx, im.root, "show-ref", "-q", name) == 0 {
			return name
		}
	}
	current, _ := gitIn(ctx, im.root, nil, "symbolic-ref", "-q", "--short", "HEAD")
	return cmp.Or(current, "main")
}

// finish checks a result, calls before if nothing stands in the way, and then
// writes the files. What they describe thus never exists only in part.
func (im *importRun) finish(ctx context.Context, result importer.Result, before func() error) error {
	im.report.DryRun, im.report.NotCarried = im.options.DryRun, list(result.Notes)
	if err := im.render(result); err != nil {
		return err
	}
	all := slices.Concat(im.files, im.edits)
	if err := im.rehearse(ctx, all); err != nil {
		return err
	}
	_, err := migrate.Write(im.root, im.files, migrate.WriteOptions{DryRun: true, Force: im.options.Force})
	if taken, ok := errors.AsType[*migrate.ExistsError](err); ok && slices.Contains(taken.Paths, repoconfig.FileName) {
		err = fmt.Errorf("%w (%s is then merged, and keeps its other settings)", err, repoconfig.FileName)
	}
	if err == nil && before != nil {
		if err = before(); err != nil {
			err = fmt.Errorf("%w\nNo file was written: run the import again, and it goes on from here", err)
		}
	}
	if err == nil {
		im.report.Files, err = migrate.Write(im.root, all, migrate.WriteOptions{DryRun: im.options.DryRun, Force: true})
	}
	if im.report.Files = list(im.report.Files); err != nil {
		im.report.Error = err.Error()
	}
	if im.document = im.report; err == nil || im.options.DryRun {
		im.result(im.report, im.report.write)
	}
	return err
}

// render adds stepform.yaml and the suggested rules to the files, each as its own parser accepts it.
func (im *importRun) render(result importer.Result) error {
	if why := importer.Refusal(result.Config); why != "" {
		return fmt.Errorf("nothing was written, because %s could not hold the result: %s", repoconfig.FileName, why)
	}
	existing := im.existing
	if _, err := repoconfig.Parse(repoconfig.FileName, existing); err != nil {
		if !im.options.Force {
			return fmt.Errorf("%w\nMend that file, or pass --force to replace it", err)
		}
		existing = nil
	}
	config, err := importer.Merge(existing, result.Config)
	if err != nil {
		return fmt.Errorf("nothing was written, because the result does not fit into the existing %s: %s", repoconfig.FileName, importer.WithoutPlace(err))
	}
	im.report.Config, im.report.Flows = string(config), list(slices.Sorted(maps.Keys(result.Config.Flows)))
	im.files = append(result.Files, migrate.File{Path: repoconfig.FileName, Content: config})
	if len(result.Rules) == 0 {
		return nil
	}
	name := "deployment." + strings.ToLower(strings.Fields(im.tool)[0]) + ".yaml"
	rules, err := importer.RulesFile(im.tool, result.Rules)
	if err == nil {
		_, err = deployment.Parse(name, rules)
	}
	if err != nil {
		return fmt.Errorf("nothing was written, because the suggested rules are not valid: %s", importer.WithoutPlace(err))
	}
	im.files = append(im.files, migrate.File{Path: name, Content: rules})
	return nil
}

// rehearse does what stepform validate will, as if the files were written.
func (im *importRun) rehearse(ctx context.Context, files []migrate.File) error {
	catalog, err := im.discoverWith(ctx, files)
	if err != nil {
		return fmt.Errorf("nothing was written, because the result would not be valid: %w", err)
	}
	var v validation
	v.stacks(catalog, nil)
	im.report.Warnings, im.report.Stacks = list(append(v.Errors, v.Warnings...)), []importedStack{}
	for _, s := range catalog.Stacks {
		im.report.Stacks = append(im.report.Stacks, importedStack{s.Name})
	}
	return nil
}

// discoverWith finds the stacks of the working copy, with these files and no other stepform.yaml.
// Outside Git it finds none.
func (im *importRun) discoverWith(ctx context.Context, files []migrate.File) (stack.Catalog, error) {
	if im.copy == nil {
		return stack.Catalog{}, nil
	}
	d, err := newDraft(ctx, im.copy)
	if err != nil {
		return stack.Catalog{}, fmt.Errorf("reading the working copy: %w", err)
	}
	defer d.remove()
	var commands bytes.Buffer
	fmt.Fprintf(&commands, "commit refs/heads/import\ncommitter Stepform <> 0 +0000\ndata 0\nfrom %s\nD %s\n", d.commit, repoconfig.FileName)
	for _, file := range files {
		quoted := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(file.Path)
		fmt.Fprintf(&commands, "M 100644 inline \"%s\"\ndata %d\n%s\n", quoted, len(file.Content), file.Content)
	}
	if _, err := gitIn(ctx, d.scratch, commands.Bytes(), "--git-dir=.", "fast-import", "--quiet"); err != nil {
		return stack.Catalog{}, err
	}
	return discoverAt(ctx, d.repo, "refs/heads/import")
}

func gitIn(ctx context.Context, dir string, input []byte, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "git", args...)
	cmd.Dir, cmd.Stdin, cmd.Stderr = dir, bytes.NewReader(input), &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("git %s: %w: %s", strings.Join(args, " "), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return strings.TrimSpace(string(out)), nil
}

// gitStatus is for commands that answer by their exit status. It is -1 when Git did not run.
func gitStatus(ctx context.Context, dir string, args ...string) int {
	_, err := gitIn(ctx, dir, nil, args...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	} else if err != nil {
		return -1
	}
	return 0
}

func (r importReport) write(v *screen) {
	if r.DryRun {
		v.Linef("%s\n%s\n", v.Paint(toneStrong, repoconfig.FileName+" would be:"), indented(r.Config))
	}
	r.writeHCP(v)
	if len(r.NotCarried) > 0 {
		v.Linef("%s", v.Paint(toneStrong, "Not carried:"))
		for _, note := range r.NotCarried {
			v.Linef("  %s\n    %s", safe(text.List(note.Where, 20)), safe(note.What))
		}
		v.Linef("")
	}
	if len(r.Warnings) > 0 {
		v.Linef("%s\n%s\n", v.Paint(toneCaution, "`stepform validate` will report:"), indented(strings.Join(r.Warnings, "\n")))
	}
	v.Linef("With the import, the repository has %s.", text.Plural(len(r.Stacks), "stack"))
	if len(r.Flows) > 0 {
		v.Linef("It gives %s: %s.", text.Plural(len(r.Flows), "flow"), safe(text.List(r.Flows, 10)))
	}
	generated{DryRun: r.DryRun, Files: r.Files, Next: []nextStep{
		{"git add -A && git commit", "after reading the files"},
		{"stepform run --plan-only", "compare the plans with the old tool's"},
	}}.write(v)
}
