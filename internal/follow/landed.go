package follow

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/step"
)

// Landed is the pipeline's Landed. A deploy waits or fails rather than go on
// without its authors, who could then approve it.
func (f *Follower) Landed(ctx context.Context, repository, from, to string) ([]run.Change, error) {
	changes, err := f.landed(ctx, repository, from, to)
	if _, limited := errors.AsType[*forge.Throttled](err); limited {
		return nil, &step.Busy{Reason: err.Error()}
	}
	return changes, err
}

func (f *Follower) landed(ctx context.Context, name, from, to string) ([]run.Change, error) {
	repository, host, ok := f.Forge(name)
	if !ok {
		return nil, nil
	}
	branch, err := f.branchName(ctx, repository)
	if err != nil {
		return nil, err
	}
	landings, err := host.Landed(ctx, branch, from, to)
	if err != nil {
		return nil, err
	}
	if len(landings) == 0 {
		// The branch was rewound, which no pull request does.
		landings = []forge.Landing{{}}
	}
	changes := make([]run.Change, len(landings))
	for i, landing := range landings {
		change := &changes[i]
		change.Authors, change.Mergers = landing.Authors, landing.Mergers
		if pull := landing.Pull; pull != nil {
			change.Number, change.Title, change.URL = pull.Number, pull.Title, pull.URL
			change.Authors = append(slices.Clone(change.Authors), pull.Author)
			preview, err := f.lastPreview(ctx, name, *pull)
			if err != nil {
				return nil, err
			}
			change.Preview, change.Writers = preview.ID, f.Access.TrimWriters(slices.Concat(landing.Writers, preview.Writers))
			involved := slices.Concat(change.Authors, f.Access.Barred(change.Writers))
			if change.Approved, err = anyCounts(ctx, f, landing.Approvers, involved); err != nil {
				return nil, err
			}
			if change.Stacks, err = touched(ctx, f, preview, from); err != nil {
				return nil, err
			}
		}
		change.Authors = slices.DeleteFunc(run.Authors(changes[i:i+1]), func(account string) bool { return account == "" })
		// Only the first was merged into the commit that was last deployed.
		from = ""
	}
	return changes, nil
}

// anyCounts reports whether some approver is neither involved nor suspended.
func anyCounts(ctx context.Context, f *Follower, approvers, involved []string) (bool, error) {
	for _, approver := range approvers {
		if out, err := suspended(ctx, f, approver); err != nil || !out && !f.among(approver, involved) {
			return err == nil, err
		}
	}
	return false, nil
}

func suspended(ctx context.Context, f *Follower, account string) (bool, error) {
	revoked, err := records.Revocation(ctx, f.DB.Records, f.Access.Person(account).Email)
	return revoked.Suspension != nil, err
}

// among also knows one person under two accounts.
func (f *Follower) among(account string, accounts []string) bool {
	person, known := f.Access.Config.PersonByAccount(account)
	return slices.ContainsFunc(accounts, func(other string) bool {
		same, _ := f.Access.Config.PersonByAccount(other)
		return strings.EqualFold(account, other) || known && same.Email == person.Email
	})
}

// lastPreview returns the preview of a pull request's last revision, or the zero Run.
func (f *Follower) lastPreview(ctx context.Context, repository string, pull forge.Pull) (run.Run, error) {
	record, err := f.Record(ctx, Subject{repository, pull.Number})
	if err != nil {
		return run.Run{}, err
	}
	preview, err := f.DB.FindRun(ctx, record.Run)
	if err != nil || !preview.Selected() || preview.Origin.Pull.Head != pull.Head {
		return run.Run{}, err
	}
	return preview, nil
}

// touched returns a preview's stacks, if those are sure to be all that its merge into onto has touched.
func touched(ctx context.Context, f *Follower, preview run.Run, onto string) ([]string, error) {
	if preview.ID == "" {
		return nil, nil
	}
	stacks, err := f.DB.Stacks(ctx, preview)
	// On another base, a shared file may have gained readers.
	if exact := onto != "" && preview.Base == onto; err != nil || !exact && (len(stacks) == 0 || slices.ContainsFunc(stacks, shares)) {
		return nil, err
	}
	names := []string{}
	for _, s := range stacks {
		names = append(names, s.Name())
	}
	return names, nil
}

// shares reports whether a stack may have been selected for a file outside its own directory.
func shares(s run.Stack) bool {
	return len(s.Because) == 0 || s.MoreBecause > 0 || slices.ContainsFunc(s.Because, func(file string) bool {
		return !strings.HasPrefix(file, s.Source.Spec.Dir+"/")
	})
}
