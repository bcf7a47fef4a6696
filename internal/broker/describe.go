package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
)

// describer tells a claimant its job.
type describer struct{ *call }

// fault is why a job cannot start, in words for the person who started the run.
type fault struct{ error }

// faultf leaves a passing outage as a plain error, for which the runner asks again.
func faultf(format string, args ...any) error {
	err := fmt.Errorf(format, args...)
	if _, passing := errors.AsType[*forge.Throttled](err); passing {
		return err
	}
	return &fault{err}
}

// describe reads the deployment's rules as they are now, so that power which
// the operator has taken away is gone for runs that were already waiting.
func (c describer) describe(ctx context.Context) (job.Description, error) {
	if c.Admit != nil {
		if err := c.Admit(ctx, c.job); access.IsRefusal(err) {
			return job.Description{}, &fault{err}
		} else if err != nil {
			return job.Description{}, err
		}
	}
	r, err := c.DB.Run(ctx, c.job.Ref.Run)
	if err != nil {
		return job.Description{}, err
	}
	description := job.Description{Format: job.Format, Kind: c.job.Kind, Run: r.ID, Repository: r.Request.Repository}
	if id := c.DB.RepositoryID(r.Request.Repository); id != r.Request.Repository {
		description.RepositoryID = id
	}
	if c.job.Kind == job.Checkout {
		source, err := c.source(ctx, r)
		if err != nil {
			return description, err
		}
		if description.Source = source; r.Request.Upload != "" {
			source.Uploader = r.Actor
		}
		if source.Stateful, err = c.stateful(ctx, r.Request.Repository); err != nil {
			return description, err
		}
		return description, c.look(ctx, r)
	}
	s, err := c.stack(ctx)
	if err == nil {
		description.Work, err = c.work(ctx, r, s)
	}
	return description, err
}

func (c describer) source(ctx context.Context, r run.Run) (*job.Source, error) {
	request := r.Request
	if r.Local() {
		return &job.Source{URL: request.Dir, Local: true, Commit: request.Commit, Base: request.Base}, nil
	}
	repository, err := c.repository(r)
	if err != nil {
		return nil, err
	}
	login, err := c.login(ctx, repository)
	if err != nil {
		return nil, faultf("getting a token for the repository %s: %w", repository.Name, err)
	}
	source := &job.Source{URL: cmp.Or(login.URL, repository.URL), Branch: repository.Branch, Base: request.Base, Username: login.Username, Token: login.Token}
	source.Tags, source.Rules = r.Origin.Tags, c.ruleVariables(repository.Name, request.Kind)
	// Anything but a preview reads the branch's head, whatever was asked for.
	if request.Kind == run.Preview {
		source.Commit = request.Commit
	}
	if pull := r.Origin.Pull; pull != nil && !pull.Merged {
		source.Commit, source.Base = "", ""
		source.Merge, source.MergeRef, source.UpToDate = pull.Head, pull.Ref, repository.RequireUpToDate
	}
	if source.Deploy = request.Kind == run.Deploy; source.Deploy {
		deployed, err := c.DB.Repository(ctx, repository.Name)
		source.Since = deployed.Landmarks()
		return source, err
	}
	return source, nil
}

func (c describer) repository(r run.Run) (deployment.Repository, error) {
	if config := c.Access.Config; config != nil {
		if repository, ok := config.Repository(r.Request.Repository); ok {
			return repository, nil
		}
	}
	return deployment.Repository{}, faultf("the repository %s is no longer in deployment.yaml", r.Request.Repository)
}

func (c describer) login(ctx context.Context, repository deployment.Repository) (login job.GitLogin, err error) {
	if c.Login != nil {
		return c.Login(ctx, repository)
	}
	if login.Username = repository.Username; repository.Token != "" {
		login.Token, err = c.Secrets(ctx, repository.Token)
	}
	return login, err
}

