package follow_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/follow"
	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/forge/plaingit"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestNoTagIsForgottenOrHeldUpByAnother(t *testing.T) {
	repo := testkit.NewRepo(t)
	commit := repo.Commit(map[string]string{"main.tf": ""})
	refs := map[string]string{".git/refs/tags/unrelated": commit + "\n"}
	for i := range 60 {
		refs[fmt.Sprintf(".git/refs/tags/v1.%d.0", i)] = commit + "\n"
	}
	repo.Write(refs)
	r := pipelinetest.New(t, strings.Replace(pipelinetest.Deployment, "/srv/git/infra", repo.Dir+", registry_only: true", 1)+
		"registry: [{module: acme/vpc/aws, repository: infra, read: [sre]}]")
	r.Commit()
	var mu sync.Mutex
	var done []string
	poison := "v1.59.0"
	r.Otherwise(pipelinetest.Work(func(j *pipelinetest.Job) (job.Result, error) {
		mu.Lock()
		defer mu.Unlock()
		tags := j.Description.Source.Tags
		if slices.ContainsFunc(tags, func(tag job.Tag) bool { return tag.Name == poison }) {
			return job.Result{}, errors.New("the fetch broke")
		}
		for _, tag := range tags {
			done = append(done, tag.Name)
		}
		return job.Result{Outcome: job.Succeeded}, nil
	}))
	f := &follow.Follower{DB: r.DB, Access: r.Access, Control: r.Control, Remote: func(r deployment.Repository) forge.Remote { return plaingit.Remote{Repository: r} }}
	expect := func(want int) {
		t.Helper()
		for range 30 {
			r.Advance(time.Hour)
			failure := f.Tick(t.Context())
			if _, err := r.DB.Outbox.Work(t.Context(), f.Tasks()); errors.Join(failure, err) != nil {
				t.Fatal(failure, err)
			}
			r.Quiet()
		}
		mu.Lock()
		defer mu.Unlock()
		if poison = ""; len(done) != want {
			t.Fatalf("%d tags were published, want %d: %v", len(done), want, done)
		}
	}
	expect(59)
	expect(60)
	repo.Commit(map[string]string{"main.tf": "# moved"})
	repo.Git("tag", "-f", "v1.0.0")
	expect(61)
}
