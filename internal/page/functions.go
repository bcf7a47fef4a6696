package page

import (
	"fmt"
	"html/template"
	"strings"

	"github.com/stepform/stepform/internal/text"
)

// Limits in bytes on one piece of someone's text.
const (
	maxLine  = 1 << 10
	maxLines = 8 << 10
)

var functions = template.FuncMap{
	"asset":  func(extension string) string { return assets()[extension].url },
	"text":   func(s string) string { return text.Clip(text.Safe(s), maxLine) },
	"lines":  func(s string) string { return text.Clip(text.SafeLines(s), maxLines) },
	"short":  short,
	"plural": text.Plural,
	"words":  func(status any) string { return strings.ReplaceAll(fmt.Sprint(status), "_", " ") },
	"tone":   func(status any) string { return Tone(fmt.Sprint(status)) },
}

func short(hash string) string {
	return text.Prefix(strings.TrimPrefix(hash, "sha256:"), 8)
}

// Tone is the class that colours a status.
func Tone(status string) string {
	switch status {
	case "succeeded", "applied", "approved":
		return "good"
	case "failed", "blocked", "rejected", "dirty":
		return "bad"
	case "awaiting_approval", "drifted", "expired", "unapplied", "locked":
		return "warn"
	case "running", "planning", "applying":
		return "busy"
	case "planned", "frozen":
		return "info"
	}
	return "quiet"
}
