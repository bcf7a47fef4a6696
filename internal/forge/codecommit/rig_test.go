package codecommit

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/testkit/awsenv"
	fake "github.com/stepform/stepform/internal/testkit/codecommittest"
)

const (
	role = "arn:aws:iam::123456789012:role/ci/Pipeline"
	bot  = "arn:aws:sts::123456789012:assumed-role/Pipeline/stepform"
)

// rig is a repository on the fake, whose lists have pages of two, and its client.
type rig struct {
	*Client
	service *fake.Server
	repo    *fake.Repo
	first   string
}

func newRig(t *testing.T, changes ...func(*fake.Server, *deployment.Repository)) rig {
	t.Helper()
	service := fake.New(t)
	service.SetPageSize(2)
	awsenv.Use(t, service.URL)
	t.Setenv(RoleVariable, "")
	settings := deployment.Repository{Name: "infra", Provider: deployment.ProviderCodeCommit, APIURL: service.URL, Role: role}
	for _, change := range changes {
		change(service, &settings)
	}
	repo := service.NewRepo("infra", fake.Files{"main.tf": "# first\n"})
	settings.URL = repo.URL
	return rig{New(settings), service, repo, repo.Head(fake.Main)}
}

func withoutRole(_ *fake.Server, r *deployment.Repository) { r.Role = "" }

// open proposes a new file.
func (r rig) open(author, file string) *fake.Pull {
	return r.repo.Open(fake.Proposal{Author: author, Files: fake.Files{file: "new\n"}})
}

// ok(f())(t) is f's value, and stops the test at its error.
func ok[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}
