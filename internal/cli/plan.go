package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/app/embedded"
	"github.com/stepform/stepform/internal/discover"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
)

func planCommand(a *app) *cobra.Command {
	var o runFlags
	cmd := &cobra.Command{
		Use:   "plan [STACK...]",
		Short: "Plan the working tree, uncommitted edits included",
		Long: "Plan the working tree as `git add -A` would commit it, and print the output as it comes.\n" +
			"With --server the deployment plans it, so this machine needs no cloud credentials.\n" +
			"The plan can never be applied.\n\n" +
			"With no STACK it takes the stack of the current directory, or else those that differ\n" +
			"from the default branch.",
		Example: "  stepform plan\n  stepform --server https://stepform.example.com plan envs/staging",
		Args:    takes(anyNumber),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := cmp.Or(exclusive(cmd, "base", "all"), exclusive(cmd, "destroy", "replace")); err != nil {
				return err
			}
			if o.stacks = args; len(args) > 0 && (o.all || o.base != "") {
				return usagef("choose the stacks in one way: by name, with --base, or with --all")
			}
			s, err := a.newSession(cmd.Context())
			switch {
			case err != nil:
				return err
			case s.copy == nil:
				return s.noCopy
			case s.copy.Bare():
				return fmt.Errorf("%s is a bare repository, so it has no working tree to plan", s.copy.Root())
			}
			return inRepository(cmd.Context(), s, func(ctx context.Context, target embedded.Target) error {
				return planTree(ctx, s, target, o)
			})
		},
	}
	cmd.Flags().StringVar(&o.base, "base", "", "take the stacks that changed since the merge base with `REV`")
	cmd.Flags().BoolVar(&o.all, "all", false, "take every stack")
	cmd.Flags().BoolVar(&o.destroy, "destroy", false, "show what destroying the stacks would do")
	cmd.Flags().StringArrayVar(&o.targets, "target", nil, "plan only the resource or module at `ADDRESS` (repeatable)")
	cmd.Flags().StringArrayVar(&o.replace, "replace", nil, "plan to replace the resource at `ADDRESS` (repeatable)")
	return cmd
}

func planTree(ctx context.Context, s *session, target embedded.Target, o runFlags) error {
	if target.Name == "" {
		// A guess could send one project's code to another's deployment.
		return errors.New("this working copy's origin is none of the deployment's repositories: say which it is with --repository")
	}
	request := api.RunRequest{Kind: run.Preview, Repository: target.Name, Dir: target.Dir, Destroy: o.destroy, Targets: o.targets, Replace: o.replace}
	archive, err := prepareTree(ctx, s, o, &request)
	if err != nil {
		return err
	}
	if request.Upload, err = s.client.UploadTree(ctx, target.Name, archive); err != nil {
		return err
	}
	f := s.follower()
	r, err := s.client.Start(ctx, request)
	if err != nil {
		return err
	}
	return f.stream(ctx, r)
}

// prepareTree chooses the request's stacks, and packs the working tree.
func prepareTree(ctx context.Context, s *session, o runFlags, request *api.RunRequest) ([]byte, error) {
	d, err := s.copy.Draft(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading the working tree: %w", err)
	}
	defer d.Remove()
	outside := discover.Outside{Stateful: statefulDirs(ctx, s)()}
	if request.Dir == "" {
		outside.WorkingCopy.Dir = s.copy.Root()
	}
	catalog, err := outside.Stacks(ctx, d.Repo, d.Commit)
	if err != nil {
		return nil, err
	}
	if request.Stacks, err = resolveEach(o.stacks, func(word string) (string, error) {
		return s.resolveInRepository(word, catalog, nil, "the working tree")
	}); err != nil {
		return nil, err
	}
	if len(o.stacks) == 0 && !o.all && o.base == "" {
		request.Stacks = stacksAround(catalog, s.fromHere("."))
	}
	switch o.stacks = request.Stacks; {
	case o.destroy && !o.all && len(o.stacks) == 0:
		return nil, usagef("--destroy needs a STACK or --all, to say what to destroy")
	case len(o.targets)+len(o.replace) > 0 && len(o.stacks) != 1:
		return nil, usagef("--target and --replace need exactly one STACK")
	}
	if err := compareWithBranch(ctx, s, o, request); err != nil {
		return nil, err
	}
	if request.Dir == "" {
		warnOfLocalStates(ctx, s, catalog, request.Stacks)
		warnOfIgnored(s, catalog.Uncommitted, request.Stacks)
	}
	return pack(ctx, d)
}

