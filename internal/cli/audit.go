package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
)

// eventsInExport is the largest page that the API gives.
const eventsInExport = 1000

func auditCommand(a *app) *cobra.Command {
	var limit int
	var export bool
	cmd := &cobra.Command{
		Use:     "audit",
		Short:   "List who did what, newest first",
		Example: "  stepform audit --export > audit.jsonl",
		Args: func(cmd *cobra.Command, args []string) error {
			if export {
				if err := exclusive(cmd, "export", "limit", "json"); err != nil {
					return err
				}
			}
			return takes(0)(cmd, args)
		},
		RunE: a.connected(func(ctx context.Context, s *session, _ []string) error {
			if export {
				return exportAudit(ctx, s)
			}
			events, err := pages(limit, func(before string, size int) ([]api.RunEvent, string, error) {
				page, err := s.client.Audit(ctx, before, size)
				return page.Events, page.Next, err
			})
			if err == nil {
				s.result(api.Audit{Events: events}, func(v *screen) { writeEvents(v, events) })
			}
			return err
		}),
	}
	limitFlag(cmd, &limit)
	cmd.Flags().BoolVar(&export, "export", false, "write the whole trail as JSON Lines")
	return cmd
}

// exportAudit holds one page at a time, since a trail has no bound.
func exportAudit(ctx context.Context, s *session) error {
	for before := ""; ; {
		page, err := s.client.Audit(ctx, before, eventsInExport)
		if err != nil {
			return err
		}
		for _, event := range page.Events {
			if err := encodeJSON(s.out, event, ""); err != nil {
				return fmt.Errorf("writing the export: %w", err)
			}
		}
		if before = page.Next; before == "" {
			return nil
		}
	}
}

func writeEvents(v *screen, events []api.RunEvent) {
	var rows [][]string
	for _, e := range events {
		rows = append(rows, []string{clock(e.Time), safe(e.Actor), safe(e.Channel), safe(e.Action), safe(e.Run), safe(e.Stack), shortDigest(e.Digest), safe(e.Detail)})
	}
	v.TableOr("No events.", []string{"TIME", "ACTOR", "BY", "ACTION", "RUN", "STACK", "PLAN", "DETAIL"}, rows)
}
