package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/discover"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/policy"
	"github.com/stepform/stepform/internal/policy/opa"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/store"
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
func policySets(ctx context.Context, g *globals, c policyChoice) (sets []policy.Set, _ error) {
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
	sets, err := policySets(ctx, a.globals, choice)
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
	outcomes := lo.CountValuesBy(all.Tests, func(test opa.Test) opa.Outcome { return test.Outcome })
	all.Passed, all.Failed, all.Skipped = outcomes[opa.Passed], outcomes[opa.Failed], outcomes[opa.Skipped]
	if all.Failed > 0 {
		a.status = exitFailed
	}
	return a.result(all, func(v *screen) {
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
}

type policyChecks struct {
	Passed bool          `json:"passed"`
	Plans  []policyCheck `json:"plans"`
}

type policyCheck struct {
	// Name is a file's, or a stack's.
	Name     string           `json:"name"`
	Denials  int              `json:"denials"`
	Warnings int              `json:"warnings"`
	Findings []policy.Finding `json:"findings"`
	Error    string           `json:"error,omitempty"`
}

// policyChecker judges plans one at a time, and reports on all.
type policyChecker struct {
	*app
	choice             policyChoice
	run, stack, author string
	sets               []policy.Set
	verdicts           []policy.Verdict
	names              []string
}

func policyCheckCommand(a *app) *cobra.Command {
	c := &policyChecker{app: a}
	cmd := &cobra.Command{
		Use:   "check [PLAN.json... | --run RUN [STACK...]]",
		Short: "Check plans against the working copy's policies",
		Long: "Check plans against the policies as they are in the working copy, and exit 1 on a denial.\n" +
			"A plan is a file from `terraform show -json`, or - for standard input. With no file it checks\n" +
			"the stored plans of the last run, or of --run, and changes nothing about that run.",
		Example: "  stepform run --plan-only && stepform policy check\n" +
			"  terraform show -json tfplan | stepform policy check --policy policy -",
		Args: takes(anyNumber),
		RunE: c.check,
	}
	c.choice.flags(cmd)
	cmd.Flags().StringVar(&c.run, "run", "", "check the stored plans of `RUN`")
	cmd.Flags().StringVar(&c.stack, "stack", "", "tell the policies that a file is the plan of `STACK`")
	cmd.Flags().StringVar(&c.author, "author", "", "tell the policies that `NAME` wrote the change")
	return cmd
}

func (c *policyChecker) check(cmd *cobra.Command, args []string) (err error) {
	if c.sets, err = policySets(cmd.Context(), c.globals, c.choice); err != nil {
		return err
	}
	// `policy check last` and a whole run id need no flag.
	if c.run == "" && len(args) > 0 && (args[0] == "last" || run.IsID(args[0])) {
		c.run, args = args[0], args[1:]
	} else if c.run == "" && len(args) == 0 {
		c.run = "last"
	}
	if c.run == "" {
		err = c.files(cmd.Context(), args)
	} else if c.serverURL() != "" {
		return errors.New("a deployment gives out no JSON plan, since it holds secrets: `stepform show RUN` has its findings, and `stepform policy check FILE` checks a plan of your own")
	} else {
		err = c.onRun(c.stored)(cmd, slices.Concat([]string{c.run}, args, strings.Fields(c.stack)))
	}
	if err != nil {
		return err
	}
	return c.report()
}

func (c *policyChecker) judge(ctx context.Context, name string, plan policy.Case) {
	if plan.Sets = c.sets; c.author != "" {
		plan.Facts.Authors = []policy.Person{{Name: c.author}}
	}
	c.names, c.verdicts = append(c.names, name), append(c.verdicts, policy.Judge(ctx, opa.Evaluate, plan, 0))
}

func (c *policyChecker) stored(ctx context.Context, s *session, r api.Run, stacks []api.Stack) error {
	if s.document = nil; len(stacks) == 0 {
		stacks = slices.DeleteFunc(r.Stacks, func(s api.Stack) bool { return !s.Planned })
	}
	if len(stacks) == 0 {
		return fmt.Errorf("run %s has no plan: make some with `stepform run --plan-only --all`", r.ID)
	}
	for _, stack := range stacks {
		plan, err := s.host.PolicyCase(ctx, r.ID, stack.Path)
		if err != nil {
			return err
		}
		c.judge(ctx, stack.Path, plan)
	}
	return nil
}

func (c *policyChecker) files(ctx context.Context, names []string) error {
	facts := policy.Facts{Run: policy.Run{Kind: string(run.Preview), Local: true}, Stack: policy.Stack{Name: stack.CleanName(c.stack)}}
	facts.Stack.Path, facts.Stack.Workspace, _ = strings.Cut(facts.Stack.Name, "@")
	for _, name := range names {
		document, err := c.readPlanFile(name)
		if err != nil {
			return err
		}
		c.judge(ctx, name, policy.Case{Plan: document, Facts: facts})
	}
	return nil
}

// readPlanFile refuses what is no plan, in which policies would find nothing to deny.
func (c *policyChecker) readPlanFile(name string) (document []byte, err error) {
	if name == "-" {
		document, err = bounded.ReadAll(c.stdin, store.MaxRead)
	} else {
		document, err = bounded.ReadFile(name, store.MaxRead)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the plan: %w", err)
	} else if bytes.HasPrefix(document, []byte("PK")) {
		return nil, fmt.Errorf("%s is a saved plan: give the output of `terraform show -json %[1]s`", name)
	}
	document = text.Decode(document)
	var parts struct {
		Changes *[]struct{} `json:"resource_changes"`
		Planned *struct{}   `json:"planned_values"`
	}
	if err := json.Unmarshal(document, &parts); err != nil {
		return nil, fmt.Errorf("%s is not the output of `terraform show -json PLAN`: %w", name, err)
	} else if parts.Changes == nil && parts.Planned == nil {
		return nil, fmt.Errorf("%s is not the output of `terraform show -json PLAN`: it has neither resource_changes nor planned_values", name)
	}
	return document, nil
}

func (c *policyChecker) report() error {
	all := policyChecks{Passed: true}
	for i, v := range c.verdicts {
		all.Plans = append(all.Plans, policyCheck{c.names[i], v.Denials, v.Warnings, list(v.Findings), v.Error})
		if run.PolicyOf(v).Blocks() {
			all.Passed, c.status = false, exitFailed
		}
	}
	return c.result(all, func(s *screen) {
		for i, v := range c.verdicts {
			if s.Linef("%s: %s", s.Paint(toneStrong, safe(c.names[i])), v.Tally()); v.Error != "" {
				s.Linef("%s", indented(v.Error))
			}
			writeFindings(s, v, "  ")
		}
	})
}

func writeFindings(s *screen, v policy.Verdict, indent string) {
	labels := map[policy.Level]string{policy.Deny: s.Paint(toneBad, "Denied:"), policy.Warn: s.Paint(toneCaution, "Warning:")}
	for _, f := range v.Findings {
		label := cmp.Or(labels[f.Level], s.Paint(toneFaint, "Excepted:"))
		s.Linef("%s%s %s %s", indent, label, safe(f.Message), s.Paint(toneFaint, "("+safe(f.Origin())+")"))
	}
	if more := v.Unlisted(len(v.Findings)); more > 0 {
		s.Linef("%sand %s", indent, text.Plural(more, "more finding"))
	}
}
