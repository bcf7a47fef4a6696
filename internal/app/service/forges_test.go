package service_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/app/service"
	"github.com/stepform/stepform/internal/broker"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/store/files"
	"github.com/stepform/stepform/internal/store/sqlite"
	"github.com/stepform/stepform/internal/testkit/githubtest"
)

// forgeService has one repository, and each secret's value is its name.
func forgeService(t testing.TB, repository string) *service.Service {
	config, err := deployment.Parse("deployment.yaml", []byte("version: 1\nrepositories: [{"+repository+"}]"))
	if err != nil {
		t.Fatal(err)
	}
	return &service.Service{
		DB: records.New(nil, nil, slog.New(slog.DiscardHandler)), Access: &access.Authorizer{Config: config},
		Secrets: func(_ context.Context, name deployment.Secret) (string, error) { return string(name), nil },
	}
}

func TestPlansGetTheModulesTokenAndNeverTheRepositorys(t *testing.T) {
	for keys, want := range map[string][]job.GitLogin{
		"": nil,
		", modules: [acme/vpc], modules_token: 'env:READ'": {{URL: "https://github.com/acme/vpc.git", Token: "env:READ"}},
	} {
		s, b := forgeService(t, "name: acme/infra, provider: github, token: 'env:WRITE'"+keys), &broker.Broker{}
		s.Equip(b)
		if got, err := b.ModuleLogins(t.Context(), s.Access.Config.Repositories[0]); err != nil || !slices.Equal(got, want) {
			t.Errorf("with %q: got %v, %v", keys, got, err)
		}
	}
}

func TestAnAcceptedWebhookExpectsAJob(t *testing.T) {
	s := forgeService(t, "name: acme/infra, provider: github, token: 'env:T', webhook_secret: 'env:S'")
	table, err := sqlite.Open(filepath.Join(t.TempDir(), "records.db"), func() {})
	if err != nil {
		t.Fatal(err)
	}
	defer table.Close()
	expected := make(chan struct{})
	s.DB, s.ExpectJob = records.New(table, nil, s.DB.Log), func() { close(expected) }
	body := `{"repository": {"full_name": "acme/infra"}, "ref": "refs/heads/main", "after": "` + strings.Repeat("a", 40) + `"}`
	mac := hmac.New(sha256.New, []byte("env:S"))
	mac.Write([]byte(body))
	r, answer := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/webhooks/github", strings.NewReader(body)), httptest.NewRecorder()
	r.Header.Set("X-GitHub-Event", "push")
	r.Header.Set("X-Hub-Signature-256", fmt.Sprintf("sha256=%x", mac.Sum(nil)))
	if s.Handler().ServeHTTP(answer, r); answer.Code != http.StatusAccepted {
		t.Fatalf("got %d: %s", answer.Code, answer.Body)
	}
	select {
	case <-expected:
	case <-time.After(time.Minute):
		t.Error("no job is expected")
	}
}

// BenchmarkWebhookBurst sends 200 deliveries at once to the routes of a server
// whose records are on disk and whose tasks are running. None is lost if the
// forge is then asked about every one of their pull requests.
func BenchmarkWebhookBurst(b *testing.B) {
	b.Run("handler", func(b *testing.B) { webhookBurst(b, directly) })
	b.Run("tcp", func(b *testing.B) { webhookBurst(b, overTCP) })
}

// sender does all that it can before the clock starts, since it shares the server's processors.
type sender func(*testing.B, *httptest.Server, *http.Request) (send func() (*http.Response, error))

func directly(_ *testing.B, server *httptest.Server, r *http.Request) func() (*http.Response, error) {
	recorder := httptest.NewRecorder()
	return func() (*http.Response, error) {
		server.Config.Handler.ServeHTTP(recorder, r)
		return recorder.Result(), nil
	}
}

func overTCP(b *testing.B, server *httptest.Server, r *http.Request) func() (*http.Response, error) {
	var wire bytes.Buffer
	conn, err := net.Dial("tcp", server.Listener.Addr().String())
	if err = errors.Join(err, r.Write(&wire)); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { conn.Close() })
	answer := bufio.NewReader(conn)
	return func() (*http.Response, error) {
		if _, err := conn.Write(wire.Bytes()); err != nil {
			return nil, err
		}
		return http.ReadResponse(answer, r)
	}
}

