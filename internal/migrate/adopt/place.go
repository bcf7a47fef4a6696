package adopt

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
)

// placed is a stack's resources and outputs, with the placeholders that made its path.
type placed struct {
	resources, outputs []*block
	values             map[string]string
}

// nameAttributes hold what a person would call a resource, after its Name tag.
var nameAttributes = strings.Fields(`name bucket identifier cluster_identifier function_name family alarm_name
	cluster_id replication_group_id domain_name repository_name key_name`)

func (b *block) subject(in *instance) subject {
	s := subject{typ: b.typ, tags: map[string]string{}}
	for _, name := range []string{"labels", "tags_all", "tags"} {
		for key, value := range elements(in.attrs[name]) {
			if !in.marked([]string{name, asText(key)}) {
				s.tags[asText(key)] = asText(value)
			}
		}
	}
	// An Auto Scaling group has a block for each tag.
	for _, tag := range elements(in.attrs["tag"]) {
		s.tags[asText(field(tag, "key"))] = asText(field(tag, "value"))
	}
	s.names = []string{s.tags["Name"]}
	for _, name := range nameAttributes {
		s.names = append(s.names, in.public(name))
	}
	s.names = append(slices.DeleteFunc(s.names, func(name string) bool { return name == "" }), plainName(b.name))
	return s
}

// hit is a rule that holds for a resource.
type hit struct {
	Match
	values map[string]string
}

// hits tries the rules that want accepts on each instance.
func (s *splitter) hits(b *block, want func(*Rule) bool) (all []hit) {
	for _, in := range lo.CoalesceSliceOrEmpty(b.instances, []*instance{{}}) {
		subject := b.subject(in)
		for i := range s.Rules.Rules {
			rule := &s.Rules.Rules[i]
			if !want(rule) {
				continue
			}
			values := s.Rules.match(rule, subject)
			stack, _ := fill(rule.Stack, func(name string) string { return values[name] })
			if h := (hit{Match{i + 1, stack}, values}); values != nil && !slices.ContainsFunc(all, func(o hit) bool { return o.Match == h.Match }) {
				all = append(all, h)
			}
		}
	}
	return all
}

// place gives each resource a stack, or the reason why it has none.
func (s *splitter) place() map[string]*placed {
	stacks := map[string]*placed{}
	decide := func(b *block, hits []hit) {
		if len(hits) == 0 {
			return
		}
		matches := lo.Map(hits, func(h hit, _ int) Match { return h.Match })
		if slices.ContainsFunc(hits, func(h hit) bool { return h.Stack != hits[0].Stack }) {
			claims := lo.Map(hits, func(h hit, _ int) string { return fmt.Sprintf("rule %d gives %s", h.Rule, h.Stack) })
			b.leave(Ambiguous, strings.Join(claims, ", and "))
			b.aside.Matches = matches
			return
		}
		if b.stack = hits[0].Stack; stacks[b.stack] == nil {
			stacks[b.stack] = &placed{values: hits[0].values}
		}
		if len(hits) > 1 {
			s.report.Agreed = append(s.report.Agreed, Agreed{b.address(), b.where(), matches})
		}
	}
	for _, b := range s.resources {
		if skips := s.hits(b, func(r *Rule) bool { return r.Skip }); len(skips) > 0 {
			b.leave(Skipped, fmt.Sprintf("rule %d skips it", skips[0].Rule))
		} else if b.unfit != "" {
			b.leave(NotImportable, b.unfit)
		}
	}
	s.leaveDuplicates()
	for _, b := range s.undecided() {
		decide(b, s.hits(b, func(r *Rule) bool { return !r.Skip && !r.Follow && !r.Fallback }))
	}
	s.follow(decide)
	// What refers to a resource that falls back goes with it, so those that can follow wait their turn.
	for _, last := range []bool{false, true} {
		for _, b := range s.undecided() {
			if last || len(b.referents()) == 0 || len(s.hits(b, func(r *Rule) bool { return r.Follow })) == 0 {
				decide(b, s.hits(b, func(r *Rule) bool { return r.Fallback }))
			}
		}
		s.follow(decide)
	}
	for _, b := range s.undecided() {
		b.leave(Unmatched, fmt.Sprintf("no rule matches it, by the name %q or otherwise", b.subject(b.instances[0]).names[0]))
	}
	for _, b := range s.resources {
		if b.stack != "" {
			stacks[b.stack].resources = append(stacks[b.stack].resources, b)
		}
	}
	s.placeOutputs(stacks)
	return stacks
}