// warnOfLocalStates speaks for a deployment, which would stop at a state that it does not know if it saw the file.
func warnOfLocalStates(ctx context.Context, s *session, catalog stack.Catalog, chosen []string) {
	for _, st := range catalog.Stacks {
		file := st.State.LocalPath
		if !st.State.Kept || file == "" || len(chosen) > 0 && !slices.Contains(chosen, st.Name) {
			continue
		}
		if raw, err := os.ReadFile(filepath.Join(s.copy.Root(), file)); err != nil || plan.StateIsEmpty(raw) {
			continue
		}
		if ignored, _ := git.Ignores(ctx, s.copy.Root(), file); ignored {
			s.warnf("%s stays here, and the plan uses the deployment's state: if that has none, hand it over with `stepform state push %s`", safe(file), safe(st.Name))
		}
	}
}

// warnOfIgnored only warns where a local plan stops, because the deployment's own runs lack these files too.
func warnOfIgnored(s *session, advice map[string]string, chosen []string) {
	for _, name := range slices.Sorted(maps.Keys(advice)) {
		if len(chosen) == 0 || slices.Contains(chosen, name) {
			s.warnf("%s: %s", safe(name), safe(advice[name]))
		}
	}
}

// stacksAround returns the stacks of the nearest directory that has any, from dir
// upwards. A stack at the root does not claim every directory below it.
func stacksAround(catalog stack.Catalog, dir string) (names []string) {
	for dir != "" {
		for _, s := range catalog.Stacks {
			if cmp.Or(s.Dir, ".") == dir {
				names = append(names, s.Name)
			}
		}
		if dir = path.Dir(dir); len(names) > 0 || dir == "." {
			break
		}
	}
	return names
}

// compareWithBranch measures changes from where the working tree left the default
// branch, so that what others have merged since does not select a stack.
func compareWithBranch(ctx context.Context, s *session, o runFlags, request *api.RunRequest) error {
	branch, tip, err := defaultBranch(ctx, s, *request)
	if err != nil {
		return err
	}
	fork, _ := s.copy.MergeBase(ctx, "HEAD", tip) // Without a common history the tip stands in.
	if fork != "" && fork != tip {
		s.warnf("the working tree is behind the default branch, so a plan may undo what was merged there: merge or rebase")
	}
	if request.Dir != "" {
		// A local run takes its policies from this commit.
		request.Commit = tip
	}
	switch {
	case o.all:
		request.Select = run.All
	case o.base != "":
		if request.Base, err = s.copy.MergeBase(ctx, "HEAD", o.base); err != nil {
			return fmt.Errorf("--base: %w", err)
		}
	case len(o.stacks) == 0:
		// Only a local run has a commit here.
		request.Base = cmp.Or(fork, request.Commit, branch)
	}
	return nil
}

// defaultBranch returns its name, and its head as this working copy last saw it, if ever.
func defaultBranch(ctx context.Context, s *session, request api.RunRequest) (name, tip string, err error) {
	names := []string{"HEAD", "main", "master"}
	if request.Dir == "" {
		all, err := s.client.Repositories(ctx)
		if err != nil {
			return "", "", err
		}
		if i := slices.IndexFunc(all.Repositories, func(r api.Repository) bool { return r.Name == request.Repository && r.Branch != "" }); i >= 0 {
			names = []string{strings.TrimPrefix(all.Repositories[i].Branch, "refs/heads/")}
		}
	}
	for _, prefix := range []string{"refs/remotes/origin/", "refs/heads/"} {
		for _, name := range names {
			if tip, err := s.copy.Resolve(ctx, prefix+name); err == nil {
				return name, tip, nil
			}
		}
	}
	if request.Dir != "" {
		tip, err = s.copy.Resolve(ctx, "HEAD")
	}
	return names[0], tip, err
}

