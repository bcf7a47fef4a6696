package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/policy"
	"github.com/stepform/stepform/internal/policy/opa"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/text"
)

// policyChecks is the document of policy check.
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
	if c.sets, err = c.policySets(cmd.Context(), c.choice); err != nil {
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
	if err == nil {
		c.report()
	}
	return err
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

func (c *policyChecker) report() {
	all := policyChecks{Passed: true}
	for i, v := range c.verdicts {
		all.Plans = append(all.Plans, policyCheck{c.names[i], v.Denials, v.Warnings, list(v.Findings), v.Error})
		if run.PolicyOf(v).Blocks() {
			all.Passed, c.status = false, exitFailed
		}
	}
	c.result(all, func(s *screen) {
		for i, v := range c.verdicts {
			if s.Linef("%s: %s", s.Paint(toneStrong, safe(c.names[i])), v.Tally()); v.Error != "" {
				s.Linef("%s", indented(v.Error))
			}
			writeFindings(s, v, "  ")
		}
	})
}

func writeFindings(s *screen, v policy.Verdict, indent string) {
	for _, f := range v.Findings {
		label := s.Paint(toneFaint, "Excepted:")
		switch f.Level {
		case policy.Deny:
			label = s.Paint(toneBad, "Denied:")
		case policy.Warn:
			label = s.Paint(toneCaution, "Warning:")
		}
		s.Linef("%s%s %s %s", indent, label, safe(f.Message), s.Paint(toneFaint, "("+safe(f.Origin())+")"))
	}
	if more := v.Unlisted(len(v.Findings)); more > 0 {
		s.Linef("%sand %s", indent, text.Plural(more, "more finding"))
	}
}
