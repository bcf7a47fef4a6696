//go:build deployed

package console

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/testkit/browser"
	"github.com/stepform/stepform/internal/view"
)

// complaints counts the breaches that would have failed a test.
type complaints struct {
	testing.TB
	breaches atomic.Int32
}

func (c *complaints) Errorf(format string, args ...any) {
	if strings.Contains(fmt.Sprintf(format, args...), "Content Security Policy") {
		c.breaches.Add(1)
	}
}

// The other tests rely on this: their silence means that nothing was blocked.
func TestInlineScriptAndStyleAreBlockedAndReported(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		view.Secure(w.Header())
		_, _ = io.WriteString(w, `<!doctype html><p style="display: none">shown</p><script>document.title = "ran"</script>`)
	}))
	t.Cleanup(server.Close)
	heard := &complaints{TB: t}
	b := browser.New(heard)
	b.Open(server.URL)
	harness.Eventually(t, "two reports", func() bool { return heard.breaches.Load() == 2 })
	if b.Text() != "shown" || browser.Eval[string](b, "document.title") != "" {
		t.Error("inline style or script took effect")
	}
}
