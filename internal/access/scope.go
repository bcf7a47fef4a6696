package access

import (
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/approval"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/stack"
)

// Hidden stands for a path on which the reader has no role.
const Hidden = "[hidden]"

// Withheld stands for an error or a log of a checkout.
const Withheld = "what a checkout reports can name any stack, so only those with a role on the whole repository can read it"

// HasEverywhere reports whether the actor has the role on every stack that a repository could hold.
func (a *Authorizer) HasEverywhere(actor Actor, role deployment.Role, repository string) bool {
	if !a.Role(actor, repository, "").Includes(role) {
		return false
	} else if actor.Admin {
		return true
	}
	config := a.Config
	if _, listed := config.Person(actor.Name); listed && len(config.Access) == 0 {
		return deployment.Approver.Includes(role)
	}
	for _, grant := range config.Access {
		has := func(team string) bool { return grant.Teams[team].Includes(role) }
		if grant.Match == "**" && (grant.Repository == "" || grant.Repository == repository) && (has(deployment.Everyone) || slices.ContainsFunc(actor.Teams, has)) {
			return true
		}
	}
	// The first rule that matches a stack counts, so each one up to the catch-all must ask the actor.
	asks := func(gate deployment.Approval) bool { return approval.InAny(actor.Teams, gate.Deciders()) }
	for _, rule := range config.Rules {
		switch {
		case rule.Repository != "" && rule.Repository != repository:
		case !slices.ContainsFunc(rule.Approval.Gates(), asks):
			return false
		case rule.Match == "**":
			return deployment.Approver.Includes(role)
		}
	}
	return false
}

// SeesAll reports whether the actor's roles are on whole repositories alone.
func (a *Authorizer) SeesAll(actor Actor) bool {
	return lo.EveryBy(a.Repositories(actor), func(name string) bool { return a.HasEverywhere(actor, deployment.Viewer, name) })
}

// Scope is the part of a repository that someone may read. Every record passes
// through it on its way to them. What it returns is for showing, and is never stored.
type Scope struct {
	rules      *Authorizer
	actor      Actor
	repository string
	// Whole is true when nothing is kept from the reader.
	Whole bool
	paths stack.Paths
}

// Scope knows no stack's name until it is given some.
func (a *Authorizer) Scope(actor Actor, repository string) Scope {
	return Scope{rules: a, actor: actor, repository: repository, Whole: a.HasEverywhere(actor, deployment.Viewer, repository)}
}

// Knowing returns the scope with the repository's stacks, which it can then find in messages.
func (sc Scope) Knowing(paths stack.Paths) Scope {
	sc.paths = paths
	return sc
}

// Sees reports whether the reader has a role on the stack.
func (sc Scope) Sees(name string) bool {
	return sc.Whole || sc.rules.Sees(sc.actor, sc.repository, name)
}

// owns reports whether a path is the reader's, or lies beside one of their stacks.
func (sc Scope) owns(m stack.Mention) bool {
	return slices.ContainsFunc(m.Stacks, sc.Sees) || sc.Sees(m.Path)
}

// Text hides the other stacks in a message about one of the reader's. A shared module's path stays.
func (sc Scope) Text(message string) string {
	if sc.Whole {
		return message
	}
	return sc.paths.Replace(message, func(m stack.Mention) string { return lo.Ternary(m.Stacks == nil || sc.owns(m), m.Path, Hidden) })
}

func (sc Scope) texts(messages []string) (shown []string) {
	for _, message := range messages {
		shown = append(shown, sc.Text(message))
	}
	return shown
}

// strictText is Text for a message about the repository, where an unknown path may be a stack to come.
func (sc Scope) strictText(message string) string {
	return sc.paths.Replace(message, func(m stack.Mention) string {
		return lo.Ternary(sc.Sees(m.Path) || len(m.Stacks) > 0 && lo.EveryBy(m.Stacks, sc.Sees), m.Path, Hidden)
	})
}

// namesOwn reports whether a message is about one of the reader's stacks.
func (sc Scope) namesOwn(message string) bool {
	return slices.ContainsFunc(sc.paths.Mentions(message), func(m stack.Mention) bool { return len(m.Stacks) > 0 && lo.EveryBy(m.Stacks, sc.Sees) })
}

func (sc Scope) names(names []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !sc.Sees(name) })
}

// Lists reports whether a run, given with all of its stacks, concerns the reader.
// One that has none concerns everyone, unless it was asked for other people's.
func (sc Scope) Lists(r run.Run, stacks []run.Stack) bool {
	if sc.Whole || len(stacks) == 0 && (len(r.Request.Stacks) == 0 || slices.ContainsFunc(r.Request.Stacks, sc.Sees)) {
		return true
	}
	return r.Actor == sc.actor.Name || slices.ContainsFunc(stacks, func(s run.Stack) bool { return sc.Sees(s.Name()) })
}

