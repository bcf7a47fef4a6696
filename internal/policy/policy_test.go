package policy

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/testkit"
)

func describe(set Set) string {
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
		committed, err := ReadCommit(t.Context(), opened, commit)
		for _, set := range []Set{committed, ReadDirs(repo.Dir, strings.Split(listed, ", "))} {
			if got := describe(set); err != nil || got != want && !strings.Contains(set.Error, want) {
				t.Errorf("%s: got %q, %v, want %q", listed, got, err, want)
			}
		}
	}
}

func TestASetHasALimit(t *testing.T) {
	var g gatherer
	if err := g.add("policy", "big.json", strings.NewReader(strings.Repeat(" ", MaxSize+1))); err == nil || !strings.Contains(err.Error(), "policy/big.json") {
		t.Errorf("got %v", err)
	}
}

func TestMandatoryFilesHideWhereTheyAreAndStayApart(t *testing.T) {
	repo := testkit.NewRepo(t)
	repo.Write(map[string]string{"a/policy/p.rego": "A", "b/policy/p.rego": "B"})
	set := ReadMandatory([]string{repo.Dir + "/a/policy", repo.Dir + "/b/policy"})
	if got := describe(set); !set.Mandatory || got != "policy/p.rego=A policy (2)/p.rego=B" {
		t.Errorf("got %q", got)
	}
}

func TestJudgeListsEveryRuleAndNoSecret(t *testing.T) {
	found := []Finding{{Level: Warn, Rule: "warn", Message: "mind"}}
	for i := range 100 {
		found = append(found, Finding{Level: Deny, Rule: "deny_noisy", Message: fmt.Sprint("mind ", i)})
	}
	found = append(found, Finding{Level: Deny, Rule: "deny_quiet", Message: strings.Repeat(".", MaxMessage-18) + " orders hunter2hunter2hunter2"})
	evaluate := func(context.Context, Case) ([]Finding, error) { return found, nil }
	sets := []Set{{Files: []File{{Name: "p.rego", Text: "mind"}, {Name: "p_test.rego", Text: "orders"}}}}
	v := Judge(t.Context(), evaluate, Case{Plan: []byte("{}"), Secrets: []string{"hunter2hunter2hunter2"}, Sets: sets}, 3)
	if v.Tally() != "101 denials, 1 warning" || len(v.Findings) != 3 || v.Unlisted(3) != 99 || v.Findings[0].Text(false) != "mind 0" {
		t.Fatalf("got %+v", v)
	}
	if last := v.Findings[2]; !strings.Contains(last.Text(true), "orders") || strings.Contains(last.Text(true), "hunter") || strings.Contains(last.Text(false), "orders") {
		t.Errorf("got %+v", last)
	}
}
