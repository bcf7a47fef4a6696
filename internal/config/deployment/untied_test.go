package deployment

import (
	"slices"
	"testing"
)

func TestApproversWithoutAForgeAccountAreNamed(t *testing.T) {
	c := &Config{
		Repositories: []Repository{{Name: "infra", Provider: ProviderGit}},
		People:       []Person{{Email: "ann@example.com", GitHub: "ann"}, {Email: "bob@example.com"}},
	}
	if got := c.Untied(); got != nil {
		t.Errorf("plain Git has no authors, and yet: %q", got)
	}
	c.Repositories[0].Provider = ProviderGitHub
	if got := c.Untied(); !slices.Equal(got, []string{"bob@example.com"}) {
		t.Errorf("got %q", got)
	}
}
