package runner

import (
	"fmt"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/testkit"
)

func TestAPullRequestIsMergedIntoItsBase(t *testing.T) {
	r := oneEngine(t)
	repo := testkit.NewRepo(t)
	repo.Commit(map[string]string{"a/main.tf": aStack, "b/main.tf": aStack + "\n# b"})
	repo.Git("checkout", "-q", "-b", "topic")
	head := repo.Commit(map[string]string{"a/main.tf": aStack + "\n# topic"})
	repo.Git("checkout", "-q", "main")
	source := job.Source{URL: repo.Dir, Merge: head, MergeRef: "refs/heads/topic", UpToDate: true}
	if _, got := r.checkout(source, job.Succeeded); got.Catalog.Commit != head {
		r.Errorf("a branch that is up to date was planned as %s", got.Catalog.Commit)
	}

	// The merge base is deeper than the first fetch goes.
	var base string
	for i := range 20 {
		base = repo.Commit(map[string]string{"b/main.tf": fmt.Sprint(aStack, "\n# main ", i)})
	}
	j, _ := r.checkout(source, job.Failed)
	r.has(j.Result().Error, "behind its base", "require_up_to_date")

	source.UpToDate = false
	j, got := r.checkout(source, job.Succeeded)
	if changes(got) != "a modified" || got.Base != base {
		r.Errorf("findings %+v", got)
	}
	r.has(r.cloned(j, job.ObjectSource, got.Tree, "a/main.tf"), "# topic")
	r.has(r.cloned(j, job.ObjectSource, got.Tree, "b/main.tf"), "# main 19")

	repo.Commit(map[string]string{"a/main.tf": aStack + "\n# main too"})
	j, _ = r.checkout(source, job.Failed)
	r.has(j.Result().Error, "conflicts in a/main.tf")
}

func TestPrivateModulesAreFetchedAndTheirTokenGoesNoFurther(t *testing.T) {
	r := oneEngine(t)
	const token = "module-token-0123456789"
	modules := testkit.NewRepo(t)
	modules.Commit(map[string]string{"main.tf": aStack})
	backend := &cgi.Handler{
		Path: testkit.Program(t, "git"), Args: []string{"http-backend"}, Root: "/acme/modules.git",
		Env: []string{"GIT_PROJECT_ROOT=" + filepath.Join(modules.Dir, ".git"), "GIT_HTTP_EXPORT_ALL=1"},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if _, password, _ := request.BasicAuth(); password != token {
			http.Error(w, "no", http.StatusForbidden)
			return
		}
		backend.ServeHTTP(w, request)
	}))
	defer server.Close()
	r.provision(`env > "$SCRATCH/env"`)
	r.write("modules.tf", fmt.Sprintf("module \"http\" { source = \"git::%s/acme/modules.git\" }\n", server.URL)+
		`module "ssh" { source = "git::ssh://git@127.0.0.1/acme/modules.git" }`)
	r.work.Logins = []job.GitLogin{{URL: server.URL + "/acme/modules.git", Username: "x-access-token", Token: token}}

	planned := r.plan()
	if added := planned.Result().Facts.Counts.Add; added != 3 {
		r.Errorf("the plan adds %d", added)
	}
	for _, text := range r.files(planned.Object(job.ObjectBundle)) {
		r.lacks(text, token, "Authorization: Basic")
	}
	r.run(r.addApply(planned), job.Succeeded)
	r.lacks(r.read(r.scratch, "env"), "Authorization")
}

func TestTargetsAndReplacements(t *testing.T) {
	eachEngine(t, func(r *rig) {
		r.write("main.tf", aStack+"\n"+`resource "terraform_data" "b" {}`)
		r.work.Targets = []string{"terraform_data.a"}
		r.deploy()
		r.lacks(string(r.Get().State), `"b"`)
		r.work.Targets, r.work.Replace = nil, []string{"terraform_data.a"}
		if counts := r.plan().Result().Facts.Counts; counts.Add != 2 || counts.Destroy != 1 {
			r.Errorf("the plan has %s", counts)
		}
	})
}
