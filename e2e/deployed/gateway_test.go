//go:build deployed

package deployed

import (
	"bytes"
	"cmp"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/testkit/awsenv"
)

const (
	account    = "123456789012"
	rolePrefix = "arn:aws:iam::" + account + ":role/"
)

// operator signs with awsenv's key: the test itself, cdk and the command line.
var operator = principal{role: "Operator", session: "ana"}

// principal is a session of a role.
type principal struct{ role, session string }

func (p principal) arn() string {
	return "arn:aws:sts::" + account + ":assumed-role/" + p.role + "/" + p.session
}

// call is one request to AWS.
type call struct {
	principal
	service, method, path string
	// action and params come from the JSON or query protocol, and are empty for REST.
	action string
	params url.Values
	// parts are those of a transaction.
	parts []part
}

// part is a Put, Delete or ConditionCheck.
type part struct{ verb, table string }

// rig is moto and the gateway in front of it.
type rig struct {
	backend refusingBackend

	*processes
	forges
	t   *testing.T
	url string
	aws aws.Config
	// machineEnv is what any process on a machine in AWS has.
	machineEnv []string
	proxy      *httputil.ReverseProxy
	// origin is the directory of the repository "infra".
	origin string
	faults atomic.Pointer[faults]

	mu   sync.Mutex
	keys map[string]principal
	// secrets has the secret key of each session that moto has issued.
	secrets map[string]string
	calls   []call
	letters []letter
	// sites has the deployments by name, and jobs their builds and tasks by id.
	sites map[string]*site
	jobs  map[string]string
	// builds has the id of the build that each idempotency token started.
	builds sync.Map
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, keys: map[string]principal{awsenv.AccessKey: operator}, secrets: map[string]string{}, sites: map[string]*site{}, jobs: map[string]string{}}
	moto := freeAddress()
	r.proxy = &httputil.ReverseProxy{
		Rewrite: func(p *httputil.ProxyRequest) {
			p.Out.URL.Scheme, p.Out.URL.Host, p.Out.Host = "http", moto, strings.TrimPrefix(r.url, "http://")
		},
		Transport:    &http.Transport{DisableKeepAlives: true},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) },
	}
	gateway := httptest.NewServer(r)
	t.Cleanup(gateway.Close)
	r.url, r.processes = gateway.URL, newProcesses(t)

	awsenv.Use(t, r.url)
	var err error
	r.aws, err = new(awsutil.LazyConfig).Get(t.Context())
	check(t, err)
	path := strings.Join([]string{filepath.Join(testkit.Root(), ".tools", "bin"), os.Getenv("PATH")}, string(os.PathListSeparator))
	// The proxy keeps calls with a host prefix here, and refuses the rest.
	r.machineEnv = append(awsenv.Variables(r.url), "PATH="+path, "HTTP_PROXY="+r.url, "HTTPS_PROXY="+r.url, "NO_PROXY=127.0.0.1,localhost")

	// moto's engine calls other services at MOTO_PORT, which is the gateway.
	_, gatewayPort, _ := net.SplitHostPort(gateway.Listener.Addr().String())
	_, motoPort, _ := net.SplitHostPort(moto)
	check(t, r.serve("moto", "", moto, r.env(operator, "MOTO_PORT="+gatewayPort, "PYTHONDONTWRITEBYTECODE=1"),
		[]string{testkit.Program(t, "moto-python"), "moto_shim.py", "-H", "127.0.0.1", "-p", motoPort}))
	response, err := http.Post(r.url+"/moto-api/config", "application/json",
		strings.NewReader(`{"stepfunctions": {"execute_state_machine": true}}`))
	check(t, err)
	response.Body.Close()
	return r
}

// key returns an access key by which the gateway knows who.
func (r *rig) key(who principal) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := fmt.Sprint("RIG", len(r.keys))
	r.keys[key] = who
	return key
}

// env is the environment of a process that runs as who.
func (r *rig) env(who principal, more ...string) []string {
	return append(append([]string{}, r.machineEnv...), append(more, "AWS_ACCESS_KEY_ID="+r.key(who))...)
}

var credentialScope = regexp.MustCompile(`(\w+)/\d{8}/[\w-]+/([\w-]+)/aws4_request`)

