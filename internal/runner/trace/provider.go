package trace

import (
	"strings"

	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/samber/lo"
)

// mergedInto has, for a provider's setting, the attributes that merge it with a resource's own.
var mergedInto = map[string][]string{"default_tags": {"tags_all"}, "default_labels": {"terraform_labels", "effective_labels"}}

// withDefaults adds the secrets that a provider's settings give a resource, without their
// marks: default tags, and whatever it leaves unset under the same name, such as a project.
func (t *Tracer) withDefaults(name string, o origin) origin {
	provider, _, _ := strings.Cut(strings.TrimPrefix(name, "data."), "_")
	for setting, given := range t.settings(provider).Keys {
		attributes := mergedInto[setting]
		if _, set := o.Keys[setting]; !set && attributes == nil {
			attributes = []string{setting}
		}
		if setting == "default_tags" {
			given = given.At("tags")
		}
		for _, attribute := range attributes {
			o.Keys = lo.Assign(o.Keys, map[string]origin{attribute: o.At(attribute).Join(given.WithoutMarks())})
		}
	}
	return o
}

// settings has the secret ones of all of a provider's configurations, since any may be passed to a module.
func (t *Tracer) settings(provider string) origin {
	return t.once("provider "+provider, func() (o origin) {
		t.eachBlock(func(prefix, name string, blocks []*hclsyntax.Block) {
			if name != "provider."+provider && name != "provider."+provider+"-beta" {
				return
			}
			for _, block := range blocks {
				o = o.Join(origin{Keys: t.within(prefix, name).body(block.Body).Keys})
			}
		})
		return origin{Keys: lo.PickBy(o.Keys, func(_ string, given origin) bool { return given.Secret() })}
	})
}
