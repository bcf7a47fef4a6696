package repoconfig

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stepform/stepform/internal/flow"
	"github.com/stepform/stepform/internal/stack"
)

// The defaults and limits of a condition.
const (
	defaultWait         = time.Hour
	defaultInterval     = 30 * time.Second
	defaultProbeTimeout = time.Minute
	maxInterval         = time.Hour
	maxWait             = 30 * 24 * time.Hour
	maxConditions       = 10
)

// checkStaging checks an entry's flow, values, inputs and conditions.
func (c *Config) checkStaging(e *Entry) error {
	e.Flow = strings.TrimSpace(e.Flow)
	if err := c.checkFlowName(e.Flow); err != nil {
		return under(err, "flow")
	}
	for _, name := range slices.Sorted(maps.Keys(e.Variables)) {
		if err := checkVariable(name); err != nil {
			return under(err, "variables", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(e.Env)) {
		if err := CheckEnv(name); err != nil {
			return under(err, "env", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(e.Inputs)) {
		input := e.Inputs[name]
		input.Stack, input.Output = stack.CleanName(input.Stack), cmp.Or(strings.TrimSpace(input.Output), name)
		if err := cmp.Or(checkVariable(name), input.check()); err != nil {
			return under(err, "inputs", name)
		}
		if _, twice := e.Variables[name]; twice {
			return under(fmt.Errorf("%s is both an input and one of variables: keep one", name), "inputs", name)
		}
		e.Inputs[name] = input
	}
	if len(e.WaitFor) > maxConditions {
		return under(fmt.Errorf("wait_for has more conditions than the limit of %d", maxConditions), "wait_for")
	}
	for i, condition := range e.WaitFor {
		if _, err := condition.Compile(func(text string) string { return strings.ReplaceAll(text, Placeholder, "default") }); err != nil {
			return under(err, "wait_for", i)
		}
	}
	return nil
}

func checkVariable(name string) error {
	if !isIdentifier(name) {
		return fmt.Errorf("%q is not a variable's name, such as cluster_name", name)
	}
	return nil
}

// CheckEnv says why an entry's env cannot have this name.
func CheckEnv(name string) error {
	switch why := flow.Reserved(name); {
	case !flow.IsEnvName(name):
		return fmt.Errorf("%q is not an environment variable's name", name)
	case strings.HasPrefix(name, "TF_VAR_"):
		return fmt.Errorf("%s is reserved: put it under variables, without TF_VAR_", name)
	case name == "PATH":
		return errors.New("PATH is reserved: a script can extend it through $STEPFORM_ENV")
	case why != "":
		return fmt.Errorf("%s is reserved: %s", name, why)
	}
	return nil
}

func (i Input) check() error {
	switch {
	case i.Stack == "":
		return errors.New("an input needs the stack that has the output, as in {stack: network, output: vpc_id}")
	case strings.Contains(i.Stack, "*"):
		return under(fmt.Errorf("an input comes from one stack, and %q is a pattern", i.Stack), "stack")
	case !isIdentifier(i.Output):
		return under(fmt.Errorf("%q is not an output's name: an input takes a whole output", i.Output), "output")
	}
	return nil
}

// Compile checks a condition and fills in its defaults. Names go through expand first.
func (c Condition) Compile(expand func(string) string) (flow.Condition, error) {
	compiled := flow.Condition{Timeout: cmp.Or(c.Timeout, defaultWait), Interval: cmp.Or(c.Interval, defaultInterval)}
	name := func(text string) string { return expand(strings.TrimSpace(text)) }
	var err error
	switch {
	case howMany(c.Signal != "", c.Probe != nil, c.ECSService != nil) != 1:
		err = errors.New("a condition is exactly one of signal, probe and ecs_service: start each with its own dash")
	case c.Probe != nil:
		probe, invalid := Command(*c.Probe).compile()
		probe.Timeout = cmp.Or(probe.Timeout, defaultProbeTimeout)
		if probe.ContinueOnError {
			invalid = under(errors.New("a probe cannot continue on error, since its failure is its answer"), "continue_on_error")
		}
		compiled.Probe, err = &probe, under(invalid, "probe")
	case c.ECSService != nil:
		service := flow.ECSService{Cluster: name(c.ECSService.Cluster), Service: name(c.ECSService.Service), Region: name(c.ECSService.Region)}
		if service.Cluster == "" || service.Service == "" {
			err = errors.New("ecs_service needs both cluster and service")
		}
		compiled.ECSService, err = &service, under(cmp.Or(err, checkLabel(service.Service)), "ecs_service")
	case c.Interval != 0:
		err = under(errors.New("a signal is not polled, so it takes no interval"), "interval")
	default:
		compiled.Signal = name(c.Signal)
		err = under(flow.CheckSignal(compiled.Signal), "signal")
	}
	return compiled, cmp.Or(err, within("timeout", c.Timeout, maxWait), within("interval", c.Interval, maxInterval))
}
