package runner

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/runner/trace"
)

// What stands in for a text that cannot be shown safely.
const (
	withheldOutput  = "(output withheld, because the provisioner is given a secret)"
	withheldCommand = "Its command and output are withheld, because the provisioner is given a secret."
	withheldMessage = "Its error_message is withheld, because it is made from a secret."
	withheldDetail  = "The rest is withheld, because it may quote a value that is made from a secret."
	withheldSummary = "(withheld)"
)

var (
	failedCondition = regexp.MustCompile(`^(Invalid value for variable|.* (pre|post)condition failed|Check block assertion failed)$`)
	validationRule  = regexp.MustCompile(`(?s)^(.*)(This was checked by the validation rule at ([^\n]+):(\d+),[^\n]*)$`)
	// valueFree are the summaries whose details speak of names and types alone.
	valueFree = regexp.MustCompile(`^(Unsupported (attribute|argument|block type)|Missing required argument|Reference to undeclared [a-z ]+|` +
		`Call to unknown function|(Not enough|Too many) function arguments|Incorrect attribute value type|Inconsistent conditional result types|` +
		`Invalid (index|operand|for_each argument|count argument|dynamic for_each value|template interpolation value|value for input variable)|` +
		`Attempt to (get attribute from|index) null value|Output refers to sensitive values|No value for required variable)$`)
	// failedCall is as much of a function's failure as holds no value: its name, and what a template lacks or where it failed.
	failedCall = regexp.MustCompile(`^(Call to function "templatefile" failed: [^\s"]+:\d+,[\d,-]*\d|Call to function "[\w:]+" failed|` +
		`Invalid value for "\w+" parameter(: no file exists|: vars map does not contain key "[\w-]+", referenced at [^\s"]+:\d+,[\d,-]*\d)?)`)
	exitStatus = regexp.MustCompile(`(?:': |Process exited with )((?:exit )?status \d+|signal: [a-z ]+)(?:\. Output:|$)`)
	// typeOnly is a statement of a value's type, or of its being hidden.
	typeOnly = regexp.MustCompile(`^(is (an?|object|tuple|list|map|set|empty|null)\b|has a|will be)[^"]*$`)
)

// anyText is the origin of a text whose author may have had any secret.
var anyText = plan.Origin{Source: plan.Near}

// censor makes a diagnostic fit to show, by what the engine had in hand at its place.
func (c *secrecy) censor(d engine.Diagnostic) engine.Diagnostic {
	place := c.tracer.At(d.File, d.Line, d.Address)
	rule, message, checkedBy := place, d.Detail, ""
	if m := validationRule.FindStringSubmatch(d.Detail); m != nil {
		line, _ := strconv.Atoi(m[4])
		rule, message, checkedBy = c.tracer.At(m[3], line, ""), strings.TrimSpace(m[1]), m[2]
	}
	origin := place.Join(rule.Origin)
	if d.Address != "" || !place.Found {
		// A provider has its own settings too.
		origin = origin.Join(anyText)
	}
	// A function that fails may quote a mere piece of its argument.
	call := failedCall.FindString(d.Detail)
	switch unsearchable := origin.Opaque && !c.known[place.Block] || origin.Secret() && (c.blind || call != ""); {
	case engine.Decisive(d.Summary):
		d.Detail = c.hide(d.Detail, origin)
	case strings.HasSuffix(d.Summary, " provisioner error") && d.Address != "":
		d.Detail = c.provisionerError(d, place)
	case failedCondition.MatchString(d.Summary) && rule.Condition:
		if message = c.hide(message, rule.Message); rule.Message.Secret() {
			message = withheldMessage
		}
		d.Detail = strings.TrimSpace(message + "\n\n" + checkedBy)
	case unsearchable && !valueFree.MatchString(d.Summary):
		// Only a provider puts values in a summary, and the engine gives its diagnostics an address.
		if d.Detail = strings.TrimPrefix(c.hide(call, plan.Origin{Source: plan.Outside})+". "+withheldDetail, ". "); d.Address != "" {
			d.Summary = withheldSummary
		}
	default:
		origin.Source = max(origin.Source, plan.Outside)
		d.Summary, d.Detail = c.hide(d.Summary, origin), c.hide(d.Detail, origin)
	}
	d.Code, d.Values, d.Address = c.code(d, place), c.statements(d.Values, place, rule), c.address(d.Address)
	return d
}

func (c *secrecy) provisionerError(d engine.Diagnostic, place trace.Place) string {
	origin := place.Origin
	if !place.Provisioner {
		origin = c.tracer.Provisioner(plan.BlockOf(d.Address), false, -1)
	}
	if !origin.Secret() {
		return c.hide(d.Detail, programs(origin))
	} else if status := exitStatus.FindStringSubmatch(d.Detail); status != nil {
		return "It ended with " + status[1] + ". " + withheldCommand
	}
	return withheldCommand
}

// programs is the origin of what a provisioner prints, which can read more than it is given, such as TF_VAR_.
func programs(given plan.Origin) plan.Origin { return given.Join(plan.Origin{Source: plan.Outside}) }

// code returns the source that a diagnostic quotes, which may spell a secret out.
func (c *secrecy) code(d engine.Diagnostic, place trace.Place) string {
	switch {
	case place.Assigns && place.Secret():
		return ""
	case place.Condition && !strings.HasSuffix(d.File, ".json"):
		// To hide the "prod" in var.env != "prod" would give it away.
		return c.hide(d.Code, plan.Origin{})
	case !place.Found:
		return c.hide(d.Code, anyText)
	}
	return c.hide(d.Code, programs(place.Origin))
}

func (c *secrecy) statements(values []engine.Value, places ...trace.Place) []engine.Value {
	values = slices.Clone(values)
	for i, value := range values {
		var origin plan.Origin
		for _, place := range places {
			if origin = origin.Join(place.Of(value.Reference)); !place.Found {
				origin = origin.Join(anyText)
			}
		}
		if !origin.Secret() {
			values[i].Statement = c.hide(value.Statement, origin)
		} else if !typeOnly.MatchString(value.Statement) {
			values[i].Statement = "has a sensitive value"
		}
	}
	return values
}

// asData keeps those of one severity among censored diagnostics.
func (j *claimedJob) asData(censored []engine.Diagnostic, severity string) (kept plan.Diagnostics) {
	for _, d := range censored {
		if brief := d.Brief(); brief.Severity == severity {
			if brief.File != "" && !strings.HasPrefix(brief.File, "<") && !path.IsAbs(brief.File) {
				brief.File = path.Join(cmp.Or(j.Work.Stack.Dir, "."), brief.File)
			} else {
				brief.File, brief.Line = "", 0
			}
			kept.List = append(kept.List, brief)
		}
	}
	return kept
}