func webhookBurst(b *testing.B, prepare sender) {
	const burst = 200
	var asked sync.Map
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, number, ok := strings.Cut(r.URL.Path, "/pulls/"); ok {
			asked.Store(number, true)
			w.WriteHeader(http.StatusNotFound)
		} else if strings.Contains(r.URL.Path, "/git/ref") {
			// With no branch there is nothing to deploy.
			w.WriteHeader(http.StatusNotFound)
		}
		_, _ = io.WriteString(w, "{}")
	}))
	defer api.Close()
	s := forgeService(b, "name: acme/infra, provider: github, token: 'env:T', webhook_secret: 'env:S', api_url: '"+api.URL+"'")
	wakeups := b.TempDir()
	changed, err := sqlite.Listen(wakeups)
	if err != nil {
		b.Fatal(err)
	}
	defer changed.Close()
	table, err := sqlite.Open(filepath.Join(b.TempDir(), "records.db"), func() { sqlite.Wake(wakeups) })
	if err != nil {
		b.Fatal(err)
	}
	defer table.Close()
	s.DB = records.New(table, files.New(b.TempDir(), ""), s.DB.Log)
	s.DB.Outbox.Sole, s.Control = true, control.New(s.DB, s.Access, nil)
	var worker sync.WaitGroup
	defer worker.Wait()
	ctx, stop := context.WithCancel(b.Context())
	defer stop()
	worker.Go(func() { s.Work(ctx, changed.Wait) })
	server := httptest.NewServer(s.Handler())
	defer server.Close()

	hub := githubtest.New(b)
	hub.NewRepo("acme/infra", githubtest.Files{"a": "1"}).Open(githubtest.Proposal{Files: githubtest.Files{"a": "2"}})
	deliveries := hub.Deliveries()
	opened := deliveries[len(deliveries)-1]
	// GitHub's are about 25 KB, most of which is not read.
	opened.Body = append([]byte(`{"unread":[`+strings.Repeat(`{"url":"https://api.github.com/repos/acme/infra"},`, 450)+`0],`), opened.Body[1:]...)

	var (
		took []time.Duration
		busy time.Duration
	)
	for b.Loop() {
		first, start := len(took), make(chan struct{})
		took = append(took, make([]time.Duration, burst)...)
		var (
			senders sync.WaitGroup
			began   time.Time
		)
		for i := first; i < len(took); i++ {
			delivery := opened
			delivery.Body = bytes.ReplaceAll(opened.Body, []byte(`"number":1`), fmt.Appendf(nil, `"number":%d`, i+1))
			send := prepare(b, server, delivery.Request(server.URL+"/webhooks/github", "env:S")) //nolint:bodyclose // Its caller closes it.
			senders.Go(func() {
				<-start
				response, err := send()
				if took[i] = time.Since(began); err != nil {
					b.Error(err)
					return
				}
				defer response.Body.Close()
				if answer, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusAccepted {
					b.Errorf("%s: %s", response.Status, answer)
				}
			})
		}
		// The garbage of making the requests is the senders' too.
		runtime.GC()
		busy -= processorTime(b)
		began = time.Now()
		close(start)
		senders.Wait()
		busy += processorTime(b)
		server.CloseClientConnections()
		for i := first; i < len(took); time.Sleep(time.Millisecond) {
			if _, ok := asked.Load(fmt.Sprint(i + 1)); ok {
				i++
			} else if time.Since(began) > time.Minute {
				b.Fatalf("delivery %d is lost", i+1)
			}
		}
	}
	slices.Sort(took)
	b.ReportMetric(took[len(took)/2].Seconds()*1000, "p50-ms")
	b.ReportMetric(took[len(took)*99/100].Seconds()*1000, "p99-ms")
	b.ReportMetric(busy.Seconds()*1000/float64(b.N), "cpu-ms/burst")
}

// processorTime counts the senders too. Unlike latency, it hardly depends on what else the machine does.
func processorTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
