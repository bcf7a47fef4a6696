package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/discover"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/policy"
	"github.com/stepform/stepform/internal/policy/opa"
	"github.com/stepform/stepform/internal/text"
)

func policyCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{Use: "policy", Short: "Check a plan against policies, and test them", SuggestFor: []string{"conftest", "opa"}}
	parent(cmd, (*cobra.Command).Help)
	cmd.AddCommand(policyCheckCommand(a), policyTestCommand(a))
	return cmd
}

// policyChoice has the flags that say which policies to read.
type policyChoice struct {
	dirs   []string
	config string
}

func (c *policyChoice) flags(cmd *cobra.Command) {
	cmd.Flags().StringArrayVarP(&c.dirs, "policy", "p", nil, "read the policies in `DIR`, not those that stepform.yaml lists (repeatable)")
	cmd.Flags().StringVar(&c.config, "config", "", "add the mandatory policies of the deployment.yaml `FILE`")
}

// policySets reads the working copy as it is, so that an edit can be tried before it is committed.
func (g *globals) policySets(ctx context.Context, c policyChoice) (sets []policy.Set, _ error) {
	if c.config != "" {
		config, err := deployment.Load(c.config)
		if err != nil {
			return nil, err
		}
		sets = append(sets, discover.MandatoryPolicies(config.Mandatory))
	}
	if len(c.dirs) > 0 {
		sets = append(sets, discover.PoliciesIn("", c.dirs))
	} else {
		root := cmp.Or(g.repo, ".")
		if repo, err := g.workingCopy(ctx); err == nil {
			root = repo.Root()
		}
		own, err := draftPolicies(root)
		if err != nil {
			return nil, err
		}
		sets = append(sets, own)
	}
	if sets = slices.DeleteFunc(sets, policy.Set.Empty); len(sets) == 0 {
		return nil, usagef("there are no policies: list their directories under policies in %s, or give --policy DIR", repoconfig.FileName)
	}
	return sets, nil
}

// draftPolicies reads those that a working copy lists. The error is that of its stepform.yaml.
func draftPolicies(root string) (policy.Set, error) {
	raw, err := os.ReadFile(filepath.Join(root, repoconfig.FileName))
	if errors.Is(err, fs.ErrNotExist) || err == nil && !bytes.Contains(raw, []byte("policies")) {
		return policy.Set{}, nil
	} else if err != nil {
		return policy.Set{}, err
	}
	config, err := repoconfig.Parse(repoconfig.FileName, raw)
	if err != nil {
		return policy.Set{}, err
	}
	for i, dir := range config.Policies {
		if _, err := os.Stat(filepath.Join(root, dir)); errors.Is(err, fs.ErrNotExist) {
			return policy.Set{Error: config.Errorf([]any{"policies", i}, "%w", discover.MissingPolicies(dir)).Error()}, nil
		}
	}
	return discover.PoliciesIn(root, config.Policies), nil
}

// policies compiles the repository's policies and the mandatory ones. repo and config may be nil.
func (v *validation) policies(ctx context.Context, repo *git.Repo, rev string, config *deployment.Config) {
	var own, mandatory policy.Set
	// Whatever keeps stepform.yaml from being read has been reported with the stacks.
	if repo != nil && (rev != "" || repo.Bare()) {
		own, _ = discover.PoliciesAt(ctx, repo, cmp.Or(rev, "HEAD"))
	} else if repo != nil {
		own, _ = draftPolicies(repo.Root())
	}
	if config != nil {
		mandatory = discover.PoliciesIn("", config.Mandatory)
		mandatory.Mandatory = true
	}
	for _, set := range []policy.Set{own, mandatory} {
		if set.Empty() || slices.Contains(v.Errors, set.Error) {
			continue
		}
		warnings, err := opa.Validate(set)
		v.Checked, v.Warnings = append(v.Checked, set.Title()), append(v.Warnings, warnings...)
		v.fail(err)
	}
}

// policyTests is the document of policy test.
type policyTests struct {
	Passed  int        `json:"passed"`
	Failed  int        `json:"failed"`
	Skipped int        `json:"skipped"`
	Tests   []opa.Test `json:"tests"`
}

func policyTestCommand(a *app) *cobra.Command {
	var choice policyChoice
	cmd := &cobra.Command{
		Use:   "test [DIR...]",
		Short: "Run the policies' own Rego tests",
		Long: "Run every rule whose name starts with test_, as `conftest verify` does, in the given\n" +
			"directories or in those that stepform.yaml lists.",
		SuggestFor: []string{"verify"},
		Args:       takes(anyNumber),
		RunE: func(cmd *cobra.Command, args []string) error {
			choice.dirs = append(choice.dirs, args...)
			return policyTest(cmd.Context(), a, choice)
		},
	}
	choice.flags(cmd)
	return cmd
}

func policyTest(ctx context.Context, a *app, choice policyChoice) error {
	sets, err := a.policySets(ctx, choice)
	if err != nil {
		return err
	}
	var all policyTests
	for _, set := range sets {
		tests, err := opa.RunTests(ctx, set)
		if err != nil {
			return fmt.Errorf("%s cannot be tested:\n%s", set.Title(), indented(err.Error()))
		}
		all.Tests = append(all.Tests, tests...)
	}
	if all.Tests = list(all.Tests); len(all.Tests) == 0 {
		a.warnf("there is no test: write a rule whose name starts with test_")
	}
	tallies := map[opa.Outcome]*int{opa.Passed: &all.Passed, opa.Failed: &all.Failed, opa.Skipped: &all.Skipped}
	for _, test := range all.Tests {
		*tallies[test.Outcome]++
	}
	if all.Failed > 0 {
		a.status = exitFailed
	}
	a.result(all, func(v *screen) {
		for _, test := range all.Tests {
			if test.Outcome != opa.Failed {
				continue
			}
			if v.Linef("%s %s (%s:%d)", v.Paint(toneBad, "FAIL"), safe(test.Name), safe(test.File), test.Line); test.Output != "" {
				v.Linef("%s", indented(test.Output))
			}
		}
		v.Linef("%s: %d passed, %d failed, %d skipped.", text.Plural(len(all.Tests), "test"), all.Passed, all.Failed, all.Skipped)
	})
	return nil
}
