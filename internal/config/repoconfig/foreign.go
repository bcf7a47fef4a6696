package repoconfig

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// This file has what converting another tool's steps takes: Terrakube's when a
// commit is read, and Atlantis's in an import.

// Note says what was not carried and what to do, with every place where that holds.
type Note struct {
	What  string   `json:"what"`
	Where []string `json:"where"`
}

// Notes keeps the order in which each was first made.
type Notes []Note

// Addf makes a note, or adds a place to the same one.
func (n *Notes) Addf(where, format string, args ...any) {
	what := fmt.Sprintf(format, args...)
	switch i := slices.IndexFunc(*n, func(note Note) bool { return note.What == what }); {
	case i < 0:
		*n = append(*n, Note{what, []string{where}})
	case !slices.Contains((*n)[i].Where, where):
		(*n)[i].Where = append((*n)[i].Where, where)
	}
}

// Include adds other notes.
func (n *Notes) Include(others Notes) {
	for _, note := range others {
		for _, where := range note.Where {
			n.Addf(where, "%s", note.What)
		}
	}
}

// String has a line for each note at each place.
func (n Notes) String() string {
	var lines []string
	for _, note := range n {
		for _, where := range note.Where {
			lines = append(lines, where+": "+note.What)
		}
	}
	return strings.Join(lines, "\n")
}

// Alias gives scripts another tool's variable. Value is shell text.
type Alias struct{ Name, Value string }

// ScriptVariables lists the names that a script expands and does not itself set.
func ScriptVariables(script string) map[string]bool {
	names := map[string]bool{}
	for _, m := range regexp.MustCompile(`\$\{?([A-Za-z_]\w*)`).FindAllStringSubmatch(script, -1) {
		names[m[1]] = true
	}
	for _, m := range regexp.MustCompile(`(?m)(?:^|[;&|]|\b(?:export|local|then|do)\s)\s*(\w+)=(\S*)|\b(?:for|read(?: -r)?) (\w+)`).FindAllStringSubmatch(script, -1) {
		if !strings.Contains(m[2], "$"+m[1]) && !strings.Contains(m[2], "${"+m[1]) {
			delete(names, m[1]+m[3])
		}
	}
	return names
}

// ScriptNeeds reports whether a script may read a variable: it names it, or runs a
// script file, into which a conversion does not look.
func ScriptNeeds(script, name string) bool {
	return regexp.MustCompile(`\b` + regexp.QuoteMeta(name) + `\b|\.(sh|bash|py|rb|js)\b|(?m:^|[;&|(])\s*(\.\.?/|make\b)`).MatchString(script)
}

// ExportAliases returns a line that sets the aliases that a script needs, or nothing.
func ExportAliases(script string, aliases []Alias) string {
	line := ""
	for _, alias := range aliases {
		if ScriptNeeds(script, alias.Name) {
			line += " " + alias.Name + `="` + alias.Value + `"`
		}
	}
	if line == "" {
		return ""
	}
	return "export" + line + "\n"
}

// TidyScript drops the blanks at the ends of lines, with which YAML would have to
// put a script on one line. It leaves a script in which they may count.
func TidyScript(script string) string {
	if strings.Contains(script, "<<") {
		return script
	}
	return regexp.MustCompile(`(?m)([^\\ \t]|^)[ \t]+$`).ReplaceAllString(script, "$1")
}

// Label puts a name on one short line.
func Label(name string) string {
	runes := []rune(strings.Join(strings.FieldsFunc(name, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " "))
	return strings.TrimSpace(string(runes[:min(len(runes), maxLabel)]))
}

// ScriptLabel names a script by its own first command, which a line put before it would hide.
func ScriptLabel(script string) string {
	for line := range strings.Lines(script) {
		if label := Label(line); label != "" && !regexp.MustCompile(`^(#|set |cd )`).MatchString(label) {
			return label
		}
	}
	return "script"
}
