package testkit

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
)

// Platform is this machine's, as the engines name it.
const Platform = runtime.GOOS + "_" + runtime.GOARCH

// NetworkMirror serves the providers of ProviderMirror as zips, which an engine must download.
type NetworkMirror struct {
	// Env sends an engine here for every provider.
	Env []string

	t         testing.TB
	source    string
	downloads atomic.Int32
}

// ServeProviders starts a NetworkMirror.
func ServeProviders(t testing.TB) *NetworkMirror {
	t.Helper()
	m := &NetworkMirror{t: t, source: filepath.Join(ProviderMirror(t), "registry.terraform.io", "hashicorp")}
	server := httptest.NewTLSServer(http.HandlerFunc(m.serve))
	t.Cleanup(server.Close)
	config, roots := filepath.Join(t.TempDir(), "mirror.tfrc"), filepath.Join(t.TempDir(), "roots.pem")
	for file, content := range map[string][]byte{
		config: fmt.Appendf(nil, "disable_checkpoint = true\nprovider_installation {\n  network_mirror {\n    url = \"%s/\"\n  }\n}\n", server.URL),
		roots:  pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
	} {
		if err := os.WriteFile(file, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	m.Env = []string{"TF_CLI_CONFIG_FILE=" + config, "SSL_CERT_FILE=" + roots}
	return m
}

func (m *NetworkMirror) serve(w http.ResponseWriter, req *http.Request) {
	name := path.Base(path.Dir(req.URL.Path))
	w.Header().Set("Content-Type", "application/json")
	switch path.Base(req.URL.Path) {
	case "index.json":
		fmt.Fprintf(w, `{"versions": {%q: {}}}`, m.Version(name))
	case "package.zip":
		if req.Method == http.MethodGet {
			m.downloads.Add(1)
		}
		_, _ = w.Write(m.zip(name))
	default:
		fmt.Fprintf(w, `{"archives": {%q: {"url": "package.zip"}}}`, Platform)
	}
}

// Downloads counts the zips that have been served.
func (m *NetworkMirror) Downloads() int { return int(m.downloads.Load()) }

// Version is the one version of a provider, such as "null".
func (m *NetworkMirror) Version(name string) string {
	versions, err := os.ReadDir(filepath.Join(m.source, name))
	if len(versions) == 0 {
		m.t.Errorf("the mirror has no provider %s: %v", name, err)
		return ""
	}
	return versions[0].Name()
}

// ZipHash is the "zh:" of a provider.
func (m *NetworkMirror) ZipHash(name string) string {
	return fmt.Sprintf("zh:%x", sha256.Sum256(m.zip(name)))
}

// zips has each provider's zip by name, for all the tests of a process.
var zips sync.Map

func (m *NetworkMirror) zip(name string) []byte {
	if made, ok := zips.Load(name); ok {
		return made.([]byte)
	}
	dir := filepath.Join(m.source, name, m.Version(name), Platform)
	files, err := os.ReadDir(dir)
	var zipped bytes.Buffer
	archive := zip.NewWriter(&zipped)
	for _, file := range files {
		if err == nil {
			err = addProgram(archive, filepath.Join(dir, file.Name()))
		}
	}
	if err != nil || archive.Close() != nil {
		m.t.Errorf("zipping the provider %s: %v", name, err)
	}
	zips.Store(name, zipped.Bytes())
	return zipped.Bytes()
}

// addProgram does not compress, which is quicker for both sides.
func addProgram(archive *zip.Writer, file string) error {
	content, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	header := &zip.FileHeader{Name: filepath.Base(file)}
	header.SetMode(0o755)
	entry, err := archive.CreateHeader(header)
	if err == nil {
		_, err = entry.Write(content)
	}
	return err
}
