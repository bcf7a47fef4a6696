package cli

import (
	"context"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
)

func waiveCommand(a *app) *cobra.Command {
	var d decision
	cmd := &cobra.Command{
		Use:   "waive RUN [STACK...] --reason TEXT",
		Short: "Waive a policy's denial of a plan",
		Long: "Waive the denials of the plans that wait for that, or of the named stacks' plans. A waiver\n" +
			"holds for one digest, goes in the audit trail, and leaves the plan to be approved.\n" +
			"In a pull request's preview it lets the check pass.\n\n" + aboutRunArgument,
		SuggestFor: []string{"override", "exempt"},
		Args:       takes(anyNumber, "RUN"),
		PreRunE: func(*cobra.Command, []string) error {
			if strings.TrimSpace(d.comment) == "" {
				return usagef("a waiver needs a reason: give --reason TEXT")
			}
			return nil
		},
		RunE: a.onRun(func(ctx context.Context, s *session, r api.Run, stacks []api.Stack) error {
			request, err := d.request(r, stacks)
			if err != nil {
				return err
			}
			f := s.follower()
			if r, err = s.client.Waive(ctx, r.ID, api.Waive{Plans: request.Plans, Reason: d.comment}); err != nil {
				return err
			}
			if r.Kind == run.Preview {
				s.document = runDocument(r)
				s.view().Linef("Waived. The pull request's check passes once nothing else holds it up. Its deploy will need a waiver of its own.")
				return nil
			}
			return f.followToEnd(ctx, r)
		}),
	}
	cmd.Flags().StringVar(&d.comment, "reason", "", "record `TEXT` as the reason")
	cmd.Flags().StringSliceVar(&d.digests, "digest", nil, "waive only for the plan with this `DIGEST`, or its start (repeatable)")
	return cmd
}

// splitDenied parts waiting stacks into those that need a waiver first, and the others.
func splitDenied(waiting []api.Stack) (denied, others []api.Stack) {
	is := func(s api.Stack) bool { return s.Approval != nil && s.Approval.Waiver }
	return slices.DeleteFunc(slices.Clone(waiting), func(s api.Stack) bool { return !is(s) }), slices.DeleteFunc(slices.Clone(waiting), is)
}