func (c describer) work(ctx context.Context, r run.Run, s run.Stack) (*job.Work, error) {
	rule, ok := c.Access.RuleFor(r.Request.Repository, s.Name())
	if !ok {
		return nil, faultf("no rule in deployment.yaml matches %s any more", s.Name())
	}
	work := &job.Work{
		Stack: s.Source.Spec, Commit: s.Source.Commit, Tree: s.Source.Tree, Destroy: s.Destroy, Targets: s.Targets, Replace: s.Replace,
		Role: c.role(rule.Roles) != "", Profiles: slices.Sorted(maps.Keys(rule.Profiles)), Region: rule.Region,
	}
	if work.WorkingCopy = r.Request.Dir; !r.Local() {
		work.Mirror = c.Access.Config.EngineMirror
	}
	if m := s.Migration; m != nil {
		work.Migration, work.Former = m.Migration, &job.Former{Stack: m.From.Spec, Commit: m.From.Commit, Tree: m.From.Tree}
	}
	if s.Kind.TendsState() {
		work.Unlock, work.Hooks.BeforeInit = r.Request.Lock, s.Source.Spec.Flow.BeforeInit()
		// A script may need them for the backend. One that is missing must not keep a lock in place.
		if len(work.Hooks.BeforeInit) > 0 {
			work.Inputs, _, _ = c.states().Inputs(ctx, s, false)
		}
	} else if err := c.script(ctx, s, work); err != nil {
		return nil, err
	}
	// An apply has its modules in the bundle.
	if !r.Local() && c.ModuleLogins != nil && work.Digest == "" {
		repository, err := c.repository(r)
		if err != nil {
			return nil, err
		}
		if work.Logins, err = c.ModuleLogins(ctx, repository); err != nil {
			return nil, faultf("getting tokens for private modules: %w", err)
		}
	}
	ledgers, err := c.DB.NamedLedgers(ctx, s.Repository, lo.Compact(slices.Concat([]string{s.Name(), s.MovedFrom}, s.Source.Spec.After)))
	if err != nil {
		return nil, err
	}
	if (!s.Source.Spec.State.Kept || len(work.Hooks.BeforeInit) > 0) && s.Gate == nil {
		work.Bindings = ledgers[s.Name()].Bindings
	}
	work.SecretVariables, work.StoredSecrets = secretVariables(rule), ledgers[s.Name()].SecretPaths.With(ledgers[s.MovedFrom].SecretPaths)
	for _, upstream := range s.Source.Spec.After {
		work.UpstreamSecrets = lo.Union(work.UpstreamSecrets, ledgers[upstream].SecretPaths.Outputs())
	}
	if work.MarkKey, err = c.markKey(ctx, s); err != nil {
		return nil, err
	}
	if work.Registry, err = c.registry(ctx, r, s); err != nil {
		return nil, err
	}
	work.Identity, work.Providers = c.identity(rule), c.providers()
	if work.Variables, err = c.values(ctx, rule.Variables, &work.Withheld); err == nil {
		work.Env, err = c.values(ctx, rule.Env, &work.Withheld)
	}
	if err == nil && s.Gate == nil && !s.Kind.TendsState() {
		err = c.variables().RecordValues(ctx, c.job, s, rule, work, c.Sources())
	}
	return work, err
}

