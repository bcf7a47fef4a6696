package deployment

import (
	"cmp"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"
)

// The services that can host a repository.
const (
	// ProviderGit is any remote that plain git can fetch.
	ProviderGit        = "git"
	ProviderGitHub     = "github"
	ProviderCodeCommit = "codecommit"
)

// GitHubAPI is the api_url of github.com.
const GitHubAPI = "https://api.github.com"

var (
	providers = []string{ProviderGit, ProviderGitHub, ProviderCodeCommit}

	githubRepositoryShape = shape{`[A-Za-z0-9][\w-]*/[\w.-]+`, "a GitHub repository's owner and name, such as acme/platform"}
	codeCommitShape       = shape{`[\w.-]{1,100}`, "a CodeCommit repository's name such as network"}
	labelShape            = shape{`[^\pC,\s]([^\pC,]{0,48}[^\pC,\s])?`, "a label of up to 50 characters, without commas"}
)

type Repository struct {
	Name string `yaml:"name" json:"name"`
	// ID says which repository this is, where that cannot be told. It defaults to its first name.
	ID       string `yaml:"id" json:"id,omitempty"`
	Provider string `yaml:"provider" json:"provider,omitempty"`
	// URL is the clone address. It is empty only on CodeCommit without a Region.
	URL string `yaml:"url" json:"url,omitempty"`
	// APIURL is always set for GitHub. For CodeCommit it replaces the region's endpoint.
	APIURL string `yaml:"api_url" json:"api_url,omitempty"`
	// Branch is the one that deploys. Empty means the remote's default.
	Branch   string `yaml:"branch" json:"branch,omitempty"`
	Username string `yaml:"username" json:"username,omitempty"`
	Token    Secret `yaml:"token" json:"token,omitempty"`
	// App holds a GitHub App's id, key and webhook secret as JSON.
	App Secret `yaml:"app" json:"app,omitempty"`
	// WebhookSecret takes the place of the App's own.
	WebhookSecret Secret `yaml:"webhook_secret" json:"webhook_secret,omitempty"`

	// Region and Account are CodeCommit's, and the deployment's own when empty.
	// Role is assumed for every use of the repository.
	Region  string `yaml:"region" json:"region,omitempty"`
	Account string `yaml:"account" json:"account,omitempty"`
	Role    string `yaml:"role" json:"role,omitempty"`

	// RegistryOnly has its tags published, and its branch and pull requests left alone.
	RegistryOnly bool `yaml:"registry_only" json:"registry_only,omitempty"`
	// Poll is how often the remote is read without an event. Zero means never.
	Poll *time.Duration `yaml:"poll" json:"poll,omitempty"`
	// Previews says whether code that has not been merged is planned. It is on
	// by default on AWS alone, because an embedded runner is no security boundary.
	Previews *bool `yaml:"previews" json:"previews,omitempty"`
	// Drafts has draft pull requests planned without being asked.
	Drafts bool `yaml:"drafts" json:"drafts,omitempty"`
	// RequireUpToDate refuses to preview a branch that is behind its base.
	RequireUpToDate bool `yaml:"require_up_to_date" json:"require_up_to_date,omitempty"`
	// FullDiff shows a plan's values to everyone who can read the pull request.
	FullDiff bool   `yaml:"full_diff" json:"full_diff,omitempty"`
	Labels   Labels `yaml:"labels" json:"labels,omitzero"`

	// Modules are private repositories that plans may read: names on the same
	// forge or, with ModulesToken, also https addresses.
	Modules      []string `yaml:"modules" json:"modules,omitempty"`
	ModulesToken Secret   `yaml:"modules_token" json:"modules_token,omitempty"`
}

// Labels names the labels of a pull request. NoLabel turns one off.
type Labels struct {
	Destroy   string `yaml:"destroy" json:"destroy,omitempty"`
	NoChanges string `yaml:"no_changes" json:"no_changes,omitempty"`
}

