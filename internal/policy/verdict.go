package policy

import (
	"cmp"
	"context"
	"encoding/json"
	"runtime"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/text"
)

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
	censor.Allow(NoRules)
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

// NoRules is the warning about a set that can find nothing.
const NoRules = "package main has no deny, violation or warn rule, so these policies check nothing"

func count(findings []Finding, level Level) (n int) {
	for _, f := range findings {
		if f.Level == level {
			n++
		}
	}
	return n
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
	var chosen []Finding
	for _, i := range order {
		chosen = append(chosen, findings[i])
	}
	return chosen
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
