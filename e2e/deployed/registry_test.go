//go:build deployed

package deployed

import (
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/testkit/githubtest"
)

// declaredModules is the part of deployment.yaml that modules needs.
const declaredModules = "registry: [{module: acme/app/aws, repository: " + onGitHub + ", directory: app, read: [sre]}]\n"

// modules goes from a tag and an upload to an engine that fetches both from the bucket.
func (s *site) modules(t *testing.T) {
	const name = "acme/app/aws"
	s.hub.SendTo(s.local(s.template.Outputs["WebhookURL"]))
	s.platform.Tag("ana", "v1.0.0", s.platform.Head(githubtest.Main))
	packed, err := archive.Module{"uploaded.tf": {}}.Pack()
	check(t, err)
	_, err = s.PublishModule(t.Context(), api.ModuleVersion{Module: name, Version: "2.0.0"}, packed)
	check(t, err)
	eventually(t, "the tag's version", func() bool {
		shown, err := s.Module(t.Context(), api.ModuleVersion{Module: name})
		check(t, err)
		return len(shown.Versions) == 2
	})

	web, err := url.Parse(s.local(s.template.Outputs["URL"]))
	check(t, err)
	front := httptest.NewTLSServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(web) }})
	defer front.Close()
	token, err := s.NewToken(t.Context(), api.NewToken{})
	check(t, err)
	host, home := strings.TrimPrefix(front.URL, "https://"), testkit.NewRepo(t)
	call := func(label, constraint string) string {
		return fmt.Sprintf("module %q {\n source = \"%s/%s\"\n version = %q\n}\n", label, host, name, constraint)
	}
	home.Write(map[string]string{
		"ca.pem":       string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: front.Certificate().Raw})),
		".terraformrc": fmt.Sprintf("credentials %q { token = %q }", host, token.Secret),
		"main.tf":      call("tagged", "~> 1.0") + call("uploaded", ">= 2"),
	})
	get := exec.CommandContext(t.Context(), testkit.Program(t, "terraform"), "get")
	get.Dir, get.Env = home.Dir, []string{"HOME=" + home.Dir, "SSL_CERT_FILE=ca.pem", "CHECKPOINT_DISABLE=1", "AWS_EC2_METADATA_DISABLED=true"}
	if out, err := get.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for _, file := range []string{"tagged/main.tf", "uploaded/uploaded.tf"} {
		_, err := os.Stat(filepath.Join(home.Dir, ".terraform", "modules", file))
		check(t, err)
	}
}
