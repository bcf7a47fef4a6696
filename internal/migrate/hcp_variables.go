package migrate

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	tfe "github.com/hashicorp/go-tfe"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/samber/lo"
	"github.com/zclconf/go-cty/cty"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/config/repoconfig"
)

type variable struct {
	key, value, description string
	category                tfe.CategoryType
	hcl, sensitive          bool
	// set is nil for a workspace's own.
	set *tfe.VariableSet
}

// Secret is one that someone must create, since the service never returns a sensitive value.
type Secret struct {
	// Name is as the suggested rules have it.
	Name     string `json:"secret"`
	Variable string `json:"variable"`
	// Category is terraform or env.
	Category string   `json:"category"`
	From     string   `json:"from"`
	Stacks   []string `json:"stacks"`
}

func (w *workspace) attached(set *tfe.VariableSet) (toWorkspace, toProject bool) {
	return slices.ContainsFunc(set.Workspaces, func(other *tfe.Workspace) bool { return other.ID == w.ID }),
		w.Project != nil && slices.ContainsFunc(set.Projects, func(p *tfe.Project) bool { return p.ID == w.Project.ID })
}

// rank is lower for the set that wins, and 0 for the workspace's own variables.
// Ordinarily the narrower owner wins, and then the narrower scope. Priority turns both round.
func (w *workspace) rank(set *tfe.VariableSet) int {
	if set == nil {
		return 0
	}
	toWorkspace, toProject := w.attached(set)
	breadth := 1
	if set.Parent == nil || set.Parent.Project == nil {
		breadth = 3
	}
	switch {
	case set.Global:
		breadth = 5
	// A set that is attached in both ways counts in the stronger one.
	case !toWorkspace, toProject && set.Priority:
		breadth++
	}
	if set.Priority {
		return -breadth
	}
	return breadth
}

// effective returns the variables that a run of the workspace gets, by name.
func (w *workspace) effective(sets map[string]*variableSet) []variable {
	all := slices.Clone(w.own)
	for _, set := range w.sets {
		all = append(all, sets[set.ID].variables...)
	}
	slices.SortStableFunc(all, func(a, b variable) int {
		return cmp.Or(cmp.Compare(a.key, b.key), cmp.Compare(a.category, b.category),
			cmp.Compare(w.rank(a.set), w.rank(b.set)), cmp.Compare(lo.FromPtr(a.set).Name, lo.FromPtr(b.set).Name))
	})
	return slices.CompactFunc(all, func(a, b variable) bool { return a.key == b.key && a.category == b.category })
}

// variables carries a workspace's variables, and returns the values of the readable Terraform ones.
// Those go in a var file, which outranks the directory's own files as the service's did.
func (c *hcpImport) variables(w *workspace, entry *repoconfig.Entry, rule *Rule) map[string]cty.Value {
	all, values := w.effective(c.sets), map[string]cty.Value{}
	text := fmt.Sprintf("# The variables of the workspace %s of %s, with those of its variable sets.\n", w.Name, c.client.organization)
	for _, v := range all {
		name, prefixed := strings.CutPrefix(v.key, "TF_VAR_")
		if v.category == tfe.CategoryTerraform {
			name, prefixed = v.key, false
		}
		isEnv := v.category != tfe.CategoryTerraform && !prefixed
		switch {
		case prefixed && slices.ContainsFunc(all, func(o variable) bool { return o.category == tfe.CategoryTerraform && o.key == name }):
			// The Terraform variable of that name wins.
		case isEnv && envAdvice(v) != "":
			c.Notes.Addf(w.Name, "%s", envAdvice(v))
		case !isEnv && !hclsyntax.ValidIdentifier(name):
			c.Notes.Addf(w.Name, "%q is not a name that a Terraform variable can have", v.key)
		case v.sensitive || deployment.IsCredential(v.value):
			c.secret(w, v, name, isEnv, rule)
		case isEnv:
			put(&entry.Env, name, v.value)
			c.caution(w, name, repoconfig.FileName)
		case prefixed:
			put(&entry.Variables, name, v.value)
			c.caution(w, name, repoconfig.FileName)
		default:
			line, value, err := assignment(name, v.value, v.hcl)
			if err != nil {
				c.Notes.Addf(w.Name, "the variable %s is left out, as %v: add it to the stack's var file", name, err)
				break
			}
			if v.description != "" {
				line = "\n# " + strings.Join(strings.Fields(v.description), " ") + "\n" + line
			}
			text, values[name] = text+line, value
			c.caution(w, name, "the var file")
		}
	}
	file := "hcp." + w.Name + ".tfvars"
	// Many repositories ignore *.tfvars, and a job sees only what is committed.
	if c.Ignored(path.Join(w.dir, file)) {
		file += ".hcl"
	}
	c.Files = append(c.Files, File{Path: path.Join(w.dir, file), Content: hclwrite.Format([]byte(text))})
	if entry.VarFiles = []string{file}; w.ExecutionMode == "local" && len(all) > 0 {
		entry.VarFiles, entry.Env, entry.Variables, rule.Env, rule.Variables = nil, nil, nil, nil, nil
		c.Notes.Addf(w.Name, "its runs were local, and so never got the service's variables: nor does the stack, until var_files lists the var file that has them")
	}
	return values
}

