// Package tools tests the scripts behind the Makefile.
package tools

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
)

// machine has a copy of install.sh, the usual system programs and nothing else.
type machine struct {
	t         *testing.T
	root, bin string
	mirror    string
	downloads atomic.Int32
	corrupt   atomic.Bool
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newMachine(t *testing.T) *machine {
	m := &machine{t: t, root: filepath.Join(t.TempDir(), "mon dépôt"), bin: t.TempDir()}
	script, err := os.ReadFile("install.sh")
	must(t, err)
	must(t, os.MkdirAll(filepath.Join(m.root, "tools"), 0o755))
	must(t, os.WriteFile(filepath.Join(m.root, "tools", "install.sh"), script, 0o644))
	for name := range strings.FieldsSeq("awk chmod cp curl cut dirname gzip ln mkdir mktemp mv python3 rm sha256sum shasum tar tr uname unzip wget") {
		if found, err := exec.LookPath(name); err == nil {
			must(t, os.Symlink(found, filepath.Join(m.bin, name)))
		}
	}
	server := httptest.NewServer(http.HandlerFunc(m.release))
	t.Cleanup(server.Close)
	m.mirror = server.URL
	return m
}

func (m *machine) put(name, body string) {
	must(m.t, os.WriteFile(filepath.Join(m.bin, name), []byte("#!/bin/sh\n"+body+"\n"), 0o755))
}

func (m *machine) install(names ...string) (string, error) {
	cmd := exec.Command("bash", append([]string{filepath.Join(m.root, "tools", "install.sh")}, names...)...)
	cmd.Env = []string{"PATH=" + filepath.Join(m.root, ".tools", "bin") + ":" + m.bin, "TOOLS_MIRROR=" + m.mirror}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func (m *machine) says(program, want string) {
	m.t.Helper()
	if out, err := exec.Command(filepath.Join(m.root, ".tools", "bin", program)).Output(); err != nil || !strings.Contains(string(out), want) {
		m.t.Errorf("%s says %q, %v; want %q", program, out, err, want)
	}
}

var releaseDir = regexp.MustCompile(`([a-z-]+)(?:/releases/download|/dist)?/v?([0-9.]+)$`)

// release answers as each maker does, with a script in place of the program.
func (m *machine) release(w http.ResponseWriter, r *http.Request) {
	match := releaseDir.FindStringSubmatch(path.Dir(r.URL.Path))
	name, v := match[1], match[2]
	var archive, sums, member string
	switch name {
	case "org":
		stem := fmt.Sprintf("node-v%s-%s-%s", v, runtime.GOOS, strings.Replace(runtime.GOARCH, "amd64", "x64", 1))
		archive, sums, member = stem+".tar.gz", "SHASUMS256.txt", stem+"/bin/node"
	case "golangci-lint":
		stem := fmt.Sprintf("%s-%s-%s-%s", name, v, runtime.GOOS, runtime.GOARCH)
		archive, sums, member = stem+".tar.gz", name+"-"+v+"-checksums.txt", stem+"/"+name
	default:
		member = strings.TrimPrefix(name, "open")
		archive, sums = fmt.Sprintf("%s_%s_%s_%s.zip", member, v, runtime.GOOS, runtime.GOARCH), member+"_"+v+"_SHA256SUMS"
	}
	data := pack(archive, member, "#!/bin/sh\necho released v"+v+"\n")
	switch path.Base(r.URL.Path) {
	case sums:
		fmt.Fprintf(w, "%064d  other.zip\n%x  %s\n", 0, sha256.Sum256(data), archive)
	case archive:
		m.downloads.Add(1)
		if m.corrupt.Load() {
			data = append(data, 0)
		}
		_, _ = w.Write(data)
	default:
		http.NotFound(w, r)
	}
}

// pack writes to memory, which cannot fail.
func pack(archive, member, text string) []byte {
	var out bytes.Buffer
	if strings.HasSuffix(archive, ".zip") {
		zw := zip.NewWriter(&out)
		header := &zip.FileHeader{Name: member}
		header.SetMode(0o755)
		w, _ := zw.CreateHeader(header)
		_, _ = io.WriteString(w, text)
		_ = zw.Close()
		return out.Bytes()
	}
	gz := gzip.NewWriter(&out)
	tw := tar.NewWriter(gz)
	_ = tw.WriteHeader(&tar.Header{Name: member, Mode: 0o755, Size: int64(len(text))})
	_, _ = io.WriteString(tw, text)
	_, _ = tw.Close(), gz.Close()
	return out.Bytes()
}

func TestOtherTerraformsStayOffPath(t *testing.T) {
	m := newMachine(t)
	for range 2 {
		if out, err := m.install("terraforms"); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	m.says("../terraforms/1.5.7", "released v1.5.7")
	releases, _ := os.ReadDir(filepath.Join(m.root, ".tools", "terraforms"))
	if onPath, _ := os.ReadDir(filepath.Join(m.root, ".tools", "bin")); len(onPath) > 0 || int(m.downloads.Load()) != len(releases) {
		t.Errorf("%d downloads for %v, and %v on PATH", m.downloads.Load(), releases, onPath)
	}
}

func TestBareMachineGetsReleasesOnce(t *testing.T) {
	m := newMachine(t)
	for range 2 {
		if out, err := m.install("terraform", "tofu", "providers", "node", "golangci-lint"); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
	}
	for _, program := range []string{"terraform", "tofu", "node", "golangci-lint"} {
		m.says(program, "released")
	}
	providers, _ := filepath.Glob(filepath.Join(m.root, ".tools/plugins/registry.*/hashicorp/*/*/*/terraform-provider-*"))
	if len(providers) != 4 || m.downloads.Load() != 6 {
		t.Errorf("%d downloads, and the providers %q", m.downloads.Load(), providers)
	}
}

func TestPathComesFirstUnlessTooOld(t *testing.T) {
	m := newMachine(t)
	m.put("terraform", "echo Terraform v1.5.7")
	m.put("tofu", "echo OpenTofu v1.12.0")
	m.put("micromamba", "exit 1")
	if out, err := m.install("engine", "tofu"); err != nil || m.downloads.Load() != 0 {
		t.Fatalf("%v after %d downloads: %s", err, m.downloads.Load(), out)
	}
	m.says("tofu", "1.12.0")
	if out, err := m.install("terraform"); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	m.says("terraform", "released")
}

func TestWrongChecksumInstallsNothing(t *testing.T) {
	m := newMachine(t)
	m.corrupt.Store(true)
	if out, err := m.install("engine"); err == nil || !strings.Contains(out, "does not match its checksum") {
		t.Errorf("%v: %s", err, out)
	}
	if left, _ := filepath.Glob(filepath.Join(m.root, ".tools", "*", "*")); len(left) > 0 {
		t.Errorf("left behind: %q", left)
	}
}
