package runner

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/testkit/brokertest"
	"github.com/stepform/stepform/internal/text"
)

// bucket is as much of S3 as the engines' backend uses. It takes only the
// broker's sessions, and writes only from an apply's.
type bucket struct {
	broker *brokertest.Broker
	// open lets any session write.
	open bool

	mu      sync.Mutex
	objects map[string]string
	// calls has "METHOD KEY ACCESS-KEY" for each request, and denied the ones refused.
	calls, denied []string
}

var accessKey = regexp.MustCompile(`Credential=([^/]+)/`)

func (r *rig) useBucket(settings string) *bucket {
	b := &bucket{broker: r.Broker, objects: map[string]string{}}
	server := httptest.NewServer(b)
	r.Cleanup(server.Close)
	r.work.Stack.State.Kept, r.work.Region = false, "eu-west-1"
	r.opts.Environ = append(r.opts.Environ, "AWS_ENDPOINT_URL="+server.URL, "AWS_ENDPOINT_URL_S3="+server.URL,
		"AWS_ACCESS_KEY_ID=the-runner", "AWS_SECRET_ACCESS_KEY=the-runner's-own")
	r.write("backend.tf", "terraform {\n  backend \"s3\" {\n"+settings+"\n  }\n}\n")
	r.write("../../s3.tfbackend", `
		bucket                      = "states"
		use_path_style              = true
		use_lockfile                = true
		skip_credentials_validation = true
		skip_requesting_account_id  = true
		skip_s3_checksum            = true
		max_retries                 = 1`)
	r.work.Stack.BackendFiles, r.work.Stack.BackendConfig = []string{"s3.tfbackend"}, map[string]string{"key": "app"}
	return b
}

func (b *bucket) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	id, key := "", strings.TrimPrefix(strings.TrimPrefix(r.URL.Path, "/states"), "/")
	if match := accessKey.FindStringSubmatch(r.Header.Get("Authorization")); match != nil {
		id = match[1]
	}
	call := r.Method + " " + key + " " + id
	b.calls = append(b.calls, call)
	refuse := func(status int, code string) {
		w.WriteHeader(status)
		fmt.Fprintf(w, "<Error><Code>%s</Code><Message>%[1]s</Message></Error>", code)
	}
	known := slices.ContainsFunc(b.broker.Get().Minted, func(c job.Credentials) bool {
		return c.AccessKeyID == id && c.SessionToken == r.Header.Get("X-Amz-Security-Token")
	})
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	object, found := b.objects[key]
	switch {
	case !known || !reads && !b.open && !strings.HasPrefix(id, "apply-"):
		b.denied = append(b.denied, call)
		refuse(http.StatusForbidden, "AccessDenied")
	case key == "":
		fmt.Fprint(w, "<ListBucketResult>")
		for name := range b.objects {
			if strings.HasPrefix(name, r.URL.Query().Get("prefix")) {
				fmt.Fprintf(w, "<Contents><Key>%s</Key></Contents>", name)
			}
		}
		fmt.Fprint(w, "</ListBucketResult>")
	case r.Method == http.MethodPut && found && r.Header.Get("If-None-Match") == "*":
		refuse(http.StatusPreconditionFailed, "PreconditionFailed")
	case r.Method == http.MethodPut:
		body, _ := io.ReadAll(r.Body)
		b.objects[key] = string(body)
	case r.Method == http.MethodDelete:
		delete(b.objects, key)
	case !found:
		refuse(http.StatusNotFound, "NoSuchKey")
	default:
		w.Header().Set("Content-Length", fmt.Sprint(len(object)))
		fmt.Fprint(w, object)
	}
}

func (b *bucket) with(f func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	f()
}

// signers lists the access keys of the calls that start with prefix, in order.
func (b *bucket) signers(prefix string) (keys []string) {
	b.with(func() {
		for _, call := range b.calls {
			if strings.HasPrefix(call, prefix) {
				keys = append(keys, call[strings.LastIndex(call, " ")+1:])
			}
		}
	})
	return keys
}

