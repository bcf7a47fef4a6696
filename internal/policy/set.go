package policy

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stepform/stepform/internal/text"
)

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

// wanted leaves out hidden directories, such as .git and .terraform.
func wanted(name string) bool {
	hidden := strings.Contains("/"+path.Dir(name), "/.") && path.Dir(name) != "."
	return !hidden && slices.Contains([]string{".rego", ".json", ".yaml", ".yml"}, path.Ext(name))
}

// gatherer fills a set within its limits.
type gatherer struct {
	files []File
	size  int64
}

func (g *gatherer) add(dir, name string, content io.Reader) error {
	f := File{Dir: dir, Name: name}
	// One directory may be listed twice, or lie within another.
	if slices.ContainsFunc(g.files, func(other File) bool { return other.Path() == f.Path() }) {
		return nil
	}
	raw, err := io.ReadAll(io.LimitReader(content, MaxSize-g.size+1))
	if err != nil {
		return fmt.Errorf("reading %s: %w", f.Path(), err)
	}
	if g.size += int64(len(raw)); g.size > MaxSize || len(g.files) == MaxFiles {
		return fmt.Errorf("%s takes the policies past their limit of %d files and %d MB", f.Path(), MaxFiles, MaxSize>>20)
	}
	f.Text = string(text.Decode(raw))
	g.files = append(g.files, f)
	return nil
}

func (g *gatherer) set(dirs []string, err error) Set {
	if err == nil && len(dirs) > 0 && !slices.ContainsFunc(g.files, File.IsRego) {
		err = fmt.Errorf("there is no .rego file in %s", strings.Join(dirs, " or "))
	}
	if err != nil {
		return Set{Error: err.Error()}
	}
	return Set{Files: g.files}
}

// Missing is the fault of a listed directory that is not there.
func Missing(dir string) error { return fmt.Errorf("the policy directory %s does not exist", dir) }

// ReadDirs reads directories, or single files, of the file system. Relative ones start at root.
func ReadDirs(root string, dirs []string) Set {
	var g gatherer
	for _, dir := range dirs {
		at := dir
		if !filepath.IsAbs(dir) {
			at = filepath.Join(root, dir)
		}
		info, err := os.Stat(at)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			err = Missing(dir)
		case err == nil && info.IsDir():
			err = g.walk(at, dir, "", nil)
		case err == nil:
			err = g.open(at, filepath.Dir(dir), filepath.Base(dir))
		}
		if err != nil {
			return g.set(dirs, err)
		}
	}
	return g.set(dirs, nil)
}

// ReadMandatory reads the operator's directories. It names each by its last
// part alone, since messages go to people who have no business with the rest.
func ReadMandatory(dirs []string) Set {
	set := ReadDirs("", dirs)
	set.Mandatory = true
	short := map[string]string{}
	for i, f := range set.Files {
		if short[f.Dir] == "" {
			short[f.Dir] = filepath.Base(f.Dir)
			if len(short) > 1 {
				short[f.Dir] += fmt.Sprintf(" (%d)", len(short))
			}
		}
		set.Files[i].Dir = short[f.Dir]
	}
	return set
}

// walk follows symlinks, except those that lead back to a directory above.
func (g *gatherer) walk(at, dir, below string, above []os.FileInfo) error {
	self, err := os.Stat(at)
	if err != nil || slices.ContainsFunc(above, func(other os.FileInfo) bool { return os.SameFile(self, other) }) {
		return err
	}
	entries, err := os.ReadDir(at)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		next, name := filepath.Join(at, entry.Name()), path.Join(below, entry.Name())
		switch info, statErr := os.Stat(next); {
		case statErr == nil && info.IsDir():
			if !strings.HasPrefix(entry.Name(), ".") {
				err = g.walk(next, dir, name, append(above, self))
			}
		case wanted(name):
			err = g.open(next, dir, name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (g *gatherer) open(at, dir, name string) error {
	f, err := os.Open(at)
	if err != nil {
		return err
	}
	defer f.Close()
	return g.add(dir, name, f)
}
