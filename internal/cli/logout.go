package cli

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/stepform/stepform/internal/api"
)

func logoutCommand(a *app) *cobra.Command {
	var unpin, yes bool
	cmd := &cobra.Command{
		Use:   "logout [EMAIL]",
		Short: "Sign out of a deployment",
		Long: "Revoke and forget every token that `stepform login` keeps for a deployment.\n" +
			"With EMAIL, end all of that person's sessions, tokens and mailed links: your own, or anyone's for an admin.",
		Args: takes(1),
		PreRunE: func(_ *cobra.Command, args []string) error {
			switch {
			case len(args) > 0 && strings.Contains(args[0], "://"):
				return usagef("give the deployment's address with --server")
			case len(args) == 0 && unpin:
				return usagef("--unpin needs the EMAIL to unpin")
			case len(args) == 0 && a.serverURL() == "":
				return usagef("say which deployment, with --server or %s", envServer)
			}
			return nil
		},
		RunE: a.connected(func(ctx context.Context, s *session, args []string) error {
			if len(args) == 0 {
				return logout(ctx, s, yes)
			}
			keyring, err := keyringOf(s)
			if err != nil {
				return err
			}
			out, err := keyring.SignOut(ctx, api.SignOut{Name: args[0], Unpin: unpin})
			return s.resultOf(out, err, func(v *screen) {
				if out.Ended == 0 {
					v.Linef("%s had no session or token, so check the address. Any link that was mailed to it has ended.", safe(args[0]))
				} else {
					v.Linef("Ended the sessions, links and tokens of %s: %d in all, and every link that was mailed to them.", safe(args[0]), out.Ended)
				}
				if out.Unpinned {
					v.Linef("The next account to sign in with that address keeps it.")
				} else if unpin {
					v.Linef("The address was not pinned to any account.")
				}
			})
		}),
	}
	cmd.Flags().BoolVar(&unpin, "unpin", false, "let another account at the identity provider take EMAIL (admins)")
	dependantsFlag(cmd, &yes)
	return cmd
}

// logout keeps the file while a token may still work, so that it can be tried again.
func logout(ctx context.Context, s *session, yes bool) error {
	login, unreadable := loadLogin(s.client.URL)
	var ids []string
	var dependants []api.Dependant
	revoke := func(request api.RevokeToken) error {
		for _, secret := range login.tokens() {
			s.client.Token = fixedToken(secret)
			token, err := s.client.RevokeToken(ctx, request)
			if err != nil && refusal(err) != http.StatusUnauthorized {
				return fmt.Errorf("revoking the token, which is still kept here: %w", err)
			}
			ids, dependants = append(ids, token.ID), append(dependants, token.Dependants...)
		}
		return nil
	}
	if err := revoke(api.RevokeToken{DryRun: true}); err != nil {
		return err
	}
	others := slices.DeleteFunc(dependants, func(d api.Dependant) bool { return slices.Contains(ids, d.ID) })
	if err := confirmDependants(ctx, s, others, yes); err != nil {
		return err
	}
	if err := revoke(api.RevokeToken{}); err != nil {
		return err
	}
	out := api.SignedOut{Ended: len(login.tokens())}
	if unreadable != nil {
		out.Ended = 1
	}
	if err := forgetLogin(s.client.URL); err != nil {
		return err
	}
	return s.result(out, func(v *screen) {
		if out.Ended > 0 {
			v.Linef("Signed out of %s.", safe(s.client.URL))
		} else {
			v.Linef("You were not signed in to %s.", safe(s.client.URL))
		}
	})
}
