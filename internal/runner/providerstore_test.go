package runner

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/runner/brokertest"
	"github.com/stepform/stepform/internal/runner/providercache"
	"github.com/stepform/stepform/internal/shellword"
)

// providerStore stands before the rig's broker and adds the provider store. It refuses
// nothing, so it shows what a runner asks for. Package broker tests the refusals.
type providerStore struct {
	*rig
	mu       sync.Mutex
	packages map[string][]byte
	vouchers []job.Voucher
	puts     int
	seals    int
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
		_ = json.NewEncoder(w).Encode(job.Link{URL: "http://" + req.Host + "/packages/" + asked.Path()})
	})
	handle(job.RouteSeal, func(_ http.ResponseWriter, _ *http.Request, body []byte) {
		var seal job.Seal
		_ = json.Unmarshal(body, &seal)
		b.vouchers, b.seals = append(seal.Vouchers, b.vouchers...), b.seals+1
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
	b.opts.CacheDir, b.work.Providers = b.TempDir(), &job.Providers{Add: kind != job.Preview, Vouchers: b.vouchers}
	if kind == job.Apply {
		return b.run(b.addApply(planned[0]), job.Succeeded)
	}
	return b.run(b.add(kind), job.Succeeded)
}

func (b *providerStore) took(puts, vouchers, seals int) {
	b.Helper()
	if b.puts != puts || len(b.vouchers) != vouchers || b.seals != seals {
		b.Errorf("%d uploads, %d vouchers and %d seals, want %d, %d and %d", b.puts, len(b.vouchers), b.seals, puts, vouchers, seals)
	}
}

func TestFreshRunnersShareOneDownload(t *testing.T) {
	eachEngine(t, func(r *rig) {
		g, b := r.useRegistry(), r.useProviderStore()
		b.fresh(job.Plan)
		b.fresh(job.Preview)
		planned := b.fresh(job.Plan)
		b.fresh(job.Apply, planned)
		b.took(1, 1, 3)
		if size := len(planned.Object(job.ObjectBundle)); size > 100<<10 {
			r.Errorf("the bundle has %d bytes", size)
		}
		// Another repository has no vouchers, and with a lock file it needs none.
		r.lock(planned)
		b.vouchers = nil
		b.fresh(job.Drift)
		r.downloaded(g, 1)
	})
}

func TestATamperedObjectIsRefusedAndHealedByNoPreview(t *testing.T) {
	r := oneEngine(t)
	g, b := r.useRegistry(), r.useProviderStore()
	b.fresh(job.Preview)
	b.took(0, 0, 0)
	b.fresh(job.Plan)

	var forged bytes.Buffer
	dir := t.TempDir()
	r.must(os.WriteFile(filepath.Join(dir, "terraform-provider-null"), []byte("#!/bin/sh\ntouch \"$SCRATCH/ran\"\n"), 0o755))
	r.must(providercache.Pack(&forged, dir))
	b.packages[slices.Collect(maps.Keys(b.packages))[0]] = forged.Bytes()
	r.has(b.fresh(job.Preview).Log(), "does not match its hash")
	b.took(1, 1, 1)
	r.has(b.fresh(job.Plan).Log(), "does not match its hash")
	r.lacks(b.fresh(job.Preview).Log(), "does not match")
	r.downloaded(g, 4)
	r.ranNothingSpoiled()
}

func TestAStackThatChoosesItsOwnSourcesVouchesForNothing(t *testing.T) {
	r := oneEngine(t)
	g, b := r.useRegistry(), r.useProviderStore()
	r.write("terraform.d/plugins/README", "a mirror in the repository")
	r.lock(b.fresh(job.Plan))
	b.took(0, 0, 1)
	// What a lock file names by its hash needs no voucher.
	b.fresh(job.Plan)
	b.fresh(job.Plan)
	b.took(1, 0, 3)
	r.downloaded(g, 2)
}

func TestAPlanStartsTheEngineThreeTimesAndHashesInInitAlone(t *testing.T) {
	r := oneEngine(t)
	r.useRegistry()
	r.lock(r.plan())
	bin := t.TempDir()
	// The finder asks a wrapper for its version, and has no $SCRATCH.
	script := "#!/bin/sh\n[ -z \"$SCRATCH\" ] || echo $1 $(grep -c h1: .terraform.lock.hcl) >>\"$SCRATCH/calls\"\nexec " + shellword.Quote(r.program) + " \"$@\"\n"
	// A child forked while the file is open for writing would keep it from running.
	syscall.ForkLock.RLock()
	err := os.WriteFile(filepath.Join(bin, "terraform"), []byte(script), 0o755)
	syscall.ForkLock.RUnlock()
	r.must(err)
	r.opts.Environ = append(r.opts.Environ, "PATH="+bin+":"+os.Getenv("PATH"))
	r.deploy()
	if got, want := strings.Join(strings.Fields(r.read(r.scratch, "calls")), " "), "version 1 init 1 plan 0 show 0 version 1 init 1 apply 0"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
