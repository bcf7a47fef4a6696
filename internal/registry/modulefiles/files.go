// Package modulefiles is the form in which a module's version travels and is kept:
// a gzipped tar of plain files. Whatever is uploaded is read into memory within
// limits and written afresh, so the engines unpack nothing that was not checked.
package modulefiles

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stepform/stepform/internal/archive"
)

// The limits of one version. They keep it within a small function's memory.
const (
	MaxPacked   = 20 << 20
	MaxUnpacked = 50 << 20
	MaxFiles    = 5000
	maxName     = 1000
)

// Invalid is a fault of the module itself, which trying again will not cure.
type Invalid string

func (i Invalid) Error() string { return string(i) }

// Invalidf makes an Invalid.
func Invalidf(format string, args ...any) error { return Invalid(fmt.Sprintf(format, args...)) }

var (
	errPacked   = Invalidf("the module's archive is larger than %d MiB", MaxPacked>>20)
	errUnpacked = Invalidf("the module's files are larger than %d MiB in all", MaxUnpacked>>20)
	errFiles    = Invalidf("the module has more than %d files", MaxFiles)
)

// File is one file of a module.
type File struct {
	Content    []byte
	Executable bool
}

// Files is a module, by paths with slashes.
type Files map[string]File

// Names lists the paths, sorted.
func (f Files) Names() []string { return slices.Sorted(maps.Keys(f)) }

// Digest is the same for the same files, however they were packed.
func (f Files) Digest() string {
	sum := sha256.New()
	for _, name := range f.Names() {
		fmt.Fprintf(sum, "%s\x00%t\x00%x\n", name, f[name].Executable, sha256.Sum256(f[name].Content))
	}
	return fmt.Sprintf("sha256:%x", sum.Sum(nil))
}

// HasRoot reports whether the module can be called itself, and not only its submodules.
func (f Files) HasRoot() bool {
	return slices.ContainsFunc(f.Names(), func(name string) bool { return path.Dir(name) == "." && IsConfiguration(name) })
}

// Unwrapped takes off a directory that holds the whole module, as `tar czf vpc.tar.gz vpc`
// and a forge's archives have. One named modules holds submodules, and stays.
func (f Files) Unwrapped() Files {
	inner, top := Files{}, ""
	for name, file := range f {
		dir, rest, nested := strings.Cut(name, "/")
		// macOS's tar puts a directory's attributes beside it.
		if !nested && strings.HasPrefix(name, "._") {
			continue
		}
		if top = cmp.Or(top, dir); !nested || dir != top || dir == "modules" {
			return f
		}
		inner[rest] = file
	}
	return inner
}

// format ignores what the engine left, as from a directory, since a published state could never be taken back.
var format = archive.Format{
	MaxBytes: MaxUnpacked, MaxFiles: MaxFiles, Plain: true, Ignore: leftByEngine,
	Compress: func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(w), nil },
}

// Pack returns the archive.
func (f Files) Pack() ([]byte, error) {
	var packed bytes.Buffer
	err := format.Write(&packed, func(add func(archive.Entry) error) error {
		for _, name := range f.Names() {
			content := f[name].Content
			// Zip tools, which modules often run, refuse dates before 1980.
			e := archive.Entry{Name: name, Mode: 0o644, Size: int64(len(content)), Content: bytes.NewReader(content), Modified: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)}
			if f[name].Executable {
				e.Mode = 0o755
			}
			if err := add(e); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return nil, Invalidf("the module cannot go into an archive: %v", err)
	}
	if packed.Len() > MaxPacked {
		return nil, errPacked
	}
	return packed.Bytes(), nil
}

// Read checks an archive and returns its files. Any error but an Invalid is r's own.
func Read(r io.Reader) (Files, error) {
	packed, err := io.ReadAll(io.LimitReader(r, MaxPacked+1))
	if err != nil {
		return nil, fmt.Errorf("reading the archive: %w", err)
	} else if len(packed) > MaxPacked {
		return nil, errPacked
	}
	files := Files{}
	err = format.Walk(bytes.NewReader(packed), func(e archive.Entry) error {
		if len(e.Name) > maxName {
			return fmt.Errorf("a path in it is longer than %d bytes", maxName)
		}
		files[e.Name] = File{Content: make([]byte, e.Size), Executable: e.Mode&0o100 != 0}
		_, err := io.ReadFull(e.Content, files[e.Name].Content)
		return err
	})
	if err != nil {
		return nil, Invalidf("the module's .tar.gz cannot be read: %v", err)
	}
	return files, files.checkNames()
}

// checkNames refuses what could be written outside the directory on any system, or not at all.
func (f Files) checkNames() error {
	for _, name := range f.Names() {
		parts := strings.Split(name, "/")
		switch {
		case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
			return Invalidf("%.200q is not a printable name in UTF-8", name)
		case !fs.ValidPath(name) || name == "." || strings.Contains(name, `\`) || strings.HasPrefix(name[1:], ":"):
			return Invalidf("%.200q is not a path within the module", name)
		case slices.ContainsFunc(parts, func(part string) bool { return strings.EqualFold(part, ".git") }):
			return Invalidf("%.200q is Git's own, and has no place in a module", name)
		}
	}
	return nil
}
