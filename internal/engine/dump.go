package engine

import (
	"bytes"
	"regexp"
	"slices"
)

// A state's first key, on a line of its own or after the brace.
var dumpStart = regexp.MustCompile(`^(?:  "version": \d+,\n|\{"(?:version|serial|meta)":)`)

// dump takes from an apply's stderr the state that the engine prints when it can
// write it nowhere, as on a full disk. It is the only copy, and has secrets in clear.
type dump struct {
	state            *bytes.Buffer
	open, afterBrace bool
}

func (d *dump) take(line []byte) bool {
	afterBrace := d.afterBrace
	d.afterBrace = string(line) == "{\n"
	switch {
	case d.open:
		d.open = !bytes.HasPrefix(line, []byte("Error: ")) && !bytes.HasPrefix(line, []byte("Warning: "))
	case d.state.Len() == 0 && dumpStart.Match(line) && (afterBrace || line[0] == '{'):
		if d.open = true; afterBrace {
			d.state.WriteString("{\n")
		}
	}
	if d.open {
		d.state.Write(line)
	}
	return d.open
}

// saveFailures are the errors of an apply whose last write failed.
var saveFailures = []string{"Failed to save state", "Failed to create local state file", "Failed to persist state to backend"}

// Unsaved reports whether an apply could not write its last state, and whether that was its only failure.
func Unsaved(err error) (unsaved, only bool) {
	only = true
	for _, heading := range errorHeading.FindAllStringSubmatch(Diagnostics(err), -1) {
		is := slices.Contains(saveFailures, heading[1])
		unsaved, only = unsaved || is, only && is
	}
	return unsaved, unsaved && only
}
