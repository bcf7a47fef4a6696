package runner

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/runner/trace"
	"github.com/stepform/stepform/internal/text/mask"
)

// secrecy is what a session has learned of its stack's secrets. References tell where
// those go. Their text is looked for only where a provider or a program has had them.
type secrecy struct {
	s      *session
	facts  trace.Facts
	tracer *trace.Tracer
	// values are those of the secret variables, and those that the configuration spells out.
	values []string
	// unmarked has the values in the plan to which it has given marks.
	unmarked []string
	// known is as in plan.Followed.
	known map[string]bool
	// blind is true when an apply may have made secrets, and its state could not be read.
	blind bool
}

func newSecrecy(s *session) *secrecy {
	c := &secrecy{s: s, facts: trace.Facts{
		Variables: s.manifest.SecretVariables,
		Marks:     map[string]plan.Origin{}, Remote: s.manifest.RemoteSecrets, Stored: s.Work.StoredSecrets,
	}}
	c.readConfiguration()
	return c
}

// readConfiguration is repeated before a plan, since init and scripts add files and variables.
func (c *secrecy) readConfiguration() {
	s := c.s
	for name, input := range s.Work.Inputs {
		c.noteVariable(name, input.Sensitive && !s.ruleSets(varPrefix+name))
	}
	for name, value := range s.env {
		if variable, is := strings.CutPrefix(name, varPrefix); is {
			_, literal := s.Work.Stack.Variables[variable]
			guessed := looksSecret(name) && !literal && !s.ruleSets(name) && value != "true" && value != "false"
			c.noteVariable(variable, guessed || s.Work.Variables[variable].Secret || s.Work.Env[name].Secret || c.holdsCredential(value))
		}
	}
	c.tracer = trace.New(s.stackDir, c.facts)
	if lacking, _ := lo.Difference(s.Work.SecretVariables, c.facts.Variables); len(lacking) > 0 {
		// A preview has placeholders for these, and the state has what a deploy gave them.
		c.tracer.Learn(trace.Facts{Variables: lacking, Remote: map[string][]string{}})
		c.facts.Stored = c.facts.Stored.With(c.tracer.Paths())
		c.tracer.Learn(c.facts)
	}
	c.values = c.tracer.Values(s.env, s.cli.VarFiles)
	hideValues(s.secrets, c.values)
	s.secrets.AllowLonger(c.tracer.Sources()...)
}

func (c *secrecy) noteVariable(name string, secret bool) {
	if secret && !slices.Contains(c.facts.Variables, name) {
		c.facts.Variables = append(c.facts.Variables, name)
	}
}

func (c *secrecy) holdsCredential(value string) bool {
	return slices.ContainsFunc(c.s.secrets.Find(value, mask.Credentials), func(found string) bool { return len(found) >= mask.Shortest || found == value })
}

func hideValues(secrets *mask.Set, values []string) {
	for _, value := range lo.Uniq(values) {
		// jsondecode makes a sensitive object of it, short fields and all.
		secrets.AddSensitive(slices.Concat(mask.Parts(value), plan.Scalars([]byte(value)), []string{value})...)
	}
}

// learnMarks takes in what the engine says is sensitive.
func (c *secrecy) learnMarks(document *plan.Document) {
	for block, marks := range document.Marks() {
		c.facts.Marks[block] = c.facts.Marks[block].Join(marks)
	}
	for name, values := range document.Variables() {
		if c.noteVariable(name, slices.ContainsFunc(values, c.holdsCredential)); slices.Contains(c.facts.Variables, name) {
			c.values = append(c.values, values...)
		}
	}
	c.tracer.Learn(c.facts)
	hideValues(c.s.secrets, slices.Concat(document.Sensitive(), c.values))
}

// follow gives a plan or a state the marks that it lacks, and hides those values from now on.
func (c *secrecy) follow(document *plan.Document) plan.Followed {
	c.learnMarks(document)
	followed := document.Follow(c.tracer, slices.Concat(c.values, c.s.secrets.Credentials()))
	hideValues(c.s.secrets, followed.Unmarked)
	c.s.secrets.Allow(followed.Public...)
	return followed
}

// followPlan is follow for the job's plan.
func (c *secrecy) followPlan(document *plan.Document) {
	followed := c.follow(document)
	c.unmarked, c.known = followed.Unmarked, followed.Known
}

// learnState is for a plan's scripts and failures, since a plan that succeeds holds its state.
// One that is not at hand costs a command, which only scripts are worth.
func (c *secrecy) learnState(ctx context.Context) (err error) {
	s := c.s
	var state []byte
	if s.kept != nil {
		state = s.kept.stored
	}
	if _, unreadable := plan.StateOutputs(state); len(s.Work.Hooks.Before) > 0 && (s.kept == nil || len(state) > 0 && unreadable != nil) {
		state, err = s.pullOnce(ctx)
	}
	c.learnMarks(plan.OpenState(state))
	return err
}

// address hides the instance keys that are secret, as the plan's summary does.
func (c *secrecy) address(address string) string {
	return plan.MaskKeys(c.tracer.Address(address), c.s.secrets)
}

// hide masks a text that is made from a value of that origin.
func (c *secrecy) hide(text string, from plan.Origin) string {
	level := mask.All
	switch from.Flat().Source {
	case plan.Public:
		level = mask.Credentials
	case plan.Outside:
		level = mask.Words
	}
	return c.s.secrets.Replace(printable(text), level, mask.Mark)
}

// uploadUnmarked lets the review mask what only the job knows to be secret, should
// a policy quote it. It uploads nothing that the plan does not already hold in clear.
func (p *planJob) uploadUnmarked(ctx context.Context, document []byte, read *plan.Document) error {
	held := slices.Concat(p.secrecy.unmarked, p.secrets.Find(string(document), mask.Credentials))
	variables := read.Variables()
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		if slices.Contains(p.secrecy.facts.Variables, name) {
			held = append(held, variables[name]...)
		}
	}
	if len(held) == 0 {
		return nil
	}
	return p.broker.UploadJSON(ctx, job.ObjectUnmarked, lo.Uniq(held))
}
