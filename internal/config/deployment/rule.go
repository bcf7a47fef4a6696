package deployment

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/samber/lo"
	"go.yaml.in/yaml/v3"

	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/stack"
)

var (
	exactRoleShape = shape{`arn:aws[a-z-]*:iam::\d{12}:role(/[\w+=,.@-]+)*/[\w+=,.@-]{1,64}`, "a role's ARN such as arn:aws:iam::111111111111:role/plan"}
	profileShape   = shape{`\w[\w.@+-]{0,63}`, "a profile's name such as network"}
	variableShape  = shape{`[\pL_][\pL\pN_-]*`, "a Terraform variable's name such as db_password"}
	envShape       = shape{`[A-Za-z_]\w*`, "an environment variable's name such as DATADOG_API_KEY"}
)

// reserved says why a rule may not set a variable, beyond those of flow.Controlled.
func reserved(name string) string {
	switch {
	case strings.HasPrefix(name, "TF_VAR_"):
		return "put it under variables, without TF_VAR_"
	case name == "AWS_REGION", name == "AWS_DEFAULT_REGION":
		return "set the rule's region"
	case name == "PATH":
		return "the runner controls it"
	}
	return ""
}

// UnmarshalYAML also reads a plain value.
func (s *Setting) UnmarshalYAML(node *yaml.Node) error {
	switch node.Kind {
	case yaml.SequenceNode:
		return errors.New(`write a list as text, in quotes: '["a", "b"]'`)
	case yaml.ScalarNode:
		if secretScheme.MatchString(node.Value) {
			return errors.New("this looks like a secret's name: write {secret: NAME} to read that secret, or {value: TEXT} to pass the text")
		}
		s.Value = node.Value
		return nil
	}
	var given struct{ Value, Secret *string }
	switch err := node.Decode(&given); {
	case err != nil:
		return err
	case given.Value != nil && given.Secret == nil:
		s.Value = *given.Value
	case given.Value == nil && given.Secret != nil && *given.Secret != "":
		s.Secret = Secret(*given.Secret)
	default:
		return errors.New("give exactly one of value and secret")
	}
	return nil
}

// UnmarshalYAML reads a Setting, which may have a preview beside it.
func (v *Variable) UnmarshalYAML(node *yaml.Node) error {
	if err := v.Setting.UnmarshalYAML(node); err != nil || node.Kind != yaml.MappingNode {
		return err
	}
	var given struct{ Preview *Setting }
	err := node.Decode(&given)
	v.Preview = given.Preview
	return err
}

func checkRule(c *Config, s section, r *Rule) {
	checkScope(c, s, "rule", r.Repository, &r.Match)
	checkApproval(c, s.in("approval"), &r.Approval)
	checkWaivers(c, s.in("waivers"), r.Waivers)
	if r.Roles != (Roles{}) {
		checkRoles(s, r.Roles)
	}
	s.in("region").optional(r.Region, regionShape)
	for _, name := range slices.Sorted(maps.Keys(r.Profiles)) {
		at := s.in("profiles", name)
		at.require(name, profileShape)
		if name == "default" {
			at.refuse("the default profile is the rule's own plan_role and apply_role: choose another name")
		}
		checkRoles(at, r.Profiles[name])
	}
	checkVariables(s.in("variables"), r.Variables, variableShape)
	checkVariables(s.in("env"), r.Env, envShape)
	for _, name := range slices.Sorted(maps.Keys(r.Env)) {
		if advice := cmp.Or(reserved(name), flow.Controlled(name)); advice != "" {
			s.in("env", name).refuse("%s is reserved: %s", name, advice)
		}
	}
}

func checkRoles(s section, r Roles) {
	if r.PlanRole == "" || r.ApplyRole == "" {
		s.refuse("give both plan_role and apply_role")
	}
	s.in("plan_role").optional(r.PlanRole, exactRoleShape)
	s.in("apply_role").optional(r.ApplyRole, exactRoleShape)
}

// checkRolesApart looks across rules: a plan role goes to unreviewed code,
// whichever rule applies with it.
func checkRolesApart(c *Config, s section) {
	applyRoles := c.ApplyRoles()
	check := func(s section, r Roles) {
		if matchesAny(applyRoles, r.PlanRole) {
			s.in("plan_role").refuse("%s is also an apply role, so unreviewed code could write with it: plan with a read-only role", r.PlanRole)
		}
	}
	for i, r := range c.Rules {
		check(s.in(i), r.Roles)
		for _, name := range slices.Sorted(maps.Keys(r.Profiles)) {
			check(s.in(i, "profiles", name), r.Profiles[name])
		}
	}
}

func checkVariables(s section, variables map[string]Variable, form shape) {
	check := func(s section, setting *Setting) {
		checkSecret(s, "secret", &setting.Secret)
		if credential.MatchString(setting.Value) {
			s.in("value").refuse("this value is a token or private key: keep it elsewhere and name it, as in {secret: secretsmanager:ID}")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		v := variables[name]
		s.in(name).require(name, form)
		check(s.in(name), &v.Setting)
		if v.Preview != nil {
			check(s.in(name, "preview"), v.Preview)
		}
		variables[name] = v
	}
}

// checkScope checks which stacks a rule or a grant is for.
func checkScope(c *Config, s section, what, repository string, match *string) {
	names := lo.Map(c.Repositories, func(r Repository, _ int) string { return r.Name })
	switch {
	case repository == "" && len(names) > 1:
		s.refuse("this %s must say which repository it is for: add repository, with one of %s", what, strings.Join(names, ", "))
	case repository != "" && !slices.Contains(names, repository):
		s.in("repository").refuse("unknown repository %q: %s", repository, advice(repository, names, "add it to repositories"))
	}
	switch *match = stack.CleanName(*match); {
	case *match == "":
		s.in("match").refuse(`this %s has no match: write match: "**" for every stack`, what)
	case strings.HasPrefix(*match, "!"):
		s.in("match").refuse("a pattern cannot be negated: put a rule for the exceptions first")
	case !doublestar.ValidatePattern(*match) || strings.HasPrefix(*match+"/", "../"):
		s.in("match").refuse("%q is not a pattern of stacks, such as envs/*/prod", *match)
	}
}

// HasRoles reports whether the rule's jobs get their credentials from the broker.
func (r Rule) HasRoles() bool { return r.PlanRole != "" || len(r.Profiles) > 0 }
