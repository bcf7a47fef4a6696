//go:build deployed

package deployed

import (
	"fmt"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/ssm"

	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/testkit/awsenv"
	"github.com/stepform/stepform/internal/testkit/moto"
)

// The values of the secrets that testdata/deployment.yaml names.
const (
	gitToken = "token-for-git-7f3a"
	password = "password-for-db-91c2"
	apiKey   = "key-for-the-api-5d0e"
)

// Who approves, and who writes to her.
const (
	ana    = "ana@example.com"
	sender = "stepform@example.com"
)

// together runs subtests side by side, and returns when all have ended.
func together(t *testing.T, lanes ...func(*testing.T)) {
	var all sync.WaitGroup
	for _, lane := range lanes {
		all.Go(func() { lane(t) })
	}
	all.Wait()
}

func named(name string, test func(*testing.T)) func(*testing.T) {
	return func(t *testing.T) { t.Run(name, test) }
}

func TestDeployed(t *testing.T) {
	r := newRig(t)
	built := make(chan error, 1)
	r.running.Go(func() { built <- r.build() })
	t.Run("records contract", r.recordsContract)
	t.Run("objects contract", r.objectsContract)
	r.cdk(t, "bootstrap", "aws://"+account+"/"+awsenv.Region)
	config := r.furnish(t)
	check(t, <-built)

	embedded := r.serveEmbedded(t, config("embedded", "codebuild", "", ""))
	together(t,
		named("embedded", func(t *testing.T) {
			for _, f := range flows {
				f.trace(t, embedded)
			}
		}),
		named("CodeBuild", func(t *testing.T) {
			repositories, rest := r.connected()
			r.deploy(t, "stepform", config("stepform", "codebuild", repositories, rest+declaredModules), "TF_CLI_CONFIG_FILE="+testkit.CLIConfig(t, moto.Mirror(t))).everything(t, embedded)
		}),
		named("Fargate and Lambda", func(t *testing.T) {
			file := config("other", "{deploy: fargate, preview: fargate, drift: lambda}", "", "")
			mirror := testkit.ServeProviders(t)
			s := r.deploy(t, "other", file, mirror.Env...)
			s.pump(t)
			t.Run("applied", func(t *testing.T) { flows[0].compare(t, s.engine, embedded) })
			s.guarded(t, file, mirror)
			t.Run("aborted execution", func(t *testing.T) { s.aborted(t, s.deliverStatus) })
			t.Run("aborted execution whose event is lost", func(t *testing.T) { s.aborted(t, s.sweep) })
			t.Run("pruning", s.pruning)
			t.Run("least privilege", func(t *testing.T) { s.leastPrivilege(t, usedOnFargate) })
			t.Run("nothing more", s.nothingMore)
		}))
}

func (s *site) everything(t *testing.T, embedded *engine) {
	s.pump(t)
	// The first look at each forge records its baseline. Nothing later depends on a poll.
	s.fire(t, "tick")
	// A repository's deploys wait for one another, so each has a lane.
	together(t, func(t *testing.T) {
		t.Run("GitHub", s.gitHub)
		t.Run("modules", s.modules)
	}, func(t *testing.T) {
		t.Run("CodeCommit", s.codeCommitFlow)
		t.Run("preview", s.preview)
		t.Run("uploaded tree", s.uploadedTree)
	}, func(t *testing.T) {
		t.Run("sign-in", s.signIn)
		t.Run("console", s.console)
		t.Run("deciding", s.deciding)
		t.Run("doctor", s.doctor)
		t.Run("bucket", func(t *testing.T) { s.bucket(t, embedded) })
		for _, f := range flows {
			t.Run(f.stack, func(t *testing.T) { f.compare(t, s.engine, embedded) })
		}
		t.Run("kept state", s.keptState)
		t.Run("migration", s.migration)
		t.Run("killed engine", s.killedEngine)
		t.Run("state commands", s.stateCommands)
		t.Run("errored state", s.erroredState)
	})
	// These two intercept every plan's build.
	t.Run("failed build", s.failedBuild)
	t.Run("claims", s.claims)
	t.Run("faults", s.underFaults)
	t.Run("least privilege", func(t *testing.T) { s.leastPrivilege(t, usedOnCodeBuild) })
	t.Run("session policy", s.sessionPolicy)
}

// furnish makes what an operator has beforehand: Git hosts, secrets and a bucket
// for state. It returns a function that writes deployment.yaml.
func (r *rig) furnish(t *testing.T) func(name, runner, repositories, rest string) string {
	r.addForges(t)
	repo := testkit.NewRepo(t)
	check(t, os.CopyFS(repo.Dir, os.DirFS("testdata/repository")))
	repo.Commit(map[string]string{"errored/main.tf": r.backend.stack(t)})
	r.origin = repo.Dir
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

	for name, value := range map[string]string{"team/git": gitToken, "team/app": r.hub.AppSecret(), "team/db": `{"password": "` + password + `"}`} {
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
	testdata, err := filepath.Abs("testdata")
	check(t, err)
	return func(name, runner, repositories, rest string) string {
		check(t, os.MkdirAll(r.scratch(name), 0o700))
		common := strings.NewReplacer("TESTDATA", testdata, "SCRATCH", r.scratch(name)).Replace(string(common))
		return fmt.Sprintf("%s%sname: %s\nrunner: %s\nrepositories: [{name: infra, url: %q, token: secretsmanager:team/git, poll: 0s}%s]\n",
			common, rest, name, runner, host.URL+"/.git", repositories)
	}
}

// scratch is where a deployment's stacks leave word for the test.
func (r *rig) scratch(name string) string { return filepath.Join(r.dir, name+".scratch") }