func (b *block) leave(reason Reason, detail string) {
	b.aside = &SetAside{Address: b.address(), Where: b.where(), Reason: reason, Detail: detail}
}

func (s *splitter) undecided() []*block {
	return slices.DeleteFunc(slices.Clone(s.resources), func(b *block) bool { return b.stack != "" || b.aside != nil })
}

// leaveDuplicates keeps one object from being imported twice, as when terraformer
// writes a global resource for each region. Only an ARN proves that two are one.
func (s *splitter) leaveDuplicates() {
	seen := map[string]*block{}
	for _, b := range s.undecided() {
		for _, in := range b.instances {
			key := b.typ + " " + in.id + " " + in.text("arn")
			if in.text("arn") == "" {
				key += b.source.dir + " " + b.literal("region") + " " + b.providerName()
			}
			if first := seen[key]; first != nil && first != b && in.id != "" {
				b.leave(Duplicate, fmt.Sprintf("it is the same object as %s, at %s", first.address(), first.where()))
			} else {
				seen[key] = b
			}
		}
	}
}

// referents are the resources that a block refers to, also through locals and data sources.
func (b *block) referents() (found []*block) {
	seen := map[*block]bool{b: true}
	for queue := []*block{b}; len(queue) > 0; queue = queue[1:] {
		for _, ref := range queue[0].refs {
			if t := ref.target; t != nil && !seen[t] {
				if seen[t] = true; t.kind == kindResource {
					found = append(found, t)
				} else {
					queue = append(queue, t)
				}
			}
		}
	}
	return found
}

// follow places resources with those that they refer to. Each round sees only
// earlier rounds, so the order of the files does not matter.
func (s *splitter) follow(decide func(*block, []hit)) {
	for {
		round := map[*block][]hit{}
		pending := s.undecided()
		for _, b := range pending {
			rules := s.hits(b, func(r *Rule) bool { return r.Follow })
			if len(rules) == 0 {
				continue
			}
			stacks := lo.UniqMap(b.owners(), func(owner *block, _ int) string { return owner.stack })
			for _, stack := range slices.Sorted(slices.Values(lo.Compact(stacks))) {
				round[b] = append(round[b], hit{Match: Match{rules[0].Rule, stack}})
			}
		}
		if len(round) == 0 {
			return
		}
		for _, b := range pending {
			decide(b, round[b])
		}
	}
}

// owners are the referents of which the resource is a part, as an
// aws_iam_role_policy_attachment is of its aws_iam_role, or else all of them.
func (b *block) owners() []*block {
	all := b.referents()
	wholes := lo.Filter(all, func(o *block, _ int) bool { return strings.HasPrefix(b.typ, o.typ+"_") })
	return lo.CoalesceSliceOrEmpty(wholes, all)
}

// placeOutputs puts an output with the first resource that it reads. terraformer's
// own outputs serve only its remote states, and go with those.
func (s *splitter) placeOutputs(stacks map[string]*placed) {
	for _, b := range ofKind(s.blocks, kindOutput) {
		if strings.Contains(b.name, "_"+terraformerPrefix) {
			b.used = b.comments() == ""
			continue
		}
		referents := b.referents()
		if i := slices.IndexFunc(referents, func(r *block) bool { return r.stack != "" }); i >= 0 {
			stacks[referents[i].stack].outputs = append(stacks[referents[i].stack].outputs, b)
		}
	}
}
