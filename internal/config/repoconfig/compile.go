package repoconfig

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/text"
)

// The limits on a flow, which travels in the record of each stack that has it.
const (
	maxSteps    = 50
	maxFlowSize = 48 << 10
	maxLabel    = 60
)

// fault is a mistake at a place below some key of the file.
type fault struct {
	at []any
	error
}

// under places err, which may be nil, below further keys.
func under(err error, at ...any) error {
	if f, ok := errors.AsType[*fault](err); ok {
		return &fault{slices.Concat(at, f.at), f.error}
	} else if err != nil {
		return &fault{at, err}
	}
	return nil
}

// located gives a fault its file and line.
func (c *Config) located(err error, at ...any) error {
	if f, ok := errors.AsType[*fault](under(err, at...)); ok {
		return c.Errorf(f.at, "%w", f.error)
	}
	return nil
}

// checkFlow leaves a flow with a template to CompileFlow, which can read that.
func (c *Config) checkFlow(name string) (err error) {
	switch steps := c.Flows[name]; {
	case name == PlainFlow:
		err = fmt.Errorf("the name %s stands for the default flow: choose another", PlainFlow)
	case !isIdentifier(name) || len(name) > maxLabel:
		err = fmt.Errorf("%q is not a flow's name: use up to %d letters, digits, - and _, starting with a letter", name, maxLabel)
	case !slices.ContainsFunc(steps, func(s Step) bool { return s.Terrakube != "" }):
		_, err = steps.Compile(name)
	}
	return err
}

// CompileFlow compiles one of Flows. It calls load for the steps of each
// Terrakube template, with the file's path from the repository's root.
func (c *Config) CompileFlow(name string, load func(file string) (Flow, error)) (flow.Flow, error) {
	b := builder{load: load}
	compiled, err := b.compile(name, c.Flows[name])
	return compiled, c.located(err, "flows", name)
}

// Compile checks a flow without templates, and sorts its steps into jobs.
func (f Flow) Compile(name string) (flow.Flow, error) { return new(builder).compile(name, f) }

// builder takes a flow's steps in order.
type builder struct {
	load   func(file string) (Flow, error)
	rounds []flow.Round
	// loose has the script steps whose job depends on the step that follows.
	loose []flow.Script
	steps int
}

func (b *builder) compile(name string, steps Flow) (flow.Flow, error) {
	for i, step := range steps {
		if err := b.add(step); err != nil {
			return flow.Flow{}, under(err, i)
		}
	}
	compiled := flow.Flow{Name: name, Rounds: b.rounds}
	switch encoded, _ := json.Marshal(compiled); {
	case len(b.rounds) == 0:
		return flow.Flow{}, fmt.Errorf("the flow %s has no plan step, and scripts run only in the job of a plan or an apply", name)
	case b.unapplied() != nil && len(b.unapplied().Gates) > 0:
		return flow.Flow{}, fmt.Errorf("the flow %s has an approval with no apply after it", name)
	case b.steps > maxSteps:
		return flow.Flow{}, fmt.Errorf("the flow %s has %d steps, and the limit is %d", name, b.steps, maxSteps)
	case len(encoded) > maxFlowSize:
		return flow.Flow{}, fmt.Errorf("the flow %s is larger than the limit of %d KiB: move its scripts to files, and run those", name, maxFlowSize>>10)
	}
	return compiled, nil
}

// unapplied returns the round whose plan awaits its apply, if there is one.
func (b *builder) unapplied() *flow.Round {
	if n := len(b.rounds); n > 0 && b.rounds[n-1].Apply == nil {
		return &b.rounds[n-1]
	}
	return nil
}

func (b *builder) add(s Step) error {
	b.steps++
	kinds := []bool{s.Plan != nil, s.DestroyPlan != nil, s.Script != nil, s.Approval != nil, s.Apply != nil, s.Terrakube != ""}
	if lo.Count(kinds, true) != 1 {
		return errors.New("a step is exactly one of plan, destroy_plan, script, approval, apply and terrakube: start each with its own dash")
	}
	switch {
	case s.Plan != nil:
		return under(b.plan(s.Plan, false), "plan")
	case s.DestroyPlan != nil:
		return under(b.plan(s.DestroyPlan, true), "destroy_plan")
	case s.Script != nil:
		return under(b.script(s.Script), "script")
	case s.Approval != nil:
		return under(b.approval(s.Approval), "approval")
	case s.Apply != nil:
		return under(b.apply(s.Apply), "apply")
	}
	return b.template(s.Terrakube)
}

func (b *builder) template(name string) error {
	file, err := rootPath(name)
	if err != nil {
		return err
	}
	if b.load == nil {
		return fmt.Errorf("the template %s cannot be read here", file)
	}
	steps, err := b.load(file)
	if err != nil {
		return err
	}
	for _, step := range steps {
		if err := b.add(step); err != nil {
			// The keys below the step are not this file's.
			return fmt.Errorf("in %s: %s", file, err.Error())
		}
	}
	return nil
}

func (b *builder) plan(p *Plan, destroy bool) error {
	if b.unapplied() != nil {
		return errors.New("the plan before this one is never applied: put an apply between them, or remove one")
	}
	for i, target := range p.Targets {
		if target == "" || target[0] == '-' || strings.ContainsFunc(target, unicode.IsControl) {
			return under(fmt.Errorf("%q is not an address such as module.network", target), "targets", i)
		}
	}
	hooks, err := p.compile()
	hooks.BeforeInit, b.loose = slices.Concat(b.loose, hooks.BeforeInit), nil
	b.rounds = append(b.rounds, flow.Round{Destroy: destroy, Targets: p.Targets, Plan: hooks})
	return err
}

