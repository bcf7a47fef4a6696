package runner

import (
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/testkit"
)

func TestAHostWithoutAPortNeedsNoFile(t *testing.T) {
	env := map[string]string{"TF_TOKEN_MY-HOST_example_com": "the user's", "TF_TOKEN_other_com": "kept"}
	err := addHostToken(env, false, "", "my-host.example.com", "the job's")
	if diff := cmp.Diff(map[string]string{"TF_TOKEN_my__host_example_com": "the job's", "TF_TOKEN_other_com": "kept"}, env); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

// The engines are the judge of the merged file: they must send the job's token
// to its host, and the user's own to another.
func TestTheUsersConfigurationStillCounts(t *testing.T) {
	for name, program := range testkit.Engines {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var seen sync.Map
			handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				seen.Store(r.Host, r.Header.Get("Authorization"))
				w.Header().Set("Content-Type", "application/json")
				_, _ = io.WriteString(w, "{}")
			})
			ours, other := httptest.NewTLSServer(handler), httptest.NewTLSServer(handler)
			defer ours.Close()
			defer other.Close()
			host, otherHost := ours.Listener.Addr().String(), other.Listener.Addr().String()
			home := testkit.NewRepo(t)
			home.Write(map[string]string{
				"ca.pem":       string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ours.Certificate().Raw})),
				".terraformrc": fmt.Sprintf("\ufeffcredentials %q {\r\n token = \"stale\"\r\n}\r\n# no line end", host),
				".terraform.d/credentials.tfrc.json": fmt.Sprintf(`{"credentials": {%q: {"token": "personal"}, %q: {"token": "theirs"}}, "disable_checkpoint": true,
					"provider_installation": {"filesystem_mirror": [{"path": %q, "include": ["*/*/*"]}]}}`, host, otherHost, home.Dir),
				"main.tf": fmt.Sprintf("module \"a\" { source = \"%s/a/b/c\" }\nmodule \"b\" { source = \"%s/a/b/c\" }\n", host, otherHost),
			})
			env := map[string]string{"HOME": home.Dir, "SSL_CERT_FILE": filepath.Join(home.Dir, "ca.pem"), "CHECKPOINT_DISABLE": "1", "PATH": os.Getenv("PATH")}
			if err := addHostToken(env, name == engine.OpenTofu, t.TempDir(), host, "job"); err != nil {
				t.Fatal(err)
			}
			cmd := exec.CommandContext(t.Context(), testkit.Program(t, program), "get", "-no-color")
			for key, value := range env {
				cmd.Dir, cmd.Env = home.Dir, append(cmd.Env, key+"="+value)
			}
			out, _ := cmd.CombinedOutput() // Neither host has modules.
			got, _ := seen.Load(host)
			gotOther, _ := seen.Load(otherHost)
			// Only on Linux does SSL_CERT_FILE make the engines trust the servers.
			if strings.Contains(string(out), "CLI configuration") || runtime.GOOS == "linux" && (got != "Bearer job" || gotOther != "Bearer theirs") {
				t.Errorf("the hosts got %q and %q:\n%s", got, gotOther, out)
			}
		})
	}
}
