package deployment

import (
	"cmp"
	"net/url"
	"slices"
	"strings"
	"unicode"
)

// ProviderGit is any remote that plain git can fetch.
const ProviderGit = "git"

// Repository is a Git repository that the deployment runs.
type Repository struct {
	Name     string `yaml:"name" json:"name"`
	Provider string `yaml:"provider" json:"provider,omitempty"`
	URL      string `yaml:"url" json:"url,omitempty"`
	// Branch is the one that deploys. Empty means the remote's default.
	Branch   string `yaml:"branch" json:"branch,omitempty"`
	Username string `yaml:"username" json:"username,omitempty"`
	Token    Secret `yaml:"token" json:"token,omitempty"`
	// Previews says whether code that has not been merged is planned. It is on
	// by default on AWS alone, because an embedded runner is no security boundary.
	Previews *bool `yaml:"previews" json:"previews,omitempty"`
	// RequireUpToDate refuses to preview a branch that is behind its base.
	RequireUpToDate bool `yaml:"require_up_to_date" json:"require_up_to_date,omitempty"`
}

// Secrets lists the secrets that the repository names.
func (r Repository) Secrets() []Secret { return distinct([]Secret{r.Token}) }

func (c checker) checkRepository(s section, r *Repository) {
	if r.Name == "" {
		s.refuse("this repository has no name: add one, such as name: infra")
	}
	s.in("name").optional(r.Name, repositoryShape)
	r.Branch = strings.TrimPrefix(r.Branch, "refs/heads/")
	if badBranch.MatchString(r.Branch) {
		s.in("branch").refuse("%q is not a branch's name such as main", r.Branch)
	}
	if strings.ContainsFunc(r.Username, unicode.IsControl) || strings.Contains(r.Username, ":") || credential.MatchString(r.Username) {
		s.in("username").refuse("username takes a user's name alone: name the password with token")
	}
	c.checkSecret(s, "token", &r.Token)
	if r.Provider = cmp.Or(r.Provider, ProviderGit); r.Provider != ProviderGit {
		s.in("provider").refuse("the provider %q is not supported: write provider: git, with the repository's clone address as url", r.Provider)
		return
	}
	c.checkRemote(s.in("url"), &r.URL)
}

func (c checker) checkRemote(s section, remote *string) {
	*remote = strings.TrimSpace(*remote)
	const forms = "write an https:// or ssh:// address, user@host:path, or a directory"
	before, _, hasColon := strings.Cut(*remote, ":")
	switch {
	case *remote == "":
		s.refuse("this repository has no url: " + forms)
	case strings.HasPrefix(*remote, "-") || strings.ContainsFunc(*remote, unicode.IsControl):
		s.refuse("url is not a Git remote: " + forms)
	case !hasColon || strings.Contains(before, "/"):
		*remote = c.resolve(*remote)
	case strings.Contains(*remote, "://"):
		u, err := url.Parse(*remote)
		if err != nil || !slices.Contains([]string{"https", "http", "ssh", "git", "file"}, u.Scheme) ||
			u.Hostname() == "" && u.Scheme != "file" || strings.HasPrefix(u.Host, "-") {
			s.refuse("url is not a Git remote: " + forms)
		} else if _, password := u.User.Password(); password || u.User != nil && u.Scheme != "ssh" {
			s.refuse("url holds a user or a secret: move the user to username, and name the secret with token, as in token: env:GIT_TOKEN")
		}
	case !scpLike.MatchString(*remote):
		s.refuse("url is not a Git remote: " + forms)
	}
}
