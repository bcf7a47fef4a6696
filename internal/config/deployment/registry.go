package deployment

import (
	"cmp"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/stack"
)

// Module declares a module of the registry or, with a * in its name, many.
type Module struct {
	// Name is NAMESPACE/NAME/SYSTEM. A * stands for the same text here, in Directory and in TagPrefix.
	Name string `yaml:"module" json:"module" jsonschema:"required"`
	// Repository has the tags. Without one, versions are only uploaded.
	Repository string `yaml:"repository" json:"repository,omitempty"`
	Directory  string `yaml:"directory" json:"directory,omitempty"`
	TagPrefix  string `yaml:"tag_prefix" json:"tag_prefix,omitempty"`
	// Read and Publish are teams. Those who publish also read.
	Read    []string `yaml:"read" json:"read" jsonschema:"required"`
	Publish []string `yaml:"publish" json:"publish,omitempty"`
	// Stacks may use the module although some who see them may not read it.
	Stacks []ModuleUser `yaml:"stacks" json:"stacks,omitempty"`
}

// ModuleUser is some of a repository's stacks.
type ModuleUser struct {
	Repository string `yaml:"repository" json:"repository,omitempty"`
	Match      string `yaml:"match" json:"match" jsonschema:"required"`
}

// modulePart and moduleSystem are what Terraform takes in a source, in lower case.
const (
	modulePart   = `[0-9a-z](?:[0-9a-z_-]{0,62}[0-9a-z])?`
	moduleSystem = `[0-9a-z]{1,64}`
)

var (
	moduleName  = regexp.MustCompile(`^` + modulePart + `/` + modulePart + `/` + moduleSystem + `$`)
	moduleShape = shape{
		modulePart + `/(` + modulePart + `|([0-9a-z][0-9a-z_-]*)?\*([0-9a-z_-]*[0-9a-z])?)/` + moduleSystem,
		"a module's NAMESPACE/NAME/SYSTEM, such as acme/vpc/aws, or acme/*/aws for many",
	}
)

// ModuleVersion returns the plain form of a semantic version, which may begin with v.
// It refuses build metadata, which the engines ignore when they choose a version.
func ModuleVersion(text string) (string, bool) {
	plain := strings.TrimPrefix(text, "v")
	return plain, len(plain) <= 100 && semver.Canonical("v"+plain) == "v"+plain
}

// Starred returns what the * of pattern stands for in text, and whether text fits.
func Starred(pattern, text string) (string, bool) {
	before, after, starred := strings.Cut(pattern, "*")
	if !starred {
		return "", pattern == text
	}
	rest, starts := strings.CutPrefix(text, before)
	star, ends := strings.CutSuffix(rest, after)
	return star, starts && ends && star != "" && !strings.Contains(star, "/")
}

// with puts star in the place of each *.
func (m Module) with(star string) Module {
	m.Name = strings.ToLower(strings.Replace(m.Name, "*", star, 1))
	m.Directory, m.TagPrefix = strings.Replace(m.Directory, "*", star, 1), strings.Replace(m.TagPrefix, "*", star, 1)
	return m
}

// ModuleEntry returns the index of the entry that rules a module's name, or -1.
func (c *Config) ModuleEntry(name string) int {
	if c == nil || !moduleName.MatchString(name) {
		return -1
	}
	return slices.IndexFunc(c.Registry, func(m Module) bool {
		_, fits := Starred(m.Name, name)
		return fits
	})
}

// Module returns the declaration of one module, with no * left in it.
func (c *Config) Module(name string) (Module, bool) {
	i := c.ModuleEntry(name)
	if i < 0 {
		return Module{}, false
	}
	star, _ := Starred(c.Registry[i].Name, name)
	return c.Registry[i].with(star), true
}

// Tagged reads a tag's name. The module keeps its * if the tag is for all of them.
func (m Module) Tagged(tag string) (Module, string, bool) {
	// A name and a version may both have hyphens, so the version starts as early as it can.
	for i := range len(tag) {
		star, fits := Starred(m.TagPrefix, tag[:i])
		if version, ok := ModuleVersion(tag[i:]); fits && ok && star == "" {
			return m, version, true
		} else if fits && ok {
			return m.with(star), version, true
		}
	}
	return Module{}, "", false
}

// ReadBy reports whether someone in these teams may read the module.
func (m Module) ReadBy(teams []string) bool {
	return slices.Contains(m.Read, Everyone) || approval.InAny(teams, m.Read) || m.PublishedBy(teams)
}

// PublishedBy reports whether someone in these teams may upload a version.
func (m Module) PublishedBy(teams []string) bool { return approval.InAny(teams, m.Publish) }

