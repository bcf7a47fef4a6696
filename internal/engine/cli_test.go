package engine

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/plan"
	"github.com/stepform/stepform/internal/testkit"
)

type testLog struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *testLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *testLog) Stream() (io.Writer, func()) { return l, func() {} }

func (l *testLog) Say(format string, args ...any) { fmt.Fprintf(l, format+"\n", args...) }

const sizedModule = `
variable "size" { default = "default" }
variable "zone" { default = "default" }
resource "terraform_data" "a" { input = "${var.size} ${var.zone} ${terraform.workspace}" }
resource "terraform_data" "left_out" {}
output "secret" {
  value     = terraform_data.a.input
  sensitive = true
}`

func TestEitherStartRunsTheSameCommands(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		env     map[string]string
		library bool
		want    string
	}{
		"terraform-exec":             {nil, runtime.GOOS == "linux", `"default file eu"`},
		"a variable that it refuses": {map[string]string{"TF_VAR_size": "env", "TF_VAR_zone": "env"}, false, `"env file eu"`},
	} {
		for _, engine := range testkit.EnginesFor(t) {
			t.Run(name+"/"+engine, func(t *testing.T) {
				t.Parallel()
				must := func(err error) {
					t.Helper()
					if err != nil {
						t.Fatal(err)
					}
				}
				ctx, dir, log := t.Context(), t.TempDir(), &testLog{}
				must(os.WriteFile(filepath.Join(dir, "main.tf"), []byte(sizedModule), 0o644))
				must(os.WriteFile(filepath.Join(dir, "l'été 1.tfvars"), []byte(`zone = "file"`), 0o644))
				binary, err := Finder{Path: filepath.Dir(testkit.Program(t, testkit.Engines[engine])), CacheDir: t.TempDir()}.Find(ctx, engine, "")
				must(err)
				cli := &CLI{Binary: binary, Dir: dir, VarFiles: []string{"l'été 1.tfvars"}, Grace: time.Minute, Log: log,
					Env: map[string]string{"PATH": os.Getenv("PATH"), "HOME": t.TempDir(), "CHECKPOINT_DISABLE": "1", "TF_LOG": "trace"}}
				maps.Copy(cli.Env, c.env)
				hold, err := os.Create(filepath.Join(t.TempDir(), "hold"))
				must(err)
				defer hold.Close()

				var said []Diagnostic
				events := func(e Event) {
					if e.Diagnostic != nil {
						said = append(said, *e.Diagnostic)
					}
				}
				explained := func(err error) error {
					Explain(err, said)
					said = nil
					return err
				}

				must(cli.Init(ctx, InitOptions{}))
				must(cli.NewWorkspace(ctx, "eu"))
				must(cli.Plan(ctx, PlanOptions{Out: "saved", Events: events, Targets: []string{"terraform_data.a"}}))
				document, err := cli.Show(ctx, "saved")
				if must(err); !json.Valid(document) || !bytes.Contains(document, []byte(`"input":`+c.want)) {
					t.Errorf("the plan is %s", document)
				}
				must(cli.Apply(ctx, ApplyOptions{Plan: "saved", Hold: hold, Events: events}))
				left, err := cli.PullState(ctx)
				outputs, _ := plan.StateOutputs(left)
				if must(err); string(outputs["secret"].Value) != c.want || !outputs["secret"].Sensitive {
					t.Errorf("the outputs are %+v", outputs)
				}
				state, err := cli.PullState(ctx)
				if must(err); !json.Valid(state) || bytes.Contains(state, []byte("left_out")) {
					t.Errorf("the state is %s", state)
				}
				if err := cli.Apply(ctx, ApplyOptions{Plan: "saved", Hold: hold, Events: events}); !IsStale(explained(err)) {
					t.Errorf("a second apply gave %v", err)
				}
				must(os.WriteFile(filepath.Join(dir, "wrong.tf"), []byte(`output "o" { value = var.none }`), 0o644))
				if err := cli.Plan(ctx, PlanOptions{Out: "saved", Events: events}); !strings.Contains(fmt.Sprint(explained(err)), "plan failed: Reference to undeclared input variable (wrong.tf:1)\n") {
					t.Errorf("a wrong plan gave %v", err)
				}
				if used := cli.library != nil; used != c.library {
					t.Errorf("terraform-exec was used: %t", used)
				}
				for _, hidden := range []string{"format_version", "lineage", `"sensitive"`, "[TRACE]"} {
					if strings.Contains(log.text.String(), hidden) {
						t.Errorf("the log has %s:\n%.3000s", hidden, &log.text)
					}
				}
			})
		}
	}
}
