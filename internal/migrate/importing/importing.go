// Package importing is what the importers of other tools' settings share: the
// result that each gives, its notes, and the way into stepform.yaml. Discovery
// links it, so it stays light.
package importing

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/config/repoconfig"
	"github.com/stepform/stepform/internal/config/yamlfile"
	"github.com/stepform/stepform/internal/migrate/fileset"
)

// Result is another tool's configuration in Stepform's terms.
type Result struct {
	Config repoconfig.Config
	// Files are the var files that Config names.
	Files []fileset.File
	// Rules are suggestions for deployment.yaml, which no importer edits.
	Rules []Rule
	// Notes names what was not carried, or not exactly.
	Notes Notes
}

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

// Place is a key or an item of a YAML file.
type Place struct {
	File *yamlfile.File
	path []any
}

// In goes down by keys and indexes.
func (p Place) In(steps ...any) Place { return Place{p.File, slices.Concat(p.path, steps)} }

// Errorf returns an error that starts with the file and line.
func (p Place) Errorf(format string, args ...any) error {
	return p.File.Errorf(p.path, format, args...)
}

// String is "file:line".
func (p Place) String() string { return strings.TrimSuffix(p.Errorf("").Error(), ": ") }

// ReadFile reads no more than is needed to see that a file is past a limit, in bytes.
func ReadFile(name string, limit int) ([]byte, error) {
	f, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, int64(limit)+1))
	if err != nil {
		return nil, err
	}
	return data, CheckSize(name, data, limit)
}

// CheckSize refuses data that is past a limit of whole MiB.
func CheckSize(name string, data []byte, limit int) error {
	if len(data) > limit {
		return fmt.Errorf("%s is larger than the limit of %d MiB", name, limit>>20)
	}
	return nil
}