// pack refuses here what the deployment would refuse after the upload.
func pack(ctx context.Context, d *git.Draft) ([]byte, error) {
	tree, err := d.Tree(ctx, d.Commit)
	if err != nil {
		return nil, err
	}
	const advice = "list what a plan does not need in .gitignore"
	if len(tree) > job.MaxUploadFiles {
		return nil, fmt.Errorf("the working tree has %d files, and the limit is %d: %s", len(tree), job.MaxUploadFiles, advice)
	}
	tree = slices.DeleteFunc(tree, func(e git.Entry) bool { return e.Mode == git.Submodule })
	ids := lo.Map(tree, func(e git.Entry, _ int) string { return e.ID })
	var total, most int64
	var largest string
	tooLarge := func(limit int, form string) error {
		return fmt.Errorf("the working tree is over the limit of %d MiB %s, and its largest file is %s: %s", limit>>20, form, safe(largest), advice)
	}
	if err := d.Blobs(ctx, ids, func(i int, size int64, _ io.Reader) error {
		if total += size; size > most {
			most, largest = size, tree[i].Path
		}
		return nil
	}); err != nil {
		return nil, err
	} else if total > job.MaxUploadUnpacked {
		return nil, tooLarge(job.MaxUploadUnpacked, "unpacked")
	}
	var archive bytes.Buffer
	if err := d.Archive(ctx, d.Commit, &archive); err != nil {
		return nil, err
	} else if archive.Len() > job.MaxUpload {
		return nil, tooLarge(job.MaxUpload, "compressed")
	}
	return archive.Bytes(), nil
}

// stream prints a preview's logs as they grow, one stack after another, and then
// its result. Nobody else waits for this plan, so a signal cancels it.
func (f *follower) stream(ctx context.Context, r api.Run) error {
	f.run, f.local, f.document = r, true, runDocument(r)
	if f.host != nil {
		f.host.Attend(r.ID)
	}
	f.errs.Linef("Planning the working tree in run %s.", r.ID)
	// A signal hangs up on a deployment, which must still hear of it.
	calls := context.WithoutCancel(ctx)
	// The logs are progress, so under --json they leave stdout to the document.
	logs := logReader{session: f.session, to: f.view(), tails: map[string]*tail{}}
	for {
		r, err := f.poll(ctx, f.run.ID)
		if err == nil {
			f.saw(r)
			err = logs.inTurn(ctx, r)
		}
		if ctx.Err() != nil {
			return f.abandon(calls)
		} else if err != nil {
			return fmt.Errorf("following run %s: %w", f.run.ID, err)
		} else if r.Status.Ended() {
			break
		}
		select {
		case <-time.After(logs.pause()):
		case <-f.signals.arrived:
			if f.host == nil {
				return f.abandon(calls)
			} else if err := f.interrupt(calls); err != nil {
				return err
			}
		}
	}
	if f.run.Status == run.Succeeded && len(f.run.Stacks) == 0 {
		f.view().Linef("Nothing to plan: no stack differs. Name one, or use `stepform plan --all`.")
		return nil
	}
	for _, s := range f.run.Stacks {
		f.shown[planRef(s)] = true
	}
	f.status = exitStatus(f.run)
	return f.conclude(ctx)
}

func (f *follower) abandon(ctx context.Context) error {
	ctx, stop := context.WithTimeout(ctx, 5*time.Second)
	defer stop()
	f.leaving()
	if _, err := f.client.Cancel(ctx, f.run.ID, api.Cancel{}); err != nil {
		return f.stoppedWatching()
	}
	return fmt.Errorf("%w: run %s is canceled", errInterrupted, f.run.ID)
}

// inTurn prints what is new, as far as the first stack that is still at work.
func (l *logReader) inTurn(ctx context.Context, r api.Run) error {
	// A stack that waits for a slot must not hold up those that have one.
	stacks := slices.DeleteFunc(slices.Clone(r.Stacks), func(s api.Stack) bool { return s.Status == run.Queued })
	if i := slices.IndexFunc(stacks, func(s api.Stack) bool { return l.last != nil && s.Path == l.last.path }); i > 0 {
		stacks = slices.Concat(stacks[i:], stacks[:i])
	}
	for _, s := range stacks {
		t := l.tail(s.Path)
		if err := l.catchUp(ctx, r.ID, t, r.Status.Ended()); err != nil || !t.done && l.last == t && !r.Status.Ended() {
			return err
		}
	}
	return nil
}