// OpenTo reports whether the operator has given the module to a stack's jobs, whoever is behind them.
func (m Module) OpenTo(repository, stackName string) bool {
	return m.ReadBy(nil) || slices.ContainsFunc(m.Stacks, func(u ModuleUser) bool {
		return cmp.Or(u.Repository, repository) == repository && stack.Match(u.Match, stackName)
	})
}

// ReadersOwn reports whether a stack belongs to the module's readers: some of
// them have a role on it, and nobody else has. Its jobs can print what they read.
func (c *Config) ReadersOwn(m Module, repository, stackName string) bool {
	audience := slices.Clone(c.People)
	if c.Provider != nil {
		audience = append(audience, Person{})
	}
	if c.HasGroups() {
		var teams []string
		for _, grant := range c.Access {
			teams = slices.AppendSeq(teams, maps.Keys(grant.Teams))
		}
		for _, rule := range c.Rules {
			for _, gate := range rule.Approval.Gates() {
				teams = append(teams, gate.Deciders()...)
			}
		}
		for _, team := range distinct(teams) {
			audience = append(audience, Person{Teams: []string{team}})
		}
	}
	owned := false
	for _, p := range audience {
		switch {
		case c.RoleOf(p.Email, p.Teams, repository, stackName) == NoRole:
		case m.ReadBy(p.Teams):
			owned = true
		case p.Email == "" || !c.IsAdmin(p.Email):
			return false
		}
	}
	return owned
}

// HasModules reports whether a repository's tags are published.
func (c *Config) HasModules(repository string) bool {
	return slices.ContainsFunc(c.Registry, func(m Module) bool { return m.Repository == repository })
}

func checkModules(c *Config, s section) {
	for i := range c.Registry {
		at, m := s.in("registry", i), &c.Registry[i]
		m.Name = strings.ToLower(strings.TrimSpace(m.Name))
		at.in("module").require(m.Name, moduleShape)
		for _, earlier := range c.Registry[:i] {
			if _, hidden := Starred(earlier.Name, m.Name); hidden {
				at.in("module").refuse("%s would never count, because %s comes first and fits it: remove one, or put this one first", m.Name, earlier.Name)
			}
		}
		checkModuleSource(c, at, m)
		if len(m.Read) == 0 {
			at.refuse(`say which teams may read %s, or write read: ["*"] for everyone who can sign in`, m.Name)
		}
		for j, team := range m.Read {
			if team != Everyone {
				checkTeam(c, at.in("read", j), team)
			}
		}
		for j, team := range m.Publish {
			if team == Everyone {
				at.in("publish", j).refuse("name the teams that may publish: a module's code runs with the roles of the stacks that use it")
			} else {
				checkTeam(c, at.in("publish", j), team)
			}
		}
		for j := range m.Stacks {
			checkScope(c, at.in("stacks", j), "entry", m.Stacks[j].Repository, &m.Stacks[j].Match)
		}
	}
	for i, r := range c.Repositories {
		if r.RegistryOnly && !c.HasModules(r.Name) {
			s.in("repositories", i, "registry_only").refuse("nothing in registry names the repository %s, so it would do nothing", r.Name)
		}
	}
	checkDomain(c, s)
}

func checkModuleSource(c *Config, s section, m *Module) {
	m.Repository, m.Directory, m.TagPrefix = strings.TrimSpace(m.Repository), strings.TrimSpace(m.Directory), strings.TrimSpace(m.TagPrefix)
	if m.Repository == "" {
		if m.Directory != "" || m.TagPrefix != "" {
			s.refuse("directory and tag_prefix need the repository that has the tags")
		}
		return
	}
	all := "**"
	checkScope(c, s, "module", m.Repository, &all)
	stars := strings.Count(m.Name, "*")
	switch m.Directory = path.Clean(m.Directory); {
	case path.IsAbs(m.Directory) || strings.HasPrefix(m.Directory+"/", "../") || strings.Contains(m.Directory, `\`):
		s.in("directory").refuse("%q is not a directory of the repository, such as modules/vpc", m.Directory)
	case strings.Count(m.Directory, "*") != stars:
		s.in("directory").refuse("module and directory must each have one *, as in acme/*/aws and modules/*, or else none")
	}
	switch {
	case strings.Count(m.TagPrefix, "*") > stars:
		s.in("tag_prefix").refuse("tag_prefix may have one *, and only if module has one")
	case strings.HasSuffix(m.TagPrefix, "*"):
		s.in("tag_prefix").refuse(`say what comes between the name and the version, as in "*/" or "*-"`)
	case strings.HasPrefix(m.TagPrefix, "refs/") || badBranch.MatchString(strings.Replace(m.TagPrefix, "*", "x", 1)+"1"):
		s.in("tag_prefix").refuse("%q is not what a tag has before its version, such as vpc/", m.TagPrefix)
	}
}
