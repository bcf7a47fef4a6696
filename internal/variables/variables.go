// Package variables hashes the values that a plan takes from outside Git, so that
// a change to one selects its stacks and no record holds a secret.
package variables

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/store"
)

// Hasher hashes for one deployment.
type Hasher struct {
	DB     *records.DB
	Access *access.Authorizer
}

// Sources are where jobs get the values that deployment.yaml does not hold.
type Sources struct {
	Secrets func(context.Context, deployment.Secret) (string, error)
	// Inherited returns, by variable, the TF_VAR_ that a job takes from its
	// parent. It is nil where the caller is not such a parent.
	Inherited func(hasRoles bool) map[string]string
}

func hashSecret(k records.HashKey, name deployment.Secret, value string) string {
	return k.Sum("secret", string(name), value)
}

func inherit(k records.HashKey, from Sources, into *run.SourceHashes) {
	hash := func(values map[string]string) (hashes map[string]string) {
		if len(values) > 0 {
			hashes = map[string]string{}
		}
		for name, value := range values {
			hashes[name] = k.Sum("inherited", name, value)
		}
		return hashes
	}
	if from.Inherited != nil {
		into.Inherited, into.Passed = hash(from.Inherited(false)), hash(from.Inherited(true))
	}
}

// ReadSources hashes a repository's sources, and records what it saw. now lacks what
// could not be read, for which known has what was seen before.
func (h Hasher) ReadSources(ctx context.Context, repository string, from Sources) (now, known run.SourceHashes, err error) {
	var names []deployment.Secret
	if h.Access.Deploys(repository) {
		names = h.Access.Config.VariableSecrets(repository)
	}
	if len(names) == 0 && from.Inherited == nil {
		return now, known, nil
	}
	key, err := h.DB.HashKey(ctx)
	if err != nil {
		return now, known, err
	}
	inherit(key, from, &now)
	now.Secrets = map[string]string{}
	var mu sync.Mutex
	_ = store.Each(names, func(name deployment.Secret) error {
		// The job that needs a secret says why it cannot be read.
		if value, err := from.Secrets(ctx, name); err == nil {
			mu.Lock()
			defer mu.Unlock()
			now.Secrets[string(name)] = hashSecret(key, name, value)
		}
		return nil
	})
	known, err = store.Upsert(ctx, h.DB.Records, records.SourcesKey(repository), func(stored *run.SourceHashes) error {
		before := *stored
		if stored.Secrets = nil; len(names) > 0 {
			stored.Secrets = map[string]string{}
		}
		for _, name := range names {
			stored.Secrets[string(name)] = cmp.Or(now.Secrets[string(name)], before.Secrets[string(name)])
		}
		if from.Inherited != nil {
			stored.Inherited, stored.Passed = now.Inherited, now.Passed
		}
		return nil
	})
	return now, known, err
}

// Of hashes what a run of that kind gives a stack under a rule. It takes the repository's id.
func Of(k records.HashKey, repository string, spec stack.Stack, rule deployment.Rule, kind run.Kind, hashes run.SourceHashes) (given run.Values) {
	setting := func(v deployment.Variable) *deployment.Setting { return v.For(kind == run.Preview) }
	inherited := hashes.Inherited
	if rule.HasRoles() {
		inherited = hashes.Passed
	}
	var values []string
	names, valued := spec.Declared, rule.Valued()
	if spec.Engine != repoconfig.Terraform {
		names = append(slices.Clip(names), job.Encryption)
	}
	for _, name := range names {
		v, ruled := valued[name]
		_, inGit := spec.Variables[name]
		inGit = inGit || slices.ContainsFunc(spec.Inputs, func(input flow.Input) bool { return input.Variable == name })
		switch s := setting(v); {
		case ruled && s != nil:
			values = append(values, name, s.Value, string(s.Secret), hashes.Secrets[string(s.Secret)])
		case inherited[name] != "" && (ruled || !inGit):
			values = append(values, name, "", "", inherited[name])
		}
	}
	if len(values) > 0 {
		given.Variables = k.Sum(append([]string{"variables", repository, spec.Name}, values...)...)
	}

	// Credentials come and go with no effect on a plan. So a role counts by its account, and a secret in env by its name.
	where := []string{"rule", repository, spec.Name, rule.Region, account(rule.ApplyRole)}
	for _, name := range slices.Sorted(maps.Keys(rule.Profiles)) {
		where = append(where, "profile", name, account(rule.Profiles[name].ApplyRole))
	}
	for _, name := range slices.Sorted(maps.Keys(rule.Env)) {
		if s := setting(rule.Env[name]); s != nil {
			where = append(where, "env", name, s.Value, string(s.Secret))
		}
	}
	if rule.Azure != nil {
		where = append(where, "azure", rule.Azure.TenantID, rule.Azure.SubscriptionID)
	}
	given.Rule = k.Sum(where...)
	return given
}

func account(role string) string {
	upToAccount, _, _ := strings.Cut(role, ":role/")
	return upToAccount
}

// RecordValues records what a job that plans has been handed, if that is not what
// its stack was selected with: the rule, a secret or the shell may have changed since.
func (h Hasher) RecordValues(ctx context.Context, j run.Job, s run.Stack, rule deployment.Rule, work *job.Work, from Sources) error {
	key, err := h.DB.HashKey(ctx)
	if err != nil {
		return err
	}
	hashes := run.SourceHashes{Secrets: map[string]string{}}
	inherit(key, from, &hashes)
	for name, variable := range rule.Valued() {
		value := cmp.Or(work.Variables[name], work.Env[name])
		if setting := variable.For(s.Kind == run.Preview); setting != nil && setting.Secret != "" {
			hashes.Secrets[string(setting.Secret)] = hashSecret(key, setting.Secret, value.Text)
		}
	}
	if given := Of(key, h.DB.RepositoryID(s.Repository), s.Source.Spec, rule, s.Kind, hashes); given != cmp.Or(j.Values, s.Values) {
		_, err = h.DB.UpdateJob(ctx, j.ID, func(j *run.Job) error { j.Values = given; return nil })
	}
	return err
}

// Standings says how the stacks of those ledgers stand against the repository's
// head, and the values that they would now be given. Secrets are as they were last seen.
func (h Hasher) Standings(ctx context.Context, repository string, ledgers []run.Ledger) (map[string]run.Standing, error) {
	catalog, err := h.DB.Catalog(ctx, repository)
	if err != nil {
		return nil, err
	}
	hashes, err := store.GetOrZero[run.SourceHashes](ctx, h.DB.Records, records.SourcesKey(repository))
	if err != nil {
		return nil, fmt.Errorf("reading the hashes of the variables: %w", err)
	}
	ledgers = slices.Clone(ledgers)
	for i, l := range ledgers {
		rule, ok := h.Access.RuleFor(repository, l.Name)
		if !ok || l.Last == nil || l.Values == (run.Values{}) {
			continue
		}
		key, err := h.DB.HashKey(ctx)
		if err != nil {
			return nil, err
		}
		ledgers[i].AttemptedValues = Of(key, h.DB.RepositoryID(repository), l.Last.Spec, rule, run.Deploy, hashes)
	}
	return run.Standings(catalog, ledgers), nil
}
