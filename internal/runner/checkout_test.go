package runner

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/testkit/brokertest"
)

const aStack = `resource "terraform_data" "a" {}`

func (r *rig) checkout(source job.Source, want job.Outcome) (*brokertest.Job, job.Findings) {
	r.Helper()
	j := r.run(r.Add(job.Description{Kind: job.Checkout, Run: "run-1", Repository: "infra", Source: &source}, nil), want)
	var findings job.Findings
	if want == job.Succeeded {
		r.must(json.Unmarshal(j.Object(job.ObjectFindings), &findings))
	}
	return j, findings
}

// planCheckout plans what a real checkout has stored.
func (r *rig) planCheckout(source job.Source) *brokertest.Job {
	r.Helper()
	j, findings := r.checkout(source, job.Succeeded)
	r.work.Tree = findings.Tree
	return r.run(r.offer(job.Plan, r.work, map[job.Object][]byte{job.ObjectSource: j.Object(job.ObjectSource), job.ObjectTree: j.Object(job.Object(findings.Tree))}), job.Succeeded)
}

// cloned returns a file of a commit that a checkout has stored.
func (r *rig) cloned(j *brokertest.Job, head job.Object, tree, name string) string {
	r.Helper()
	dir := r.TempDir()
	r.must(archive.Tree.Unpack(bytes.NewReader(j.Object(head)), dir))
	r.must(archive.Tree.Unpack(bytes.NewReader(j.Object(job.Object(tree))), dir))
	r.must(git.CheckOut(r.Context(), dir))
	return r.read(dir, name)
}

func changes(findings job.Findings) string {
	var list []string
	for _, change := range findings.Changes {
		list = append(list, change.Name+" "+string(change.Kind))
	}
	return strings.Join(list, ", ")
}

func TestACheckoutFeedsAPlan(t *testing.T) {
	r := oneEngine(t)
	repo := testkit.NewRepo(t, "équipe infra")
	head := repo.Commit(map[string]string{"mon équipe/app/main.tf": aStack})
	repo.Write(map[string]string{"mon équipe/app/main.tf": "uncommitted"})
	_, findings := r.checkout(job.Source{URL: repo.Dir, Local: true}, job.Succeeded)
	if findings.Catalog.Commit != head || findings.Subject != "Change" || findings.Author != "Test <test@example.com>" || len(findings.Catalog.Stacks) != 1 {
		r.Fatalf("findings %+v", findings)
	}
	r.work.Stack = findings.Catalog.Stacks[0]
	r.run(r.addApply(r.planCheckout(job.Source{URL: repo.Dir, Local: true})), job.Succeeded)
	r.has(string(r.Get().State), "terraform_data")
}

func TestACheckoutListsChanges(t *testing.T) {
	r := oneEngine(t)
	repo := testkit.NewRepo(t)
	fork := repo.Commit(map[string]string{"a/main.tf": aStack, "b/main.tf": aStack + "\n# b", "gone/main.tf": aStack + "\n# gone"})
	repo.Git("checkout", "-q", "-b", "topic")
	repo.Git("rm", "-rq", "gone")
	repo.Commit(map[string]string{"a/main.tf": aStack + "\n# edited"})
	repo.Git("checkout", "-q", "main")
	repo.Commit(map[string]string{"b/main.tf": aStack + "\n# edited on main"})

	for _, local := range []bool{true, false} {
		j, got := r.checkout(job.Source{URL: repo.Dir, Local: local, Branch: "topic", Base: "main"}, job.Succeeded)
		if changes(got) != "a modified, gone removed" || got.FormerCommit != fork || len(got.Former) != 1 || got.Former[0].Name != "gone" {
			r.Errorf("from the merge base: %+v", got)
		}
		r.has(r.cloned(j, job.ObjectFormerSource, got.FormerTree, "gone/main.tf"), "# gone")
		r.has(r.cloned(j, job.ObjectSource, got.Tree, "a/main.tf"), "# edited")

		j, _ = r.checkout(job.Source{URL: repo.Dir, Local: local, Base: "nowhere"}, job.Failed)
		r.has(j.Result().Error, "nowhere")
	}
}

func TestACheckoutFindsStrayState(t *testing.T) {
	r := oneEngine(t)
	repo := testkit.NewRepo(t)
	files := map[string]string{"committed/terraform.tfstate": firstState}
	for _, name := range []string{"committed", "copy", "damaged", "empty", "none"} {
		files[name+"/main.tf"] = aStack
	}
	repo.Commit(files)
	repo.Write(map[string]string{
		"copy/terraform.tfstate": "\ufeff" + firstState, "damaged/terraform.tfstate": firstState[:90],
		"empty/terraform.tfstate": `{"version":4,"serial":3,"lineage":"l","resources":[]}`,
	})
	want := []job.Stray{
		{Stack: "committed", Path: "committed/terraform.tfstate", Lineage: "theirs"},
		{Stack: "copy", Path: "copy/terraform.tfstate", Lineage: "theirs"},
		{Stack: "damaged", Path: "damaged/terraform.tfstate"},
	}
	if _, got := r.checkout(job.Source{URL: repo.Dir, Local: true}, job.Succeeded); !reflect.DeepEqual(got.Strays, want) {
		r.Errorf("in the working copy: %+v", got.Strays)
	}
	if _, got := r.checkout(job.Source{URL: repo.Dir}, job.Succeeded); !reflect.DeepEqual(got.Strays, want[:1]) {
		r.Errorf("in the remote: %+v", got.Strays)
	}
}