func TestCredentialsRefreshAndFollowTheKindOfJob(t *testing.T) {
	t.Parallel()
	for name, profile := range map[string]string{"role": "", "profile": "prod"} {
		t.Run(name, func(t *testing.T) {
			eachEngine(t, func(r *rig) {
				setting := `profile = "default"`
				if r.work.Role = true; profile != "" {
					setting, r.work.Profiles = `profile = "prod"`, []string{"other", "prod"}
				}
				b := r.useBucket(setting)
				r.opts.Inherit = true
				// The apply outlasts the session with which it takes the lock.
				r.Set(func(s *brokertest.Shared) { s.Lifetime = 2 * time.Second })
				r.provision("sleep 2.1; env")
				planned := r.plan()
				for _, key := range b.signers("") {
					r.has(key, "plan-"+profile+"-")
				}
				applied := r.run(r.addApply(planned), job.Succeeded)
				locked, written := b.signers("PUT app.tflock "), b.signers("PUT app ")
				if len(locked) == 0 || len(written) == 0 || locked[0] == written[len(written)-1] {
					r.Fatalf("locked as %v, and wrote as %v", locked, written)
				}
				r.has(written[len(written)-1], "apply-"+profile+"-")
				b.with(func() { r.lacks(strings.Join(b.denied, "\n"), " ") })
				r.has(applied.Log(), "AWS_CONTAINER_AUTHORIZATION_TOKEN=***", "AWS_REGION=eu-west-1")
				r.lacks(applied.Log(), "the-runner")
			})
		})
	}
}

func TestARoleThatCannotBeHadFailsAtOnce(t *testing.T) {
	r := oneEngine(t)
	r.write("main.tf", "")
	r.work.Role = true
	r.Set(failRoute(job.RouteCredentials, http.StatusForbidden))
	r.has(r.run(r.add(job.Plan), job.Failed).Result().Error, "getting AWS credentials for the stack's role", "refused with 403")
}

func TestANewWorkspaceNeedsNoWriteFromAPlan(t *testing.T) {
	eachEngine(t, func(r *rig) {
		b := r.useBucket("")
		r.work.Role, r.work.Stack.Name, r.work.Stack.Workspace = true, "envs/app@eu", "eu"
		r.write("main.tf", "variable \"word\" {}\n"+`output "in" { value = "${var.word} ${terraform.workspace}" }`)
		r.write("eu.tfvars", `word = "workspace"`)
		r.work.Stack.VarFiles = []string{"envs/app/eu.tfvars"}
		// Even a plan that may write does not.
		b.with(func() { b.open = true })
		r.has(string(r.run(r.add(job.Preview), job.Succeeded).Object(job.ObjectSummary)), "workspace eu")
		planned := r.plan()
		if writes, found := b.signers("PUT"), planned.Result().State; len(writes) > 0 || !found.Own || !found.Empty() {
			r.Errorf("before any approval %v wrote, and the state is %+v", writes, found)
		}
		r.has(r.run(r.addApply(planned), job.Stale).Result().Error, "the workspace eu was created")
		r.deploy()
		b.with(func() {
			r.has(b.objects["env:/eu/app"], "workspace eu")
			r.lacks(b.objects["app"], "lineage")
		})
	})
}

func TestALockInTheStacksOwnBackendIsNamed(t *testing.T) {
	eachEngine(t, func(r *rig) {
		b := r.useBucket("")
		b.with(func() { b.objects["app.tflock"] = `{"ID":"3f2a-lock","Operation":"OperationTypeApply","Who":"ops"}` })
		r.work.Role, r.opts.lockWait = true, time.Millisecond
		r.provision("touch $SCRATCH/ran")
		r.has(text.FirstLine(r.run(r.addApply(r.plan()), job.Failed).Result().Error), "lock id 3f2a-lock", "stepform state unlock envs/app --id 3f2a-lock`")
		r.nothingRan()
	})
}
