// Package moto starts moto, an imitation of AWS, on loopback for a test of the
// real AWS provider. A gateway in front of it answers the calls that moto lacks
// and is the clients' HTTP proxy, so that no request leaves the machine.
package moto

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/stepform/stepform/internal/process"
	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/testkit/awsenv"
)

// Account is the account that every call lands in.
const Account = "123456789012"

// Server is a running moto.
type Server struct {
	// URL is the endpoint of every service.
	URL string
}

// Start runs moto until the test ends.
func Start(t testing.TB) *Server {
	t.Helper()
	address := launch(t)
	gateway := httptest.NewUnstartedServer(nil)
	proxy := &httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.Host = "http", address, gateway.Listener.Addr().String()
		},
		Transport:    &http.Transport{DisableKeepAlives: true},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}
	var table sync.Mutex
	gateway.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		switch {
		case request.Method == http.MethodConnect:
			http.Error(w, "the gateway reaches nothing outside", http.StatusForbidden)
		case request.Header.Get("X-Amz-Target") == "AnyScaleFrontendService.ListTagsForResource":
			fmt.Fprint(w, `{"Tags":{}}`)
		case strings.HasPrefix(request.Header.Get("X-Amz-Target"), "DynamoDB_"):
			// moto undoes a failed transaction by putting back a copy of the table, over others' writes.
			table.Lock()
			defer table.Unlock()
			proxy.ServeHTTP(w, request)
		default:
			proxy.ServeHTTP(w, request)
		}
	})
	gateway.Start()
	t.Cleanup(gateway.Close)
	return &Server{URL: gateway.URL}
}

// Env is the environment of an engine, or any other client, as NAME=value. An
// S3 backend also needs use_path_style, and the provider s3_use_path_style.
func (s *Server) Env() []string {
	return append(awsenv.Variables(s.URL),
		"HTTP_PROXY="+s.URL, "HTTPS_PROXY="+s.URL, "NO_PROXY=127.0.0.1,localhost", "CHECKPOINT_DISABLE=1")
}

// Config configures a client of the AWS SDK, whatever this process's environment.
func (s *Server) Config() aws.Config {
	return aws.Config{
		Region: awsenv.Region, BaseEndpoint: &s.URL,
		Credentials: credentials.NewStaticCredentialsProvider(awsenv.AccessKey, awsenv.SecretKey, ""),
	}
}

// CreateTable makes a table with the keys of Stepform's.
func CreateTable(t testing.TB, cfg aws.Config, name string) {
	t.Helper()
	pk, sk := aws.String("pk"), aws.String("sk")
	_, err := dynamodb.NewFromConfig(cfg).CreateTable(t.Context(), &dynamodb.CreateTableInput{
		TableName: &name, BillingMode: types.BillingModePayPerRequest,
		KeySchema:            []types.KeySchemaElement{{AttributeName: pk, KeyType: "HASH"}, {AttributeName: sk, KeyType: "RANGE"}},
		AttributeDefinitions: []types.AttributeDefinition{{AttributeName: pk, AttributeType: "S"}, {AttributeName: sk, AttributeType: "S"}},
	})
	if err != nil {
		t.Fatal(err)
	}
}

// Mirror returns a filesystem mirror with hashicorp/aws, for testkit.CLIConfig.
func Mirror(t testing.TB) string {
	t.Helper()
	mirror := testkit.ProviderMirror(t)
	if _, err := os.Stat(filepath.Join(mirror, "registry.terraform.io", "hashicorp", "aws")); err != nil {
		t.Fatal("the AWS provider is not installed: run tools/install.sh aws-provider")
	}
	return mirror
}

var listening = regexp.MustCompile(`Running on http://(127\.0\.0\.1:\d+)\D`)

// launch starts the program on a port of its own choice, and returns the address.
func launch(t testing.TB) string {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "moto.log"))
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	group, err := process.NewGroup()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(group.Dismiss)
	cmd := exec.Command(testkit.Program(t, "moto_server"), "-H", "127.0.0.1", "-p", "0")
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "PYTHONDONTWRITEBYTECODE=1", "AWS_EC2_METADATA_DISABLED=true"}
	cmd.Stdout, cmd.Stderr = log, log
	group.Add(cmd)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	ended := make(chan struct{})
	go func() { _ = cmd.Wait(); close(ended) }()
	t.Cleanup(func() {
		_ = group.Kill()
		<-ended
		if t.Failed() {
			t.Logf("the end of moto's log, without its successes:\n%s", failures(log.Name()))
		}
	})
	for deadline := time.After(4 * time.Minute); ; {
		text, _ := os.ReadFile(log.Name())
		if match := listening.FindSubmatch(text); match != nil {
			return string(match[1])
		}
		select {
		case <-ended:
			t.Fatal("moto ended before it listened")
		case <-deadline:
			t.Fatal("moto does not listen")
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func failures(log string) string {
	text, _ := os.ReadFile(log)
	var kept []string
	for line := range bytes.Lines(text) {
		if !bytes.Contains(line, []byte(`" 20`)) {
			kept = append(kept, string(line))
		}
	}
	return strings.Join(kept[max(0, len(kept)-30):], "")
}
