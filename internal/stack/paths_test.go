package stack

import (
	"strings"
	"testing"
)

func TestPathsFindsStacksInAMessage(t *testing.T) {
	paths := Paths{}.With(".", "network", "envs/prod/db", "envs/dev", "app@eu").With("équipe infra/l'un")
	for message, want := range map[string]string{
		"it comes after network, and envs/prod/db.":         "it comes after <network>, and <envs/prod/db>.",
		"networking, my-network and network.tf in envs":     "networking, my-network and network.tf in envs",
		"modules/network/main.tf and/or envs/dev/main.tf:3": "<> <> <envs/dev>:3",
		`"envs/prod/acme-*" or envs/prod, not envs/other`:   `"<envs/prod/db>" or <envs/prod/db>, not <envs/prod/db envs/dev>`,
		"../../network/terraform.tfstate":                   "../../<network>",
		"app@eu, app@europe and app":                        "<app@eu>, app@europe and <app@eu>",
		`move 'équipe infra/l'\''un' (équipe infra/l'un)`:   "move '<équipe infra/l'un>' (<équipe infra/l'un>)",
		"... \xff /": "... \xff <>",
	} {
		got := paths.Replace(message, func(m Mention) string { return "<" + strings.Join(m.Stacks, " ") + ">" })
		if got != want {
			t.Errorf("%s\n got %s\nwant %s", message, got, want)
		}
	}
}