// signer reads who signed a request, and for which service. It checks no signature.
func (r *rig) signer(request *http.Request) (who principal, service string) {
	scope := credentialScope.FindStringSubmatch(request.Header.Get("Authorization") + request.URL.Query().Get("X-Amz-Credential"))
	if scope == nil {
		return principal{}, ""
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.keys[scope[1]], scope[2]
}

// record notes a request, and returns its body unless that is an object's.
func (r *rig) record(request *http.Request) (call, []byte) {
	c := call{method: request.Method, path: request.URL.Path, params: request.URL.Query()}
	var body []byte
	if c.principal, c.service = r.signer(request); c.service != "s3" || c.params.Has("delete") {
		body, _ = io.ReadAll(request.Body)
		request.Body = io.NopCloser(bytes.NewReader(body))
	}
	if _, action, ok := strings.Cut(request.Header.Get("X-Amz-Target"), "."); ok {
		var fields map[string]any
		_ = json.Unmarshal(body, &fields)
		for name, value := range fields {
			if text, ok := value.(string); ok {
				c.params.Set(name, text)
			}
		}
		var transaction struct {
			TransactItems []map[string]struct{ TableName string }
		}
		_ = json.Unmarshal(body, &transaction)
		for _, item := range transaction.TransactItems {
			for verb, op := range item {
				c.parts = append(c.parts, part{verb, op.TableName})
			}
		}
		c.action = action
	} else if c.service == "sts" && len(body) > 0 {
		c.params, _ = url.ParseQuery(string(body))
	} else if c.service == "s3" && len(body) > 0 {
		var doomed struct {
			Keys []string `xml:"Object>Key"`
		}
		_ = xml.Unmarshal(body, &doomed)
		c.params["delete"] = doomed.Keys
	}
	c.action = cmp.Or(c.action, c.params.Get("Action"))
	r.note(c)
	return c, body
}

func (r *rig) note(c call) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.calls = append(r.calls, c)
}

// recorded returns the calls so far that keep accepts.
func (r *rig) recorded(keep func(call) bool) (calls []call) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.calls {
		if keep(c) {
			calls = append(calls, c)
		}
	}
	return calls
}

var invocation = regexp.MustCompile(`^/2015-03-31/functions/(?:.*:function:)?([\w-]+)/invocations$`)

func (r *rig) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if request.Method == http.MethodConnect {
		http.Error(w, "the rig reaches nothing outside", http.StatusForbidden)
		return
	}
	c, body := r.record(request)
	// The state machine signs as nobody, so its calls are known by what they start.
	owner := cmp.Or(c.role, c.params.Get("projectName"))
	if name := invocation.FindStringSubmatch(c.path); name != nil {
		owner = name[1]
	}
	r.disturb(owner, c.service, w, request, func(w http.ResponseWriter) { r.answer(w, request, c, body) })
}

func (r *rig) answer(w http.ResponseWriter, request *http.Request, c call, body []byte) {
	switch name := invocation.FindStringSubmatch(c.path); {
	case name != nil:
		r.serveInvoke(w, name[1], body)
	case c.service == "codebuild":
		r.serveCodeBuild(w, c, body)
	case c.action == "RunTask" || c.action == "DescribeTasks":
		r.serveECS(w, c, body)
	case c.action == "AssumeRole":
		r.serveAssumeRole(w, request, c)
	case c.action == "GetCallerIdentity" && c.role != "":
		fmt.Fprintf(w, `<GetCallerIdentityResponse><GetCallerIdentityResult><Arn>%s</Arn><Account>%s</Account><UserId>AROA:%s</UserId>
			</GetCallerIdentityResult></GetCallerIdentityResponse>`, c.arn(), account, c.session)
	case c.action == "ListServiceQuotas":
		fmt.Fprint(w, `{"Quotas": [{"QuotaName": "Concurrently running builds for Linux/Small environment", "Value": 60},
			{"QuotaName": "Concurrently running builds for Linux Lambda/2GB environment", "Value": 60}]}`)
	case c.service == "ses":
		r.serveSES(w, c, body)
	case c.service == "codecommit":
		fake, _ := url.Parse(r.codeCommit.URL)
		httputil.NewSingleHostReverseProxy(fake).ServeHTTP(w, request)
	default:
		r.proxy.ServeHTTP(w, request)
	}
}

// serveAssumeRole learns each new session's key. moto reads no trust policy, so
// the gateway lets in only the operator and the functions, whom iam-simulate judges afterwards.
func (r *rig) serveAssumeRole(w http.ResponseWriter, request *http.Request, c call) {
	if c.principal != operator && !slices.Contains([]string{"broker", "steps", "events"}, c.role[strings.LastIndex(c.role, "-")+1:]) {
		http.Error(w, `<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>`, http.StatusForbidden)
		return
	}
	answer := httptest.NewRecorder()
	r.proxy.ServeHTTP(answer, request)
	var session struct {
		Key    string `xml:"AssumeRoleResult>Credentials>AccessKeyId"`
		Secret string `xml:"AssumeRoleResult>Credentials>SecretAccessKey"`
	}
	if xml.Unmarshal(answer.Body.Bytes(), &session) == nil {
		r.mu.Lock()
		r.secrets[session.Key] = session.Secret
		r.keys[session.Key] = principal{strings.TrimPrefix(c.params.Get("RoleArn"), rolePrefix), c.params.Get("RoleSessionName")}
		r.mu.Unlock()
	}
	w.WriteHeader(answer.Code)
	_, _ = answer.Body.WriteTo(w)
}

// siteOf returns the deployment that owns a function, project or task family.
func (r *rig) siteOf(resource string) *site {
	r.mu.Lock()
	defer r.mu.Unlock()
	name, _, _ := strings.Cut(resource, "-")
	return r.sites[name]
}