// Run returns a run and those of the given stacks that the reader sees, as they may read them.
func (sc Scope) Run(r run.Run, stacks []run.Stack) (run.Run, []run.Stack) {
	if sc.Whole {
		return r, stacks
	}
	known := slices.Concat(r.Mentions, r.Request.Stacks)
	for _, s := range stacks {
		known = append(append(known, s.Name()), run.Related(s)...)
	}
	sc.paths = sc.paths.With(lo.Uniq(known)...)
	var own []run.Stack
	var brought []run.Change
	for _, s := range stacks {
		if sc.Sees(s.Name()) {
			own, brought = append(own, sc.stack(s)), append(brought, s.Changes...)
		}
	}
	r.Changes = sc.changes(lo.Filter(r.Changes, func(c run.Change, _ int) bool {
		return slices.ContainsFunc(brought, func(o run.Change) bool { return o.Number == c.Number && slices.Equal(o.Authors, c.Authors) })
	}))
	r.Subject, r.Origin.RetriedSubject, r.Origin.Pull = sc.Text(r.Subject), sc.Text(r.Origin.RetriedSubject), sc.pull(r.Origin.Pull, len(own) > 0)
	if len(own) == 0 && r.Request.Kind != run.Publish {
		r.Subject, r.Origin.RetriedSubject, r.Committer = "", "", ""
		r.Request.Targets, r.Request.Replace, r.Request.Lock, r.Request.Flow = nil, nil, "", ""
	}
	r.Request.Stacks, r.Origin.Replan, r.Request.Rule = sc.names(r.Request.Stacks), sc.names(r.Origin.Replan), ""
	sc.checkout(&r)
	r.Undelivered = maps.Clone(r.Undelivered)
	for channel, why := range r.Undelivered {
		if r.Undelivered[channel] = sc.strictText(why); !sc.namesOwn(why) && !strings.HasSuffix(channel, " "+sc.actor.Name) {
			delete(r.Undelivered, channel)
		}
	}
	return r, own
}

// checkout keeps of its reports those that are known to be the reader's business.
func (sc Scope) checkout(r *run.Run) {
	r.Warnings = lo.FilterMap(r.Warnings, func(warning string, _ int) (string, bool) {
		return sc.strictText(warning), warning == r.LeftOutWarning() || sc.namesOwn(warning) && !strings.HasPrefix(warning, stack.ConfigFile)
	})
	if r.Error != "" {
		r.Error = lo.Ternary(r.Actor == sc.actor.Name, sc.strictText(r.Error), Withheld)
	}
	r.Mentions, r.Abandoned = nil, ""
}

func (sc Scope) pull(pull *run.Pull, touches bool) *run.Pull {
	if pull == nil {
		return nil
	} else if !touches {
		return &run.Pull{Number: pull.Number, Head: pull.Head, Merged: pull.Merged}
	}
	shown := *pull
	shown.Title, shown.Ref = sc.Text(pull.Title), sc.Text(pull.Ref)
	return &shown
}

func (sc Scope) changes(changes []run.Change) (shown []run.Change) {
	for _, c := range changes {
		c.Title, c.Stacks = sc.Text(c.Title), nil
		shown = append(shown, c)
	}
	return shown
}

// Stack returns one of the reader's stacks, apart from its run.
func (sc Scope) Stack(s run.Stack) run.Stack {
	if sc.Whole {
		return s
	}
	sc.paths = sc.paths.With(run.Related(s)...)
	return sc.stack(s)
}

func (sc Scope) stack(s run.Stack) run.Stack {
	// The engine's errors are the stack's own, like its log, and a word in one can be a stack's name by chance.
	if s.Errors.Count() == 0 {
		s.Detail = sc.Text(s.Detail)
	}
	s.MovedFrom, s.Because, s.Changes = sc.Text(s.MovedFrom), sc.texts(s.Because), sc.changes(s.Changes)
	s.Source, s.Mentions, s.Suspicions, s.Migration, s.ReadIDs, s.StateID = sc.source(s.Source), nil, nil, nil, nil, ""
	if s.Gate != nil {
		gate := *s.Gate
		gate.Cautions, gate.Unreviewed, gate.Decisions = sc.texts(gate.Cautions), sc.texts(gate.Unreviewed), slices.Clone(gate.Decisions)
		for i, d := range gate.Decisions {
			// One comment goes to all the plans that were decided together.
			gate.Decisions[i].Comment = sc.Text(d.Comment)
		}
		s.Gate = &gate
	}
	return s
}

func (sc Scope) source(source run.Source) run.Source {
	spec := &source.Spec
	spec.After, spec.Held, spec.Error, spec.Reads, spec.Inputs = sc.names(spec.After), sc.Text(spec.Held), sc.Text(spec.Error), nil, nil
	return source
}

// Ledger returns that of one of the reader's stacks. Work its standing out first, which depends on the others.
func (sc Scope) Ledger(l run.Ledger) run.Ledger {
	if sc.Whole {
		return l
	}
	l.After, l.Held, l.MovedFrom, l.Changes, l.Upstream = sc.names(l.After), sc.Text(l.Held), sc.Text(l.MovedFrom), sc.changes(l.Changes), nil
	if l.Last != nil {
		l.Last = new(sc.source(*l.Last))
	}
	return l
}

var globEscapes = strings.NewReplacer(`\`, `\\`, `{`, `\{`, `}`, `\}`, `[`, `\[`, `,`, `\,`, `*`, `\*`, `?`, `\?`)

// Freezes keeps those of the repository's that are the reader's own, or could hold a stack of theirs.
func (sc Scope) Freezes(freezes []run.Freeze) []run.Freeze {
	return lo.FilterMap(freezes, func(f run.Freeze, _ int) (run.Freeze, bool) { return sc.freeze(f) })
}

func (sc Scope) freeze(f run.Freeze) (run.Freeze, bool) {
	if sc.Whole || f.Actor == sc.actor.Name {
		return f, true
	}
	held := lo.Filter(sc.paths.Names(), func(name string, _ int) bool { return f.Holds(name) && sc.Sees(name) })
	f.Reason = sc.Text(f.Reason)
	if !strings.Contains(f.Pattern, "{") {
		return f, len(held) > 0 || f.Pattern == "**" || sc.Sees(f.Pattern)
	}
	// Alternatives can name other people's stacks.
	if f.Pattern = strings.Join(lo.Map(held, func(name string, _ int) string { return globEscapes.Replace(name) }), ","); len(held) > 1 {
		f.Pattern = "{" + f.Pattern + "}"
	}
	return f, len(held) > 0
}