// NoLabel is the name of a label that is never set.
const NoLabel = "none"

// ModuleURL is the clone address of one of Modules. A name is looked for beside the repository.
func (r Repository) ModuleURL(module string) string {
	if strings.Contains(module, "://") {
		return module
	}
	bare := strings.TrimSuffix(r.URL, ".git")
	return strings.TrimSuffix(bare, r.Name) + module + r.URL[len(bare):]
}

func CodeCommitURL(region, name string) string {
	domain := "amazonaws.com"
	if strings.HasPrefix(region, "cn-") {
		domain += ".cn"
	}
	return "https://git-codecommit." + region + "." + domain + "/v1/repos/" + name
}

func checkRepository(s section, r *Repository) {
	if r.Name == "" {
		s.refuse("this repository has no name: add one, such as name: infra")
	}
	s.in("name").optional(r.Name, repositoryShape)
	s.in("id").optional(r.ID, repositoryShape)
	r.Branch = strings.TrimPrefix(r.Branch, "refs/heads/")
	if badBranch.MatchString(r.Branch) {
		s.in("branch").refuse("%q is not a branch's name such as main", r.Branch)
	}
	if strings.ContainsFunc(r.Username, unicode.IsControl) || strings.Contains(r.Username, ":") || credential.MatchString(r.Username) {
		s.in("username").refuse("username takes a user's name alone: name the password with token")
	}
	checkSecret(s, "token", &r.Token)
	checkSecret(s, "app", &r.App)
	checkSecret(s, "webhook_secret", &r.WebhookSecret)
	checkSecret(s, "modules_token", &r.ModulesToken)
	checkURL(s.in("api_url"), &r.APIURL)
	if r.Poll != nil && *r.Poll != 0 && *r.Poll < time.Second {
		s.in("poll").refuse("poll takes a second or more, such as 30s, or 0s for never")
	}
	switch r.Provider = cmp.Or(r.Provider, ProviderGit); r.Provider {
	case ProviderGit:
		checkRemote(s.in("url"), &r.URL)
	case ProviderGitHub:
		checkGitHub(s, r)
	case ProviderCodeCommit:
		checkCodeCommit(s, r)
	default:
		s.in("provider").refuse("the provider %q is not supported: %s", r.Provider, advice(r.Provider, providers, "leave it out for any Git remote"))
		return
	}
	checkForeignKeys(s, *r)
	checkPrivateModules(s, r)
}

// checkForeignKeys refuses the keys that would do nothing for the provider.
func checkForeignKeys(s section, r Repository) {
	const git, github, codecommit = ProviderGit, ProviderGitHub, ProviderCodeCommit
	for _, key := range []struct {
		name      string
		set       bool
		providers []string
	}{
		{"api_url", r.APIURL != "", []string{github, codecommit}},
		{"username", r.Username != "", []string{git}},
		{"token", r.Token != "", []string{git, github}},
		{"app", r.App != "", []string{github}},
		{"webhook_secret", r.WebhookSecret != "", []string{github}},
		{"region", r.Region != "", []string{codecommit}},
		{"account", r.Account != "", []string{codecommit}},
		{"role", r.Role != "", []string{codecommit}},
		{"drafts", r.Drafts, []string{github}},
		{"full_diff", r.FullDiff, []string{github, codecommit}},
		{"labels", r.Labels != Labels{}, []string{github}},
	} {
		if key.set && !slices.Contains(key.providers, r.Provider) {
			s.in(key.name).refuse("%s is for provider: %s, and this repository's is %s", key.name, strings.Join(key.providers, " or "), r.Provider)
		}
	}
}

