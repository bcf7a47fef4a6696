//go:build deployed

package deployed

import (
	"fmt"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/ssm"

	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/testkit/awsenv"
)

// The values of the secrets that testdata/deployment.yaml names.
const (
	gitToken = "token-for-git-7f3a"
	password = "password-for-db-91c2"
	apiKey   = "key-for-the-api-5d0e"
)

func TestDeployed(t *testing.T) {
	r := newRig(t)
	t.Run("records contract", r.recordsContract)
	t.Run("objects contract", r.objectsContract)

	r.build(t)
	r.cdk(t, "bootstrap", "aws://"+account+"/"+awsenv.Region)
	config := r.furnish(t)
	embedded := r.serveEmbedded(t, config("embedded", "codebuild"))

	t.Run("CodeBuild", func(t *testing.T) {
		s := r.deploy(t, "stepform", config("stepform", "codebuild"))
		t.Run("sign-in", s.signIn)
		t.Run("doctor", s.doctor)
		t.Run("bucket", func(t *testing.T) { s.bucket(t, embedded) })
		for _, f := range flows {
			t.Run(f.stack, func(t *testing.T) { f.compare(t, s.engine, embedded) })
		}
		t.Run("kept state", s.keptState)
		t.Run("preview", s.preview)
		t.Run("failed build", s.failedBuild)
		t.Run("claims", s.claims)
		t.Run("aborted execution", func(t *testing.T) { s.aborted(t, s.deliverStatus) })
		t.Run("aborted execution whose event is lost", func(t *testing.T) { s.aborted(t, s.sweep) })
		t.Run("least privilege", s.leastPrivilege)
		t.Run("session policy", s.sessionPolicy)
	})
	t.Run("Fargate and Lambda", func(t *testing.T) {
		s := r.deploy(t, "other", config("other", "{deploy: fargate, preview: fargate, drift: lambda}"))
		t.Run("applied", func(t *testing.T) { flows[0].compare(t, s.engine, embedded) })
		t.Run("drift", s.drift)
		t.Run("least privilege", func(t *testing.T) { s.allAllowed(t) })
	})
}

// furnish makes what an operator has beforehand: a Git host, secrets and a bucket
// for state. It returns a function that writes deployment.yaml.
func (r *rig) furnish(t *testing.T) func(name, runner string) string {
	repo := testkit.NewRepo(t)
	check(t, os.CopyFS(repo.Dir, os.DirFS("testdata/repository")))
	repo.Commit(nil)
	git := &cgi.Handler{
		Path: testkit.Program(t, "git"), Args: []string{"http-backend"},
		Env: []string{"GIT_PROJECT_ROOT=" + repo.Dir, "GIT_HTTP_EXPORT_ALL=1"},
	}
	host := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if _, token, _ := request.BasicAuth(); token != gitToken {
			w.Header().Set("WWW-Authenticate", `Basic realm="git"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		git.ServeHTTP(w, request)
	}))
	t.Cleanup(host.Close)

	for name, value := range map[string]string{"team/git": gitToken, "team/db": `{"password": "` + password + `"}`} {
		_, err := secretsmanager.NewFromConfig(r.aws).CreateSecret(t.Context(), &secretsmanager.CreateSecretInput{Name: &name, SecretString: &value})
		check(t, err)
	}
	_, err := ssm.NewFromConfig(r.aws).PutParameter(t.Context(), &ssm.PutParameterInput{
		Name: aws.String("/team/api-key"), Value: aws.String(apiKey), Type: "SecureString",
	})
	check(t, err)
	r.createBucket(t, "team-state")

	common, err := os.ReadFile("testdata/deployment.yaml")
	check(t, err)
	return func(name, runner string) string {
		return fmt.Sprintf("%sname: %s\nrunner: %s\nrepositories: [{name: infra, url: %q, token: secretsmanager:team/git, poll: 0s}]\n", common, name, runner, host.URL+"/.git")
	}
}