// secretVariables names those to which the rule gives a secret. A preview may lack it, and still find it in the state.
func secretVariables(rule deployment.Rule) (names []string) {
	for name, variable := range lo.Assign(rule.Env, lo.MapKeys(rule.Variables, func(_ deployment.Variable, name string) string { return "TF_VAR_" + name })) {
		name, isVariable := strings.CutPrefix(name, "TF_VAR_")
		if setting := variable.For(false); isVariable && setting != nil && setting.Secret != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// unready is why a job has nothing to plan with yet.
type unready struct{ error }

// script adds the stack's flow, its saved plan if it has one, and its inputs.
func (c describer) script(ctx context.Context, s run.Stack, work *job.Work) error {
	if work.Scripted = s.Scripted(); s.Gate != nil {
		work.Digest, work.Engine = s.Plan.Digest, s.Plan.Engine
	}
	inputs, missing, err := c.states().Inputs(ctx, s, s.Kind == run.Preview && c.Access.Deploys(s.Repository))
	if work.Inputs = inputs; missing != "" {
		return &unready{errors.New(missing)}
	}
	return err
}

func (c describer) values(ctx context.Context, variables map[string]deployment.Variable, withheld *[]string) (map[string]job.Value, error) {
	values := map[string]job.Value{}
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		setting := variables[name].For(c.job.Kind == job.Preview)
		if setting == nil {
			*withheld = append(*withheld, name)
			continue
		}
		value := job.Value{Text: setting.Value, Secret: setting.Secret != ""}
		if value.Secret {
			var err error
			if value.Text, err = c.Secrets(ctx, setting.Secret); err != nil {
				return nil, faultf("reading the secret for %s: %w", name, err)
			}
		}
		values[name] = value
	}
	return values, nil
}

func (c *call) role(r deployment.Roles) string {
	if c.job.Kind.Runner() == job.Apply {
		return r.ApplyRole
	}
	return r.PlanRole
}

// credentials goes on serving a canceled job, which needs them to write its state.
func (c *call) credentials(ctx context.Context, in job.CredentialsRequest) (job.Credentials, error) {
	s, err := c.openStack(ctx)
	if err != nil {
		return job.Credentials{}, err
	}
	r, err := c.DB.Run(ctx, s.Run)
	if err != nil {
		return job.Credentials{}, err
	}
	rule, _ := c.Access.RuleFor(r.Request.Repository, s.Name())
	session := awsutil.Session{Role: c.role(rule.Roles), Run: s.Run, Repository: c.DB.RepositoryID(s.Repository), Stack: s.Name(), Kind: c.job.Kind.Runner()}
	if in.Profile != "" {
		session.Role = c.role(rule.Profiles[in.Profile])
	}
	if session.Role == "" {
		return job.Credentials{}, refuse(http.StatusForbidden, "the rule for %s has no such role", s.Name())
	}
	if session.Kind == job.Apply {
		if err := c.applying(s); err != nil {
			return job.Credentials{}, err
		}
		if approvers := c.approvers(r, s); len(approvers) > 0 {
			session.Approver = approvers[len(approvers)-1]
		}
	}
	credentials, err := c.Mint(ctx, session)
	if err != nil {
		return credentials, refuse(statusOf(err), "%v", err)
	}
	return credentials, nil
}

// statusOf tells a role that cannot be assumed from an STS that cannot be reached.
func statusOf(err error) int {
	var answer interface{ HTTPStatusCode() int }
	if errors.As(err, &answer) && answer.HTTPStatusCode() == http.StatusForbidden {
		return http.StatusForbidden
	}
	return http.StatusBadGateway
}

// approvers names those on whose word a job has the apply role. For an unlock or a migration that is its admin.
func (c *call) approvers(r run.Run, s run.Stack) []string {
	if s.Kind.TendsState() {
		return []string{r.Actor}
	}
	return s.Gate.Approvers()
}

// applying refuses all but the stack's current apply, unlock or migration. Being claimed, that has begun.
func (c *call) applying(s run.Stack) error {
	if c.job.Kind.Runner() != job.Apply || !s.Runs(c.job.ID) {
		return refuse(http.StatusForbidden, "only the apply of an approved plan may do this")
	}
	return nil
}

// stateful also has what runs of the same repository kept under another name, as local ones do.
func (c *call) stateful(ctx context.Context, repository string) (all stack.Stateful, err error) {
	same := map[string]bool{}
	if c.Neighbours != nil {
		if same, err = c.Neighbours(ctx, repository); err != nil {
			return all, err
		}
	}
	for _, name := range append(slices.Sorted(maps.Keys(lo.PickByValues(same, []bool{true}))), repository) {
		ledgers, err := c.DB.Ledgers(ctx, name)
		if err != nil {
			return all, err
		}
		dirs, err := c.states().Stateful(ctx, name, ledgers)
		if err != nil {
			return all, err
		}
		all = stack.Stateful{Kept: lo.Union(all.Kept, dirs.Kept), Known: dirs.Known}
	}
	return all, nil
}
