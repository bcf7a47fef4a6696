package runner

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/runner/providercache"
	"github.com/stepform/stepform/internal/testkit/brokertest"
)

// providerStore stands before the rig's broker and adds the provider store. It refuses
// nothing, so it shows what a runner asks for. Package broker tests the refusals.
type providerStore struct {
	*rig
	mu       sync.Mutex
	packages map[string][]byte
	puts     int
}

func (r *rig) useProviderStore() *providerStore {
	b := &providerStore{rig: r, packages: map[string][]byte{}}
	behind, err := url.Parse(r.URL)
	r.must(err)
	mux := http.NewServeMux()
	mux.Handle("/", httputil.NewSingleHostReverseProxy(behind))
	handle := func(pattern string, serve func(http.ResponseWriter, *http.Request, []byte)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, req *http.Request) {
			body, _ := io.ReadAll(req.Body)
			b.mu.Lock()
			defer b.mu.Unlock()
			serve(w, req, body)
		})
	}
	handle(job.RouteProvider, func(w http.ResponseWriter, req *http.Request, body []byte) {
		var asked job.ProviderRequest
		_ = json.Unmarshal(body, &asked)
		_ = json.NewEncoder(w).Encode(job.Link{URL: "http://" + req.Host + "/packages/" + asked.Key()})
	})
	handle("/packages/", func(w http.ResponseWriter, req *http.Request, body []byte) {
		if content, found := b.packages[req.URL.Path]; req.Method == http.MethodPut {
			b.packages[req.URL.Path], b.puts = body, b.puts+1
		} else if found {
			_, _ = w.Write(content)
		} else {
			w.WriteHeader(http.StatusNotFound)
		}
	})
	server := httptest.NewServer(mux)
	r.Cleanup(server.Close)
	r.opts.Broker = server.URL
	return b
}

// fresh runs a job on a machine with an empty disk. An apply takes its plan.
func (b *providerStore) fresh(kind job.Kind, planned ...*brokertest.Job) *brokertest.Job {
	b.Helper()
	b.opts.CacheDir, b.work.Providers = b.TempDir(), &job.Providers{Add: kind != job.Preview}
	if kind == job.Apply {
		return b.run(b.addApply(planned[0]), job.Succeeded)
	}
	return b.run(b.add(kind), job.Succeeded)
}

func (b *providerStore) took(puts int) {
	b.Helper()
	if b.puts != puts {
		b.Errorf("%d uploads, want %d", b.puts, puts)
	}
}

// zipOf returns a package of the null provider with another program.
func zipOf(r *rig, program string) []byte {
	var zipped bytes.Buffer
	archive, header := zip.NewWriter(&zipped), &zip.FileHeader{Name: "terraform-provider-null"}
	header.SetMode(0o755)
	entry, err := archive.CreateHeader(header)
	r.must(err)
	_, err = io.WriteString(entry, program)
	r.must(err)
	r.must(archive.Close())
	return zipped.Bytes()
}

func TestFreshRunnersShareOneDownload(t *testing.T) {
	eachEngine(t, func(r *rig) {
		m, b := r.useMirror(), r.useProviderStore()
		m.lockElsewhere()
		b.fresh(job.Plan)
		b.fresh(job.Preview)
		planned := b.fresh(job.Plan)
		b.fresh(job.Apply, planned)
		if size := len(planned.Object(job.ObjectBundle)); size > 100<<10 {
			r.Errorf("the bundle has %d bytes", size)
		}
		m.lockHere()
		r.has(b.fresh(job.Drift).Log(), "from the shared cache")
		// One is the zip, and the other what it unpacks to.
		b.took(2)
		m.downloaded(1)
	})
}

func TestAStackWithoutALockFileDownloadsForEachPlanAndUploadsOnce(t *testing.T) {
	r := oneEngine(t)
	m, b := r.useMirror(), r.useProviderStore()
	b.fresh(job.Plan)
	b.fresh(job.Apply, b.fresh(job.Plan))
	b.took(2)
	m.downloaded(2)
}

func TestATamperedObjectIsRefusedAndHealedByNoPreview(t *testing.T) {
	eachEngine(t, func(r *rig) {
		m, b := r.useMirror(), r.useProviderStore()
		m.lockHere()
		b.fresh(job.Preview)
		b.took(0)
		planned := b.fresh(job.Plan)

		var forged bytes.Buffer
		dir := r.TempDir()
		r.must(os.WriteFile(filepath.Join(dir, "terraform-provider-null"), []byte(altered), 0o755))
		r.must(providercache.Format.Pack(&forged, dir, nil))
		for key := range b.packages {
			if b.packages[key] = forged.Bytes(); strings.HasSuffix(key, ".zip") {
				b.packages[key] = zipOf(r, altered)
			}
		}
		r.has(b.fresh(job.Preview).Log(), "does not match its hash", "thrown out")
		b.took(2)
		r.has(b.fresh(job.Apply, planned).Log(), "does not match its hash", "thrown out")
		b.took(4)
		r.lacks(b.fresh(job.Preview).Log(), "does not match", "thrown out")
		m.downloaded(4)
		r.ranNothingAltered()
	})
}