func checkGitHub(s section, r *Repository) {
	if repositoryShape.matches(r.Name) {
		s.in("name").require(r.Name, githubRepositoryShape)
	}
	switch {
	case r.Token == "" && r.App == "":
		s.refuse("a GitHub repository needs app, which `stepform setup github` makes, or a token such as token: env:GITHUB_TOKEN")
	case r.Token != "" && r.App != "":
		s.in("token").refuse("give app or token, not both")
	}
	r.APIURL = cmp.Or(r.APIURL, GitHubAPI)
	if checkURL(s.in("url"), &r.URL); r.URL == "" {
		// Enterprise Server has its API below the site, and the others beside it.
		site, below := strings.CutSuffix(r.APIURL, "/api/v3")
		if !below {
			site = strings.Replace(site, "://api.", "://", 1)
		}
		r.URL = site + "/" + r.Name + ".git"
	}
	r.Labels = Labels{cmp.Or(r.Labels.Destroy, "stepform:destroy"), cmp.Or(r.Labels.NoChanges, "stepform:no-changes")}
	s.in("labels", "destroy").require(r.Labels.Destroy, labelShape)
	s.in("labels", "no_changes").require(r.Labels.NoChanges, labelShape)
	if strings.EqualFold(r.Labels.Destroy, r.Labels.NoChanges) && r.Labels.Destroy != NoLabel {
		s.in("labels").refuse("destroy and no_changes need different labels")
	}
}

func checkCodeCommit(s section, r *Repository) {
	if repositoryShape.matches(r.Name) {
		s.in("name").require(r.Name, codeCommitShape)
	}
	s.in("region").optional(r.Region, regionShape)
	s.in("account").optional(r.Account, accountShape)
	s.in("role").optional(r.Role, exactRoleShape)
	if exactRoleShape.matches(r.Role) {
		owner := strings.Split(r.Role, ":")[4]
		if r.Account = cmp.Or(r.Account, owner); r.Account != owner {
			s.in("role").refuse("this role is in the account %s, and must be in the repository's, %s", owner, r.Account)
		}
	} else if r.Role == "" && r.Account != "" {
		s.in("account").refuse("a repository in another account is reached through a role there: add role, or leave account out")
	}
	if checkURL(s.in("url"), &r.URL); r.URL == "" && r.Region != "" {
		r.URL = CodeCommitURL(r.Region, r.Name)
	}
}

func checkPrivateModules(s section, r *Repository) {
	// Unmerged code gets the credential, so one that can write must never stand in.
	narrows := r.App != "" || r.Provider == ProviderCodeCommit
	switch {
	case r.ModulesToken == "" && len(r.Modules) > 0 && !narrows:
		s.in("modules").refuse("modules needs modules_token, a token that can only read them: every preview can see it")
	case r.ModulesToken != "" && len(r.Modules) == 0:
		s.in("modules_token").refuse("modules_token needs modules, the list of repositories that it is for")
	case r.ModulesToken != "" && r.ModulesToken == r.Token:
		s.in("modules_token").refuse("modules_token must not be the repository's own token: every preview can see it")
	}
	for i := range r.Modules {
		at, module := s.in("modules", i), &r.Modules[i]
		switch byToken := r.ModulesToken != ""; {
		case r.Provider == ProviderGit || byToken && (r.Provider == ProviderCodeCommit || strings.Contains(*module, "://")):
			if checkURL(at, module); *module == "" {
				at.refuse("write the module repository's https address")
			}
		case r.Provider == ProviderGitHub:
			at.require(*module, githubRepositoryShape)
		default:
			at.require(*module, codeCommitShape)
		}
	}
}

func checkRemote(s section, remote *string) {
	*remote = strings.TrimSpace(*remote)
	const forms = "write an https:// or ssh:// address, user@host:path, or a directory"
	before, _, hasColon := strings.Cut(*remote, ":")
	switch {
	case *remote == "":
		s.refuse("this repository has no url: " + forms)
	case strings.HasPrefix(*remote, "-") || strings.ContainsFunc(*remote, unicode.IsControl):
		s.refuse("url is not a Git remote: " + forms)
	case !hasColon || strings.Contains(before, "/"):
		*remote = s.resolve(*remote)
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