func (c *hcpImport) caution(w *workspace, name, file string) {
	if looksSecret(name) {
		c.Notes.Addf(w.Name, "%s is not marked as sensitive, so its value is in %s: if it is a secret, move it to the rule before you commit", name, file)
	}
}

// envAdvice says why an environment variable is not carried, or nothing.
func envAdvice(v variable) string {
	name := v.key
	if !v.sensitive && regexp.MustCompile(`_ROLE_ARN$|^TFE_PARALLELISM$|^TF_LOG$|^AWS_PROFILE$`).MatchString(name) {
		name += "=" + v.value
	}
	switch err := repoconfig.CheckEnv(v.key); {
	case strings.HasPrefix(v.key, "TFC_AWS_"):
		return name + " sets up the service's dynamic credentials: give the rule a plan_role and an apply_role that trust Stepform's broker"
	case regexp.MustCompile(`^TFC_(GCP|AZURE|VAULT|KUBERNETES|HCP|DEFAULT|WORKLOAD)_`).MatchString(v.key):
		return name + " sets up the service's dynamic credentials: have that provider trust the deployment's own OIDC issuer"
	case v.key == "TFE_PARALLELISM":
		return name + " has no equivalent: the runner chooses the engine's options"
	case v.sensitive && regexp.MustCompile(`^AWS_(DEFAULT_)?REGION$`).MatchString(v.key):
		return name + " is marked as sensitive, so it cannot be read: set the rule's region"
	case err != nil:
		return strings.Replace(err.Error(), v.key, name, 1)
	}
	return ""
}

// secret names a secret after the variable's origin, so that a set's serves all its stacks.
func (c *hcpImport) secret(w *workspace, v variable, name string, isEnv bool, rule *Rule) {
	from, origin := "the workspace "+w.Name, "workspaces/"+w.Name
	if v.set != nil {
		from, origin = "the variable set "+v.set.Name, "sets/"+cmp.Or(slug(v.set.Name), v.set.ID)
		for _, other := range c.sets {
			if other.ID != v.set.ID && slug(other.Name) == slug(v.set.Name) {
				origin = "sets/" + v.set.ID
			}
		}
	}
	id := regexp.MustCompile(`[^\w/.-]`).ReplaceAllString(path.Join("hcp", c.client.organization, origin, string(v.category), v.key), "_")
	ref := SecretRef{Secret: deployment.SchemeSecretsManager + ":" + id}
	if isEnv {
		put(&rule.Env, name, ref)
	} else {
		put(&rule.Variables, name, ref)
		if file := overriding(c.Tree, w.dir, nil, name); file != "" && v.category == tfe.CategoryTerraform {
			c.Notes.Addf(w.Name, "%s sets %s, and would win over the rule's secret: take it out of that file", path.Join(w.dir, file), name)
		}
	}
	if !v.sensitive {
		c.Notes.Addf(w.Name, "%s holds a token or a private key, so it is listed as a secret and not written out", v.key)
	}
	i := slices.IndexFunc(c.Secrets, func(s Secret) bool { return s.Name == ref.Secret })
	if i < 0 {
		i, c.Secrets = len(c.Secrets), append(c.Secrets, Secret{Name: ref.Secret, Variable: v.key, Category: string(v.category), From: from})
	}
	c.Secrets[i].Stacks = append(c.Secrets[i].Stacks, w.stack())
}
