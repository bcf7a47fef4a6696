package discover

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/policy"
	"github.com/stepform/stepform/internal/testkit"
)

func describePolicies(set policy.Set) string {
	var names []string
	for _, f := range set.Files {
		names = append(names, f.Path()+"="+f.Text)
	}
	return strings.Join(names, " ") + set.Error
}

func TestACommitReadsAsItsWorkingCopyDoes(t *testing.T) {
	repo := testkit.NewRepo(t)
	repo.Write(map[string]string{
		"policy/a.rego": "\ufeffA", "policy/README.md": "no", "policy/.cache/x.rego": "no", "policy/d/e.yml": "E",
		"sibling/b.rego": "B", "data/only.json": "{}", "broken/c.rego": "C",
	})
	for link, target := range map[string]string{"policy/lib": "../sibling", "broken/gone.rego": "nowhere"} {
		if err := os.Symlink(target, filepath.Join(repo.Dir, link)); err != nil {
			t.Fatal(err)
		}
	}
	const all = "policy/a.rego=A policy/d/e.yml=E policy/lib/b.rego=B"
	for listed, want := range map[string]string{
		"policy": all, "policy, policy/d, policy": all, "sibling/b.rego": "sibling/b.rego=B",
		"policy, polcy": "the policy directory polcy does not exist", "data": "there is no .rego file in data", "broken": "broken/gone.rego",
	} {
		commit := repo.Commit(map[string]string{"stepform.yaml": "version: 1\npolicies: [" + listed + "]\n"})
		opened, err := git.Open(t.Context(), repo.Dir)
		if err != nil {
			t.Fatal(err)
		}
		committed, err := PoliciesAt(t.Context(), opened, commit)
		for _, set := range []policy.Set{committed, PoliciesIn(repo.Dir, strings.Split(listed, ", "))} {
			if got := describePolicies(set); err != nil || got != want && !strings.Contains(set.Error, want) {
				t.Errorf("%s: got %q, %v, want %q", listed, got, err, want)
			}
		}
	}
}

func TestASetHasALimit(t *testing.T) {
	var g policyGatherer
	if err := g.add("policy", "big.json", strings.NewReader(strings.Repeat(" ", policy.MaxSize+1))); err == nil || !strings.Contains(err.Error(), "policy/big.json") {
		t.Errorf("got %v", err)
	}
}

func TestMandatoryFilesHideWhereTheyAreAndStayApart(t *testing.T) {
	repo := testkit.NewRepo(t)
	repo.Write(map[string]string{"a/policy/p.rego": "A", "b/policy/p.rego": "B"})
	set := MandatoryPolicies([]string{repo.Dir + "/a/policy", repo.Dir + "/b/policy"})
	if got := describePolicies(set); !set.Mandatory || got != "policy/p.rego=A policy (2)/p.rego=B" {
		t.Errorf("got %q", got)
	}
}
