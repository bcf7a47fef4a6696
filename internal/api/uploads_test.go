package api_test

import (
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/run"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

func TestAnUploadIsOnlyItsOwnersPreview(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment+"access: [{match: '**', teams: {sre: planner}}]\n")
	rig.Commit(pt.Stack("app", "v1"))
	refused := func(what string, err error, reason string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), reason) {
			t.Errorf("%s: got %v, want %q", what, err, reason)
		}
	}
	ann := rig.Client(pt.Ann)
	upload, err := ann.UploadTree(t.Context(), "", []byte("the tree"))
	if err != nil {
		t.Fatal(err)
	}
	large, err := ann.UploadTree(t.Context(), "", make([]byte, job.MaxUpload+1))
	if err != nil {
		t.Fatal(err)
	}
	_, err = rig.Client(pt.Cy).UploadTree(t.Context(), "infra", nil)
	refused("someone without a role", err, "role")
	for what, c := range map[string]struct {
		who     string
		request api.RunRequest
		reason  string
	}{
		"a deploy":         {pt.Ann, api.RunRequest{Upload: upload}, "can only be previewed"},
		"a drift check":    {pt.Ann, api.RunRequest{Kind: run.Drift, Upload: upload}, "can only be previewed"},
		"with a commit":    {pt.Ann, api.RunRequest{Kind: run.Preview, Upload: upload, Commit: "main"}, "not of both"},
		"a path":           {pt.Ann, api.RunRequest{Kind: run.Preview, Upload: "../../state/x"}, "must be an id"},
		"too large":        {pt.Ann, api.RunRequest{Kind: run.Preview, Upload: large}, "limit of 100 MiB"},
		"another planner":  {pt.Bob, api.RunRequest{Kind: run.Preview, Upload: upload}, "someone else's"},
		"an administrator": {pt.Admin, api.RunRequest{Kind: run.Preview, Upload: upload}, "someone else's"},
	} {
		_, err := rig.Client(c.who).Start(t.Context(), c.request)
		refused(what, err, c.reason)
	}

	checkout, preview := rig.Hold(job.Checkout, ""), rig.Hold(job.Preview, "app")
	if _, err := ann.Start(t.Context(), api.RunRequest{Kind: run.Preview, Upload: upload, Select: run.All}); err != nil {
		t.Fatal(err)
	}
	j := checkout.Claimed()
	if tree, err := j.Download(job.ObjectUpload); string(tree) != "the tree" || j.Description.Source.Uploader != pt.Ann {
		t.Errorf("the checkout got %q, %v, and %+v", tree, err, j.Description.Source)
	}
	j.Release(pt.Succeed)
	_, err = preview.Claimed().Download(job.ObjectUpload)
	refused("a preview's job", err, "may not")
}

func TestUploadsNeedPreviews(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, strings.Replace(pt.Deployment, "branch: main", "branch: main, previews: false", 1))
	if _, err := rig.Client(pt.Admin).UploadTree(t.Context(), "", nil); err == nil || !strings.Contains(err.Error(), "previews: true") {
		t.Errorf("got %v", err)
	}
}

func TestAnUploadReachesNoStateThatItsOwnerCannotSee(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment+"access: [{match: 'dev/*', teams: {sre: planner}}]\n")
	rig.Commit(pt.Kept("prod", "v1"), pt.Kept("network", "v1"), pt.Kept("dev/a", "v1", "network"), pt.Kept("dev/b", "v1"))
	deploy, err := rig.Client(pt.Admin).Start(t.Context(), api.RunRequest{})
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"prod", "network", "dev/b", "dev/a"} {
		rig.AwaitStack(deploy.ID, name, run.AwaitingApproval)
		if _, err := rig.Client(pt.Admin).Approve(t.Context(), deploy.ID, api.Decide{Plans: []api.RunPlanRef{{Stack: name}}}); err != nil {
			t.Fatal(err)
		}
	}
	rig.Await(deploy.ID, run.Succeeded)

	// The rig's checkout reads the branch, which stands for the upload here.
	rig.Commit(pt.Kept("prod", "v1"), pt.Kept("network", "v1"), pt.Kept("dev/a", "v2", "network"), pt.Kept("dev/b", "v2", "prod"))
	ann := rig.Client(pt.Ann)
	upload, err := ann.UploadTree(t.Context(), "", []byte("the tree"))
	if err != nil {
		t.Fatal(err)
	}
	preview, err := ann.Start(t.Context(), api.RunRequest{Kind: run.Preview, Upload: upload, Select: run.All})
	if err != nil {
		t.Fatal(err)
	}
	rig.AwaitStack(preview.ID, "dev/a", run.Planned)
	if s := rig.AwaitStack(preview.ID, "dev/b", run.Blocked); !strings.Contains(s.Detail, "the state of prod") {
		t.Errorf("dev/b is blocked because %s", s.Detail)
	}
}
