package runner

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/stack"
	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/testkit/brokertest"
)

// TestMain lets the test binary stand in for the programs that host a runner.
func TestMain(m *testing.M) {
	if len(os.Args) > 2 {
		switch os.Args[1] {
		case HelperArgument:
			os.Exit(CredentialHelper(os.Args[2:]))
		case "runner":
			os.Exit(hostRunner(os.Args[2]))
		}
	}
	os.Exit(m.Run())
}

// rig is one stack, in envs/app, with a broker and a machine to run on.
type rig struct {
	testing.TB
	*brokertest.Broker
	opts    Options
	work    job.Work
	program string
	// source is the commit's tree, and scratch a directory that provisioners know as $SCRATCH.
	source, scratch string
}

func newRig(t testing.TB, engine string) *rig {
	r := &rig{TB: t, Broker: brokertest.New(t), source: t.TempDir(), scratch: t.TempDir(), program: testkit.Program(t, testkit.Engines[engine])}
	r.opts = Options{
		Broker: r.URL, WorkDir: filepath.Join(t.TempDir(), "équipe's work"), CacheDir: t.TempDir(), Shared: true, Heartbeat: 50 * time.Millisecond,
		Environ: []string{"PATH=" + filepath.Dir(r.program) + ":" + os.Getenv("PATH"), "TF_CLI_CONFIG_FILE=" + testkit.CLIConfig(t, testkit.ProviderMirror(t))},
	}
	r.work = job.Work{
		Commit: "0123456789abcdef", Env: map[string]job.Value{"SCRATCH": {Text: r.scratch}},
		Stack: stack.Stack{Name: "envs/app", Dir: "envs/app", Engine: engine, State: stack.State{Kept: true}},
	}
	return r
}

// eachEngine runs a test on Terraform and on OpenTofu.
func eachEngine(t *testing.T, test func(*rig)) {
	t.Parallel()
	for _, engine := range testkit.EnginesFor(t) {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			test(newRig(t, engine))
		})
	}
}

// oneEngine is for what the runner does alike on both.
func oneEngine(t *testing.T) *rig {
	t.Parallel()
	return newRig(t, "terraform")
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// write puts a file in the source, at a path from the stack's directory.
func (r *rig) write(name, text string) {
	file := filepath.Join(r.source, r.work.Stack.Dir, name)
	r.must(os.MkdirAll(filepath.Dir(file), 0o755))
	r.must(os.WriteFile(file, []byte(text), 0o644))
}

// provision makes the stack one resource that runs script when it is created.
func (r *rig) provision(script string) {
	r.write("main.tf", fmt.Sprintf("resource \"terraform_data\" \"a\" {\n  provisioner \"local-exec\" {\n    command = %q\n  }\n}\n", script))
}

// ownBackend gives the stack a backend of its own, and returns its state file.
func (r *rig) ownBackend() string {
	r.work.Stack.State = stack.State{Backend: "local"}
	r.work.Stack.BackendConfig = map[string]string{"path": filepath.Join(r.scratch, "own.tfstate")}
	r.write("backend.tf", "terraform {\n  backend \"local\" {}\n}\n")
	return r.work.Stack.BackendConfig["path"]
}

func (r *rig) add(kind job.Kind) *brokertest.Job {
	return r.AddWork(job.Description{Kind: kind, Run: "run-1", Repository: "infra", Work: &r.work}, r.source)
}

func (r *rig) addApply(planned *brokertest.Job) *brokertest.Job {
	work := r.work
	work.Digest, work.Engine = planned.Result().Digest, planned.Result().Engine
	return r.offer(job.Apply, work, planned.Planned())
}

func (r *rig) offer(kind job.Kind, work job.Work, objects map[job.Object][]byte) *brokertest.Job {
	return r.Add(job.Description{Kind: kind, Run: "run-1", Repository: "infra", Work: &work}, objects)
}

// start runs a job in the background, and returns the function that waits for Run.
func (r *rig) start(ctx context.Context, j *brokertest.Job) func() error {
	opts, done := r.opts, make(chan error, 1)
	opts.Job = j.ID
	go func() { done <- Run(ctx, opts) }()
	return func() error { return <-done }
}

func (r *rig) run(j *brokertest.Job, want job.Outcome) *brokertest.Job {
	r.Helper()
	r.must(r.start(r.Context(), j)())
	return r.ended(j, want)
}

func (r *rig) ended(j *brokertest.Job, want job.Outcome) *brokertest.Job {
	r.Helper()
	if got := j.Result(); got.Outcome != want {
		r.Fatalf("the job ended %q, want %q: %s\n\n%.5000s", got.Outcome, want, got.Error, j.Log())
	}
	return j
}

func (r *rig) plan() *brokertest.Job {
	r.Helper()
	return r.run(r.add(job.Plan), job.Succeeded)
}

func (r *rig) deploy() *brokertest.Job {
	r.Helper()
	return r.run(r.addApply(r.plan()), job.Succeeded)
}

func (r *rig) has(text string, parts ...string) {
	r.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			r.Errorf("%q is missing from:\n%.5000s", part, text)
		}
	}
}

func (r *rig) lacks(text string, parts ...string) {
	r.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			r.Errorf("%q is in:\n%.5000s", part, text)
		}
	}
}

func (r *rig) read(path ...string) string {
	r.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	r.must(err)
	return string(text)
}

// files returns the regular files in an archive by name.
func (r *rig) files(packed []byte) map[string]string {
	dir, files := r.TempDir(), map[string]string{}
	r.must(archive.Tree.Unpack(bytes.NewReader(packed), dir))
	r.must(fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files[name] = r.read(dir, name)
		}
		return err
	}))
	return files
}

func (r *rig) await(what string, done func() bool) {
	r.Helper()
	for limit := time.Now().Add(3 * time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(limit) {
			r.Fatalf("gave up waiting for %s", what)
		}
	}
}

// hosted is what a runner in another process is told.
type hosted struct {
	Job, Broker, WorkDir, CacheDir string
}

func hostRunner(settings string) int {
	var h hosted
	err := json.Unmarshal([]byte(settings), &h)
	if err == nil {
		err = Run(context.Background(), Options{Job: h.Job, Broker: h.Broker, WorkDir: h.WorkDir, CacheDir: h.CacheDir, Shared: true, Environ: os.Environ()})
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}
