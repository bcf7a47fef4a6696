//go:build deployed

package console

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"

	"github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/testkit/browser"
)

func TestMain(m *testing.M) { harness.Main(m) }

// startDemo runs make demo-console's script, and returns its sign-in link.
func startDemo(t *testing.T) (link string) {
	temp := t.TempDir()
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	if err != nil {
		t.Fatal(err)
	}
	demo := exec.Command(filepath.Join(testkit.Root(), "tools", "demo-console.sh"))
	demo.Env = append(os.Environ(), "DEMO_BINARY="+harness.Binary(t), "TMPDIR="+temp, "LISTEN=", "CHECKPOINT_DISABLE=1", "AWS_EC2_METADATA_DISABLED=true")
	demo.Stdout, demo.Stderr = output, output
	if err := demo.Start(); err != nil {
		t.Fatal(err)
	}
	ended := make(chan struct{})
	go func() { err = demo.Wait(); close(ended) }()
	t.Cleanup(func() {
		_ = demo.Process.Signal(syscall.SIGTERM)
		<-ended
		output.Close()
		if left, _ := filepath.Glob(filepath.Join(temp, "stepform-demo.*")); err != nil || len(left) > 0 {
			t.Errorf("the demo ended with %v, and left %v", err, left)
		}
	})
	harness.Eventually(t, "the demo's link", func() bool {
		said, _ := os.ReadFile(output.Name())
		select {
		case <-ended:
			t.Fatalf("the demo has ended:\n%s", said)
		default:
		}
		if found := regexp.MustCompile(`(?s)(http://\S+).*Ctrl-C`).FindSubmatch(said); found != nil {
			link = string(found[1])
		}
		return link != ""
	})
	return link
}

// Here nothing stands in: the binary, the engine, Git and signing in are real.
func TestTheDemoFromSigningInToSigningOut(t *testing.T) {
	link, b := startDemo(t), browser.New(t)
	b.Open(link)
	b.Follow("main button")
	harness.Contains(t, b.Text(), "1 plan waits for you", "Leave zone b", `terraform_data.subnet["b"]`, "Approve, destroying 1")
	home := browser.Eval[string](b, "location.href")
	inspect(t, b, "demo-waiting", home)
	b.Follow("h3 a")
	inspect(t, b, "demo-plan", browser.Eval[string](b, "location.href"))
	b.Follow("button[name=approve]")
	b.Await("applied")
	b.Await("Go on to 2 waiting plans")
	b.Follow("#approvals a.primary")
	inspect(t, b, "demo-run", browser.Eval[string](b, "location.href"))
	b.Follow("footer button[name=approve]")
	b.Until(`document.querySelector("#head .badge.good")`)
	b.Await("Apply complete!")
	inspect(t, b, "demo-tokens", home+"auth/tokens")

	b.Open(home)
	b.Click(".account summary")
	b.Follow(".account button")
	if status := b.Open(home + "runs"); status == http.StatusOK {
		t.Errorf("after signing out, the runs are shown:\n%s", b.Text())
	}
}
