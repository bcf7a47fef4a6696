package cli

import (
	"context"
	"errors"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/signin"
)

// keyringOf is the caller's own on a deployment, and the operator's on a data directory.
func keyringOf(s *session) (api.Keyring, error) {
	if s.host == nil {
		return s.client, nil
	}
	return s.host.Operator()
}

// operatorOf is for acting as someone else, which only the data directory allows.
func operatorOf(s *session, command string) (signin.Owner, error) {
	if s.host == nil {
		return signin.Owner{}, usagef("against a deployment, %s is for yourself alone: leave out the email", command)
	}
	return s.host.Operator()
}

func tokenCommand(a *app) *cobra.Command {
	var ttl time.Duration
	var label, revoke string
	var listing, all, yes bool
	cmd := &cobra.Command{
		Use:   "token [EMAIL | --list | --revoke ID]",
		Short: "Make, list or revoke API tokens",
		Long: "Print a new API token. Against a deployment it is your own. On the data directory that\n" +
			"`stepform serve` runs from, it is for the person with that EMAIL.",
		Args: takes(1),
		PreRunE: func(cmd *cobra.Command, args []string) error {
			making := !listing && !all && revoke == ""
			switch {
			case ttl < time.Second:
				return usagef("--ttl must be a positive duration, such as 24h")
			case !making && (len(args) > 0 || label != "" || cmd.Flag("ttl").Changed):
				return usagef("EMAIL, --ttl and --label are for a new token, and go with neither --list nor --revoke")
			case making && len(args) == 0 && a.serverURL() == "":
				return usagef("EMAIL is missing: the usage is %s", cmd.UseLine())
			case all:
				return exclusive(cmd, "all", "revoke")
			}
			return exclusive(cmd, "list", "revoke")
		},
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			keyring, err := keyringOf(s)
			switch {
			case err != nil:
				return err
			case listing || all:
				return listTokens(ctx, s, keyring, all || s.host != nil)
			case revoke != "":
				return revokeToken(ctx, s, keyring, revoke, yes)
			}
			token, err := newToken(ctx, s, args, api.NewToken{Label: label, Seconds: int64(ttl / time.Second)})
			if err != nil {
				return err
			}
			if !token.Lapses.IsZero() {
				s.warnf("the roles that came with your sign-in leave this token at %s", clock(token.Lapses))
			} else if token.Expires.Sub(token.Created) < ttl-time.Minute {
				s.warnf("the token ends at %s, with the sign-in or token that made it", clock(token.Expires))
			}
			if token.Parent != "" {
				s.errs.Linef("This token ends if %s, which made it, is revoked or logged out. One made at %s does not.", safe(token.Parent), safe(s.client.URL+signin.TokensPath))
			}
			return s.result(token, func(v *screen) { v.Linef("%s", safe(token.Secret)) })
		}),
	}
	cmd.Flags().DurationVar(&ttl, "ttl", signin.DefaultTokenLife, "let the token last for `DURATION`")
	cmd.Flags().StringVar(&label, "label", "", "say in `TEXT` what the token is for")
	cmd.Flags().BoolVar(&listing, "list", false, "list your tokens")
	cmd.Flags().BoolVar(&all, "all", false, "list everyone's tokens (admins)")
	cmd.Flags().StringVar(&revoke, "revoke", "", "end the token with this `ID`")
	dependantsFlag(cmd, &yes)
	return cmd
}

func revokeToken(ctx context.Context, s *session, keyring api.Keyring, id string, yes bool) error {
	token, err := keyring.RevokeToken(ctx, api.RevokeToken{ID: id, DryRun: true})
	if err == nil {
		err = confirmDependants(ctx, s, token.Dependants, yes)
	}
	if err == nil {
		token, err = keyring.RevokeToken(ctx, api.RevokeToken{ID: id})
	}
	return s.resultOf(token, err, func(v *screen) { v.Linef("Revoked the token %s of %s.", safe(token.ID), safe(token.Owner)) })
}

func dependantsFlag(cmd *cobra.Command, yes *bool) {
	cmd.Flags().BoolVarP(yes, "yes", "y", false, "do not ask before ending tokens that were made with a revoked one")
}

// confirmDependants names the other tokens that are about to end, and asks if someone is there to answer.
func confirmDependants(ctx context.Context, s *session, dependants []api.Dependant, yes bool) error {
	if len(dependants) == 0 {
		return nil
	}
	s.errs.Linef("This also ends the tokens that were made with it:")
	for _, d := range lo.Uniq(dependants) {
		s.errs.Linef("  %s  %s", safe(d.ID), safe(d.Label))
	}
	if !yes && s.errs.terminal && s.keyboard.Attended() && !confirm(ctx, s.errs, s.keyboard, "Revoke them all?") {
		return errors.New("nothing was revoked")
	}
	return nil
}

func newToken(ctx context.Context, s *session, emails []string, request api.NewToken) (api.Token, error) {
	if len(emails) == 0 {
		return s.client.NewToken(ctx, request)
	}
	operator, err := operatorOf(s, "token")
	if err != nil {
		return api.Token{}, err
	}
	return operator.NewTokenFor(ctx, emails[0], request)
}

func listTokens(ctx context.Context, s *session, keyring api.Keyring, all bool) error {
	tokens, err := keyring.Tokens(ctx, all)
	return s.resultOf(tokens, err, func(v *screen) {
		var rows [][]string
		for _, t := range tokens.Tokens {
			rows = append(rows, []string{safe(t.ID), safe(t.Owner), clock(t.Created), clock(t.Expires), safe(t.Parent), safe(t.Label)})
		}
		v.TableOr("There are no tokens.", []string{"ID", "OWNER", "MADE", "EXPIRES", "ENDS WITH", "LABEL"}, rows)
	})
}

func consoleCommand(a *app) *cobra.Command {
	var noBrowser bool
	cmd := &cobra.Command{
		Use:   "console [EMAIL]",
		Short: "Open the console with a one-time link",
		Long: "Print a link that signs a browser in, once. Against a deployment it is for you, by your\n" +
			"token or IAM identity. On a served data directory it is for EMAIL, or else for an admin.",
		Args: takes(1),
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			link, err := consoleLink(ctx, s, args)
			if err != nil {
				return err
			}
			s.errs.Linef("This link signs in %s, once, until %s.", safe(link.Name), clock(link.Expires))
			err = s.result(link, func(v *screen) { v.Linef("%s", safe(link.URL)) })
			if !noBrowser && !s.json && s.out.terminal {
				openBrowser(link.URL)
			}
			return err
		}),
	}
	noBrowserFlag(cmd, &noBrowser)
	return cmd
}

func consoleLink(ctx context.Context, s *session, emails []string) (api.ConsoleLink, error) {
	if len(emails) > 0 {
		operator, err := operatorOf(s, "console")
		if err != nil {
			return api.ConsoleLink{}, err
		}
		return operator.LinkFor(ctx, emails[0])
	}
	keyring, err := keyringOf(s)
	if err != nil {
		return api.ConsoleLink{}, err
	}
	return keyring.ConsoleLink(ctx)
}
