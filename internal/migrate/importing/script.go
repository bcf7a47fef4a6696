package importing

import (
	"regexp"
	"strings"
	"unicode"
)

// Alias gives scripts another tool's variable. Value is shell text.
type Alias struct{ Name, Value string }

// Variables lists the names that a script expands and does not itself set.
func Variables(script string) map[string]bool {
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

// Needs reports whether a script may read a variable: it names it, or runs a
// script file, into which an importer does not look.
func Needs(script, name string) bool {
	return regexp.MustCompile(`\b` + regexp.QuoteMeta(name) + `\b|\.(sh|bash|py|rb|js)\b|(?m:^|[;&|(])\s*(\.\.?/|make\b)`).MatchString(script)
}

// Exports returns a line that sets the aliases that a script needs, or nothing.
func Exports(script string, aliases []Alias) string {
	line := ""
	for _, alias := range aliases {
		if Needs(script, alias.Name) {
			line += " " + alias.Name + `="` + alias.Value + `"`
		}
	}
	if line == "" {
		return ""
	}
	return "export" + line + "\n"
}

// Tidy drops the blanks at the ends of lines, with which YAML would have to
// put a script on one line. It leaves a script in which they may count.
func Tidy(script string) string {
	if strings.Contains(script, "<<") {
		return script
	}
	return regexp.MustCompile(`(?m)([^\\ \t]|^)[ \t]+$`).ReplaceAllString(script, "$1")
}

// Label puts a name on one short line.
func Label(name string) string {
	runes := []rune(strings.Join(strings.FieldsFunc(name, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " "))
	return strings.TrimSpace(string(runes[:min(len(runes), 60)]))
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