func (b *builder) script(s *ScriptStep) error {
	script, err := s.compile()
	if err != nil {
		return err
	}
	if script.OnFailure, err = s.OnFailure.compile(); err != nil {
		return under(err, "on_failure")
	}
	switch round := b.unapplied(); {
	case len(b.rounds) == 0 || round != nil && len(round.Gates) > 0:
		b.loose = append(b.loose, script)
	case round != nil:
		round.Plan.After = append(round.Plan.After, script)
	default:
		applied := b.rounds[len(b.rounds)-1].Apply
		applied.After = append(applied.After, script)
	}
	return nil
}

func (b *builder) approval(a *Approval) error {
	round := b.unapplied()
	switch {
	case round == nil:
		return errors.New("an approval is of a saved plan: put it between a plan and its apply")
	case a.Count < 0:
		return under(errors.New("count must be at least 1"), "count")
	case slices.ContainsFunc(a.Team, func(team string) bool { return strings.TrimSpace(team) == "" || checkLabel(team) != nil }):
		return under(errors.New("team must name teams of deployment.yaml"), "team")
	}
	if err := cmp.Or(under(checkLabel(a.Name), "name"), within("timeout", a.Timeout, maxWait)); err != nil {
		return err
	}
	gate := flow.Gate{Name: a.Name, Teams: a.Team, Count: max(a.Count, 1), Timeout: a.Timeout}
	if len(b.loose) > 0 {
		gate.Check, b.loose = &flow.Hooks{After: b.loose}, nil
	}
	round.Gates = append(round.Gates, gate)
	return nil
}

func (b *builder) apply(h *Hooks) error {
	round := b.unapplied()
	if round == nil {
		return errors.New("this apply has no plan before it: only a saved plan is ever applied")
	}
	hooks, err := h.compile()
	// After init a script can use the engine, but the written order comes first.
	first := &hooks.Before
	if len(hooks.BeforeInit) > 0 {
		first = &hooks.BeforeInit
	}
	*first, b.loose = slices.Concat(b.loose, *first), nil
	round.Apply = &hooks
	return err
}

func (h Hooks) compile() (hooks flow.Hooks, err error) {
	phase := func(key string, scripts Scripts) []flow.Script {
		compiled, failed := scripts.compile()
		err = cmp.Or(err, under(failed, key))
		return compiled
	}
	hooks = flow.Hooks{
		BeforeInit: phase("before_init", h.BeforeInit), Before: phase("before", h.Before),
		After: phase("after", h.After), OnFailure: phase("on_failure", h.OnFailure),
	}
	return hooks, err
}

func (s Scripts) compile() (scripts []flow.Script, err error) {
	for i, script := range s {
		compiled, err := Command(script).compile()
		if err != nil {
			return nil, under(err, i)
		}
		scripts = append(scripts, compiled)
	}
	return scripts, nil
}

func (c Command) compile() (flow.Script, error) {
	if strings.TrimSpace(c.Run) == "" {
		return flow.Script{}, errors.New("this script has nothing to run")
	}
	for _, name := range slices.Sorted(maps.Keys(c.Env)) {
		if !flow.IsEnvName(name) || strings.HasPrefix(name, "STEPFORM_") {
			return flow.Script{}, under(fmt.Errorf("a script cannot set %q: use letters, digits and _, and leave STEPFORM_ to the runner", name), "env", name)
		}
	}
	script := flow.Script{
		Name: cmp.Or(c.Name, labelOf(c.Run)), Run: c.Run, Shell: strings.TrimSpace(c.Shell), Env: c.Env,
		Timeout: c.Timeout, ContinueOnError: c.ContinueOnError,
	}
	return script, cmp.Or(under(checkLabel(c.Name), "name"), within("timeout", c.Timeout, flow.MaxScriptTimeout))
}

// labelOf names a script by its first command.
func labelOf(text string) string {
	for line := range strings.Lines(text) {
		words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
		if len(words) == 0 || words[0][0] == '#' || words[0] == "set" {
			continue
		}
		label := []rune(strings.Join(words, " "))
		if len(label) > maxLabel {
			label = append(label[:maxLabel-1], '…')
		}
		return string(label)
	}
	return "script"
}

func checkLabel(name string) error {
	const joiner = '\u200d' // Some emoji are made with it.
	if len(name) > 4*maxLabel || strings.ContainsFunc(name, func(r rune) bool { return !unicode.IsGraphic(r) && r != joiner }) {
		return errors.New("a name must be one short line of text")
	}
	return nil
}

// within checks a duration that is zero when it is left out.
func within(key string, d, most time.Duration) error {
	if d != 0 && (d < time.Second || d > most) {
		return under(fmt.Errorf("%s must be between 1s and %s", key, short(most)), key)
	}
	return nil
}

var isIdentifier = regexp.MustCompile(`^[\pL_][\pL\p{Nd}_-]*$`).MatchString

func (c *Config) checkFlowName(name string) error {
	if _, known := c.Flows[name]; known || name == "" || name == PlainFlow {
		return nil
	}
	return fmt.Errorf("unknown flow %q: %s", name, text.DidYouMean(name, slices.Sorted(maps.Keys(c.Flows)), "define it under flows"))
}
