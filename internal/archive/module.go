package archive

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
)

// The limits of one version. They keep it within a small function's memory.
const (
	MaxModulePacked   = 20 << 20
	MaxModuleUnpacked = 50 << 20
	MaxModuleFiles    = 5000
	maxModulePath     = 1000
)

// Invalid is a fault of the module itself, which trying again will not cure.
type Invalid string

func (i Invalid) Error() string { return string(i) }

func Invalidf(format string, args ...any) error { return Invalid(fmt.Sprintf(format, args...)) }

var errPacked = Invalidf("the module's archive is larger than %d MiB", MaxModulePacked>>20)

type ModuleFile struct {
	Content    []byte
	Executable bool
}

// Module is a module's files, by paths with slashes. A version travels and is kept as
// a gzipped tar of plain files. Whatever is uploaded is read into memory within
// limits and written afresh, so the engines unpack nothing that was not checked.
type Module map[string]ModuleFile

// Names lists the paths, sorted.
func (f Module) Names() []string { return slices.Sorted(maps.Keys(f)) }

// Digest is the same for the same files, however they were packed.
func (f Module) Digest() string {
	sum := sha256.New()
	for _, name := range f.Names() {
		fmt.Fprintf(sum, "%s\x00%t\x00%x\n", name, f[name].Executable, sha256.Sum256(f[name].Content))
	}
	return fmt.Sprintf("sha256:%x", sum.Sum(nil))
}

// HasRoot reports whether the module can be called itself, and not only its submodules.
func (f Module) HasRoot() bool {
	return slices.ContainsFunc(f.Names(), func(name string) bool { return path.Dir(name) == "." && IsConfiguration(name) })
}

// Unwrapped takes off a directory that holds the whole module, as `tar czf vpc.tar.gz vpc`
// and a forge's archives have. One named modules holds submodules, and stays.
func (f Module) Unwrapped() Module {
	inner, top := Module{}, ""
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

// moduleFormat ignores what the engine left, as from a directory, since a published state could never be taken back.
var moduleFormat = Format{
	MaxBytes: MaxModuleUnpacked, MaxFiles: MaxModuleFiles, Plain: true, Ignore: LeftByEngine,
	Compress: func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriter(w), nil },
}

func (f Module) Pack() ([]byte, error) {
	var packed bytes.Buffer
	err := moduleFormat.Write(&packed, func(add func(Entry) error) error {
		for _, name := range f.Names() {
			content := f[name].Content
			// Zip tools, which modules often run, refuse dates before 1980.
			e := Entry{Name: name, Mode: 0o644, Size: int64(len(content)), Content: bytes.NewReader(content), Modified: time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)}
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
	if packed.Len() > MaxModulePacked {
		return nil, errPacked
	}
	return packed.Bytes(), nil
}

// ReadModule checks an archive and returns its files. Any error but an Invalid is r's own.
func ReadModule(r io.Reader) (Module, error) {
	packed, err := io.ReadAll(io.LimitReader(r, MaxModulePacked+1))
	if err != nil {
		return nil, fmt.Errorf("reading the archive: %w", err)
	} else if len(packed) > MaxModulePacked {
		return nil, errPacked
	}
	files := Module{}
	err = moduleFormat.Walk(bytes.NewReader(packed), func(e Entry) error {
		if len(e.Name) > maxModulePath {
			return fmt.Errorf("a path in it is longer than %d bytes", maxModulePath)
		}
		files[e.Name] = ModuleFile{Content: make([]byte, e.Size), Executable: e.Mode&0o100 != 0}
		_, err := io.ReadFull(e.Content, files[e.Name].Content)
		return err
	})
	if err != nil {
		return nil, Invalidf("the module's .tar.gz cannot be read: %v", err)
	}
	return files, files.CheckNames()
}

// CheckNames refuses what could be written outside the directory on any system, or not at all.
func (f Module) CheckNames() error {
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

// IsConfiguration reports whether an engine would load the file.
func IsConfiguration(name string) bool {
	ext := path.Ext(strings.TrimSuffix(name, ".json"))
	return (ext == ".tf" || ext == ".tofu") && !strings.HasPrefix(path.Base(name), ".")
}

// LeftByEngine is what a run leaves behind, which can hold secrets.
func LeftByEngine(name string) bool {
	return slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool {
		return part == ".terraform" || strings.Contains(part, ".tfstate") || strings.HasSuffix(part, ".tfplan")
	})
}
