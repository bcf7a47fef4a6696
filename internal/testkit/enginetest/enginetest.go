// Package enginetest serves signed engine releases on loopback, laid out as a mirror.
package enginetest

import (
	"archive/zip"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/testkit"
)

// Release is one version of "terraform" or "opentofu".
type Release struct {
	Name, Version string
	// Program is a file to serve as it is. Empty means a thin wrapper that
	// claims Version and runs the real engine. The real engine would refuse a
	// required_version meant for Version, so the wrapper leaves an override
	// file in a root module that has one.
	Program string
}

// Server is a mirror with its own signing key.
type Server struct {
	URL string
	// Dir holds the files that are served. A test may damage them.
	Dir string
	// KeyFile has the public key, and CacheDir is an empty cache.
	KeyFile, CacheDir string

	t        testing.TB
	signer   *openpgp.Entity
	callLog  string
	mu       sync.Mutex
	requests []string
}

// Serve publishes the releases until the test ends.
func Serve(t testing.TB, releases ...Release) *Server {
	t.Helper()
	dir := t.TempDir()
	s := &Server{
		Dir: filepath.Join(dir, "mirror"), KeyFile: filepath.Join(dir, "key.asc"), CacheDir: filepath.Join(dir, "cache"),
		t: t, callLog: filepath.Join(dir, "calls"),
	}
	s.makeKey()
	for _, r := range releases {
		s.publish(r)
	}
	s.index(releases)
	files := http.FileServer(http.Dir(s.Dir))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		s.requests = append(s.requests, r.URL.Path)
		s.mu.Unlock()
		files.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	s.URL = server.URL
	return s
}

// Env makes a stepform process use this mirror, trust its key and leave the user's cache alone.
func (s *Server) Env() []string {
	return []string{engine.EnvMirror + "=" + s.URL, engine.EnvKeys + "=" + s.KeyFile, engine.EnvCache + "=" + s.CacheDir}
}

// Finder does the same in process. Its Path is empty.
func (s *Server) Finder() engine.Finder {
	return engine.Finder{Mirror: s.URL, KeyFile: s.KeyFile, CacheDir: s.CacheDir, Install: true}
}

// Requests lists the paths that were asked for, in order.
func (s *Server) Requests() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Calls lists what the wrappers ran, in order, such as "terraform 1.1.9 apply".
func (s *Server) Calls() []string {
	text, _ := os.ReadFile(s.callLog)
	return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
}

func (s *Server) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatalf("make the release server: %v", err)
	}
}

func (s *Server) write(name string, data []byte) {
	path := filepath.Join(s.Dir, name)
	s.check(os.MkdirAll(filepath.Dir(path), 0o755))
	s.check(os.WriteFile(path, data, 0o644))
}

func (s *Server) makeKey() {
	var err error
	s.signer, err = openpgp.NewEntity("Test mirror", "", "mirror@example.com", &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA})
	s.check(err)
	var text bytes.Buffer
	w, err := armor.Encode(&text, openpgp.PublicKeyType, nil)
	s.check(err)
	s.check(s.signer.Serialize(w))
	s.check(w.Close())
	s.check(os.WriteFile(s.KeyFile, append(text.Bytes(), '\n'), 0o644))
}

func archiveName(r Release) string {
	return fmt.Sprintf("%s_%s_%s_%s.zip", testkit.Engines[r.Name], r.Version, runtime.GOOS, runtime.GOARCH)
}

func (s *Server) publish(r Release) {
	program, ok := testkit.Engines[r.Name]
	if !ok {
		s.t.Fatalf("unknown engine %q", r.Name)
	}
	var content []byte
	var err error
	if r.Program == "" {
		content = s.wrapper(r)
	} else {
		content, err = os.ReadFile(r.Program)
		s.check(err)
	}
	var archive bytes.Buffer
	zw := zip.NewWriter(&archive)
	w, err := zw.CreateHeader(&zip.FileHeader{Name: program, Method: zip.Store})
	s.check(err)
	_, err = w.Write(content)
	s.check(err)
	s.check(zw.Close())

	sums := fmt.Appendf(nil, "%x  %s\n", sha256.Sum256(archive.Bytes()), archiveName(r))
	var signature bytes.Buffer
	s.check(openpgp.DetachSign(&signature, s.signer, bytes.NewReader(sums), nil))

	dir, ending := "terraform/"+r.Version+"/", ".sig"
	if r.Name == engine.OpenTofu {
		dir, ending = "tofu/v"+r.Version+"/", ".gpgsig"
	}
	sumsName := dir + program + "_" + r.Version + "_SHA256SUMS"
	s.write(dir+archiveName(r), archive.Bytes())
	s.write(sumsName, sums)
	s.write(sumsName+ending, signature.Bytes())
}

func (s *Server) index(releases []Release) {
	type build struct {
		OS   string `json:"os"`
		Arch string `json:"arch"`
	}
	type terraformRelease struct {
		Builds []build `json:"builds"`
	}
	type tofuRelease struct {
		ID    string   `json:"id"`
		Files []string `json:"files"`
	}
	terraform, tofu := map[string]terraformRelease{}, []tofuRelease{}
	for _, r := range releases {
		if r.Name == engine.Terraform {
			terraform[r.Version] = terraformRelease{[]build{{runtime.GOOS, runtime.GOARCH}}}
		} else {
			tofu = append(tofu, tofuRelease{r.Version, []string{archiveName(r)}})
		}
	}
	for name, versions := range map[string]any{"terraform/index.json": terraform, "tofu/api.json": tofu} {
		text, err := json.Marshal(versions)
		s.check(err)
		s.write(name, fmt.Appendf(nil, `{"versions":%s}`, text))
	}
}
