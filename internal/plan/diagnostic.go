package plan

import (
	"fmt"

	"github.com/stepform/stepform/internal/text"
)

// The severities of a Diagnostic.
const (
	SeverityError   = "error"
	SeverityWarning = "warning"
)

// Diagnostic is an error or a warning of the engine's, without its secrets. Summary
// and Detail can hold other values, so they are only for those entitled to values.
type Diagnostic struct {
	Severity string `json:"severity"`
	Summary  string `json:"summary"`
	Detail   string `json:"detail,omitempty"`
	// Address is the resource or the check block that it is about.
	Address string `json:"address,omitempty"`
	// File is a path from the repository's root.
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
}

// Place is the file and line, as in app/main.tf:12. It is empty if there is no file.
func (d Diagnostic) Place() string {
	if d.File == "" || d.Line == 0 {
		return d.File
	}
	return fmt.Sprintf("%s:%d", d.File, d.Line)
}

// Diagnostics has the first of a job's errors or warnings. Its log has them all.
type Diagnostics struct {
	List []Diagnostic `json:"list,omitempty"`
	// More counts those that were left out.
	More int `json:"more,omitempty"`
}

// How many diagnostics a record and a Summary keep.
const (
	MaxRecordedDiagnostics = 10
	MaxSummaryDiagnostics  = 500
)

// Count includes those that were left out.
func (d Diagnostics) Count() int { return len(d.List) + d.More }

// First keeps at most that many, and cuts each to under 2 KB.
func (d Diagnostics) First(most int) Diagnostics {
	kept := Diagnostics{More: max(0, d.More) + max(0, len(d.List)-most)}
	if len(d.List) > most {
		// Deprecations must not crowd out a failed check.
		d.List = d.ChecksFirst()
	}
	for _, one := range text.First(d.List, most) {
		kept.List = append(kept.List, Diagnostic{
			Severity: text.Cut(one.Severity, 20), Summary: text.Cut(text.FirstLine(one.Summary), 300), Detail: text.Cut(one.Detail, 1<<10),
			Address: text.Cut(one.Address, 300), File: text.Cut(one.File, 300), Line: max(0, one.Line),
		})
	}
	return kept
}
