// Package policy describes sets of Rego, what they are asked and what they
// answer. It links no evaluator: package opa is the one, and only the review
// function and the command line import it.
package policy

import (
	"cmp"
	"context"
	"encoding/json"
	"path"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

// The limits on one check, which covers all the sets.
const (
	DefaultTimeout = 30 * time.Second
	// MaxMemory is in bytes.
	MaxMemory = 512 << 20
)

// Level says what a finding means for a plan.
type Level string

const (
	Deny Level = "deny"
	Warn Level = "warn"
	// Excepted stands for a rule that an exception turned off.
	Excepted Level = "exception"
)

// Finding is one message of one rule.
type Finding struct {
	Level Level  `json:"level"`
	Rule  string `json:"rule"`
	// Mandatory is true for a rule of the operator's.
	Mandatory bool `json:"mandatory,omitempty"`
	// Message may quote the plan's values, but no sensitive one.
	Message string `json:"message"`
	// Public is Message without the plan's values. It is empty when the two are the same.
	Public string `json:"public,omitempty"`
}

// Text is the message, for a reader who is or is not entitled to values.
func (f Finding) Text(values bool) string {
	if values || f.Public == "" {
		return f.Message
	}
	return f.Public
}

// Origin names the rule, and says whether it is the operator's.
func (f Finding) Origin() string {
	if f.Mandatory {
		return f.Rule + ", mandatory"
	}
	return f.Rule
}

// Case is a plan to be judged.
type Case struct {
	// Plan is the engine's JSON, with its secrets in clear.
	Plan  []byte
	Facts Facts
	// Sets are compiled and evaluated apart, so that none can weaken another.
	Sets []Set
	// Timeout is DefaultTimeout when zero.
	Timeout time.Duration
	// Secrets are sensitive, although the plan does not mark them.
	Secrets []string
}

// Evaluator returns a case's findings as the rules wrote them, secrets and all.
// Its error holds no value of the plan.
type Evaluator func(context.Context, Case) ([]Finding, error)

// Facts is data.stepform.
type Facts struct {
	Run   Run   `json:"run"`
	Stack Stack `json:"stack"`
	// Authors wrote the changes that the plan carries, as far as the forge vouches for them.
	Authors []Person `json:"authors"`
}

// Run is the run that made a plan.
type Run struct {
	ID         string `json:"id"`
	Kind       string `json:"kind"`
	Repository string `json:"repository"`
	Commit     string `json:"commit"`
	Local      bool   `json:"local"`
	// Actor started the run.
	Actor Person `json:"actor"`
	// Pulls has the number of a preview's pull request, or of those that a deploy brings.
	Pulls []string `json:"pull_requests"`
}

// Stack is the stack that a plan is for.
type Stack struct {
	// Name is the path, and after an @ the workspace if there is one.
	Name      string `json:"name"`
	Path      string `json:"path"`
	Workspace string `json:"workspace"`
	Destroy   bool   `json:"destroy"`
}

// Person is named by email where the deployment knows them, and otherwise by their account.
type Person struct {
	Name  string   `json:"name"`
	Teams []string `json:"teams"`
}

// The limits on one set. MaxSize is in bytes.
const (
	MaxFiles = 2000
	MaxSize  = 16 << 20
)

// MandatoryFile holds the operator's Set, beside the review function's program.
const MandatoryFile = "policies.json"

// Set is Rego and data that are compiled together.
type Set struct {
	Mandatory bool   `json:"mandatory,omitempty"`
	Files     []File `json:"files,omitempty"`
	// Error says why the set could not be read. Such a set blocks every plan.
	Error string `json:"error,omitempty"`
}

// File is Rego, or data in JSON or YAML.
type File struct {
	// Dir is the directory that was listed, and Name is the path below it.
	Dir  string `json:"dir"`
	Name string `json:"name"`
	Text string `json:"text"`
}

// Path names the file in messages.
func (f File) Path() string { return path.Join(f.Dir, f.Name) }

// IsRego tells rules from data.
func (f File) IsRego() bool { return path.Ext(f.Name) == ".rego" }

// Empty reports whether there is nothing to check a plan against.
func (s Set) Empty() bool { return len(s.Files) == 0 && s.Error == "" }

// Title names the set in messages.
func (s Set) Title() string {
	if s.Mandatory {
		return "the mandatory policies"
	}
	return "the repository's policies"
}

// MaxMessage bounds a finding's message, in bytes.
const MaxMessage = 500

const largePlan = 4 << 20

// Verdict is what may be kept and shown of a check.
type Verdict struct {
	// Denials and Warnings count all findings, whether or not they are listed.
	Denials  int `json:"denials,omitempty"`
	Warnings int `json:"warnings,omitempty"`
	// Findings has denials first.
	Findings []Finding `json:"findings,omitempty"`
	// Error says why there is no verdict. It blocks, and nobody can waive it.
	Error string `json:"error,omitempty"`
}

// Judge evaluates a case, and lists at most that many findings, or all with zero.
func Judge(ctx context.Context, evaluate Evaluator, c Case, most int) Verdict {
	findings, err := evaluate(ctx, c)
	if err != nil {
		return Verdict{Error: text.Cut(err.Error(), 4000)}
	}
	v := Verdict{Denials: count(findings, Deny), Warnings: count(findings, Warn), Findings: choose(findings, most)}
	if len(v.Findings) == 0 {
		return v
	}
	// The evaluator's copy of the plan is garbage by now, and this one should take its place.
	if len(c.Plan) > largePlan {
		runtime.GC()
	}
	censor, err := plan.NewCensor(c.Plan, c.Secrets)
	if err != nil {
		return Verdict{Error: err.Error()}
	}
	facts, _ := json.Marshal(c.Facts)
	censor.Allow(string(facts))
	for _, set := range c.Sets {
		for _, f := range set.Files {
			// Tests and their fixtures hold samples of plans.
			if !strings.Contains(f.Name, "_test.") && !strings.Contains(f.Text, `"resource_changes":`) {
				censor.Allow(f.Text)
			}
		}
	}
	for i := range v.Findings {
		f := &v.Findings[i]
		if f.Level == Excepted {
			continue
		}
		// A secret that was cut in two would no longer be found.
		f.Message = text.Cut(censor.Mask(f.Message), MaxMessage)
		if public := censor.Withhold(f.Message); public != f.Message {
			f.Public = text.Cut(public, MaxMessage)
		}
	}
	return v
}

func count(findings []Finding, level Level) int {
	return lo.CountBy(findings, func(f Finding) bool { return f.Level == level })
}

// choose takes findings from each rule in turn, so that a noisy one hides no other.
func choose(findings []Finding, most int) []Finding {
	severity := func(f Finding) int { return slices.Index([]Level{Deny, Warn, Excepted}, f.Level) }
	order, turn, seen := make([]int, len(findings)), make([]int, len(findings)), map[string]int{}
	for i, f := range findings {
		order[i], turn[i] = i, seen[f.Origin()]
		seen[f.Origin()]++
	}
	by := func(then func(a, b int) int) func(a, b int) int {
		return func(a, b int) int { return cmp.Or(severity(findings[a])-severity(findings[b]), then(a, b), a-b) }
	}
	if most > 0 && len(order) > most {
		slices.SortFunc(order, by(func(a, b int) int { return turn[a] - turn[b] }))
		order = order[:most]
	}
	slices.SortFunc(order, by(cmp.Compare))
	return lo.Map(order, func(i, _ int) Finding { return findings[i] })
}

// Unlisted counts the denials and warnings that are not among the first n findings.
func (v Verdict) Unlisted(n int) int {
	listed := v.Findings[:min(n, len(v.Findings))]
	return v.Denials + v.Warnings - count(listed, Deny) - count(listed, Warn)
}

// Tally words the verdict without any of its messages: "2 denials, 1 warning".
func (v Verdict) Tally() string {
	if v.Error != "" {
		return "could not be checked"
	}
	var parts []string
	for i, n := range []int{v.Denials, v.Warnings} {
		if n > 0 {
			parts = append(parts, text.Plural(n, []string{"denial", "warning"}[i]))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "passed")
}
