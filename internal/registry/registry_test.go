package registry_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/app/service"
	"github.com/stepform/stepform/internal/archive"
	"github.com/stepform/stepform/internal/audit"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/registry"
	"github.com/stepform/stepform/internal/run"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

const config = `version: 1
url: https://stepform.example.com
repositories: [{name: infra, provider: git, url: /srv/git/infra, branch: main}]
people:
  - {email: admin@example.com}
  - {email: ann@example.com, teams: [sre], github: ann}
  - {email: bob@example.com, teams: [audit]}
  - {email: cy@example.com, teams: [web], github: cy}
admins: [admin@example.com]
access: [{match: "**", teams: {sre: approver}}, {match: "web*", teams: {web: planner}}]
rules: [{match: "**"}]
registry:
  - {module: acme/vault/aws, read: [audit], publish: [sre], stacks: [{match: web-lent}]}
  - {module: acme/*/aws, read: ["*"], publish: [sre]}
`

const vault = "acme/vault/aws"

type rig struct {
	*pt.Rig
	registry.Registry
	t       *testing.T
	service *service.Service
	ann     access.Actor
}

func newRig(t *testing.T) *rig {
	r := &rig{Rig: pt.New(t, config), t: t}
	r.Registry = registry.Registry{DB: r.Rig.DB, Access: r.Rig.Access}
	r.service = &service.Service{DB: r.Rig.DB, Access: r.Rig.Access, Control: r.Control, URL: func(context.Context) (string, error) { return r.Rig.Access.Config.URL, nil }}
	r.service.Equip(r.Broker)
	r.Mux.Handle("/registry/", r.service.Handler())
	r.ann, _ = access.ActorFor(r.Rig.Access.Config, pt.Ann)
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func module(text string) []byte {
	packed, _ := archive.Module{"main.tf": {Content: []byte("# " + text)}}.Pack()
	return packed
}

func (r *rig) publish(who, name, version, text string) (api.RegistryPublished, error) {
	return r.Client(who).PublishModule(r.t.Context(), api.ModuleVersion{Module: name, Version: version}, module(text))
}

func call(handler http.Handler, method, path, token string, body []byte) *httptest.ResponseRecorder {
	request, answer := httptest.NewRequest(method, path, bytes.NewReader(body)), httptest.NewRecorder()
	request.Header.Set("Authorization", "Bearer "+token)
	handler.ServeHTTP(answer, request)
	return answer
}

func (r *rig) get(path, token string) *httptest.ResponseRecorder {
	return call(r.Mux, http.MethodGet, registry.ModulesPath+path, token, nil)
}

func (r *rig) token(email string) string {
	token, err := r.service.SignIn().Operator().NewTokenFor(r.t.Context(), email, api.NewToken{})
	r.must(err)
	return token.Secret
}

func (r *rig) download(name, version string) string {
	r.t.Helper()
	link := r.get(name+"/"+version+"/download", r.token(pt.Ann)).Header().Get("X-Terraform-Get")
	files, err := archive.ReadModule(call(r.Mux, http.MethodGet, link, "", nil).Body)
	r.must(err)
	return string(files["main.tf"].Content)
}

func (r *rig) audited() (n int) {
	events, err := audit.List(r.t.Context(), r.Rig.DB.Records, access.Itself, "", 0)
	r.must(err)
	for _, e := range events {
		if e.Action == "publish" {
			n++
		}
	}
	return n
}

func status(err error) int {
	if refused, ok := errors.AsType[*api.Error](err); ok {
		return refused.Status
	}
	return 0
}

func TestAccessIsByTeam(t *testing.T) {
	r := newRig(t)
	for who, want := range map[string]int{pt.Admin: 0, pt.Ann: 0, pt.Bob: http.StatusForbidden, pt.Cy: http.StatusNotFound} {
		if _, err := r.publish(who, vault, "1.0.0", "a"); status(err) != want || want == 0 && err != nil {
			t.Errorf("%s publishes: %v", who, err)
		}
	}
	for token, want := range map[string]int{r.token(pt.Bob): http.StatusOK, r.token(pt.Cy): http.StatusNotFound, "": http.StatusUnauthorized} {
		if got := r.get("ACME/vault/aws/versions", token).Code; got != want {
			t.Errorf("got %d, want %d", got, want)
		}
	}
	if list, err := r.Client(pt.Cy).Modules(t.Context()); err != nil || len(list.Modules) != 0 {
		t.Errorf("an outsider lists %v, %v", list, err)
	}
	for _, bad := range [][2]string{{"acme/../aws", "1.0.0"}, {"acme/*/aws", "1.0.0"}, {"other/vpc/aws", "1.0.0"}, {vault, "1.0"}, {vault, "1.0.0+a"}} {
		if _, err := r.publish(pt.Admin, bad[0], bad[1], "a"); status(err)/100 != 4 {
			t.Errorf("%v: %v", bad, err)
		}
	}
}

func TestTheLatestIsTheHighestRelease(t *testing.T) {
	r := newRig(t)
	for _, step := range [][2]string{{"2.0.0-rc.1", "2.0.0-rc.1"}, {"v1.10.0", "1.10.0"}, {"1.9.0", "1.10.0"}, {"3.0.0-rc.1", "1.10.0"}} {
		_, err := r.publish(pt.Ann, vault, step[0], step[0])
		r.must(err)
		list, err := r.List(t.Context(), r.ann)
		r.must(err)
		shown, err := r.Client(pt.Ann).Module(t.Context(), api.ModuleVersion{Module: "stepform.example.com/" + vault})
		if r.must(err); list[0].Latest != step[1] || shown.Shown.Version != step[1] {
			t.Errorf("after %s, the latest is %s and %s", step[0], list[0].Latest, shown.Shown.Version)
		}
	}
}

func TestAVersionNeverChanges(t *testing.T) {
	r := newRig(t)
	id, link, err := r.Upload(t.Context(), r.ann, vault, "1.0.0")
	r.must(err)
	for i, text := range []string{"first", "first", "second"} {
		call(r.Mux, http.MethodPut, link, "", module(text))
		published, err := r.Publish(t.Context(), r.ann, vault, "1.0.0", id)
		if published.Created != (i == 0) || (err != nil) != (i == 2) || r.download(vault, "1.0.0") != "# first" || r.audited() != 1 {
			t.Errorf("upload %d: %+v, %v", i, published, err)
		}
	}

	var racers sync.WaitGroup
	winners := make(chan string, 8)
	for i := range cap(winners) {
		racers.Go(func() {
			if _, err := r.publish(pt.Ann, vault, "2.0.0", fmt.Sprint(i)); err == nil {
				winners <- fmt.Sprint("# ", i)
			} else if status(err) != http.StatusConflict {
				t.Error(err)
			}
		})
	}
	if racers.Wait(); len(winners) != 1 || <-winners != r.download(vault, "2.0.0") || r.audited() != 2 {
		t.Errorf("the race had not one winner, or left %d entries in the audit trail", r.audited())
	}
}

func TestNoFaultServesAVersionThatIsNotAudited(t *testing.T) {
	r := newRig(t)
	token := r.token(pt.Ann)
	for n := 1; ; n++ {
		var writes atomic.Int64
		r.Intercept(func(op pt.Op, do func() error) error {
			if op.Writes() && writes.Add(1) == int64(n) {
				return errors.New("the store is down")
			}
			return do()
		})
		version := fmt.Sprintf("%d.0.0", n)
		_, failure := r.publish(pt.Ann, vault, version, version)
		if r.Intercept(nil); failure == nil {
			return
		}
		if got := r.get(vault+"/"+version+"/download", token).Code; got != http.StatusNotFound {
			t.Errorf("after a fault in write %d, a download gets %d", n, got)
		}
		_, err := r.publish(pt.Ann, vault, version, version)
		if r.must(err); r.download(vault, version) != "# "+version || r.audited() != n {
			t.Errorf("after a fault in write %d, the audit trail has %d entries", n, r.audited())
		}
	}
}

func TestAJobReadsNoMoreThanThePeopleBehindIt(t *testing.T) {
	r := newRig(t)
	for _, name := range []string{vault, "acme/vpc/aws"} {
		_, err := r.publish(pt.Ann, name, "1.0.0", "a")
		r.must(err)
	}
	head := r.Commit(pt.Stack("core", "v1"), pt.Stack("web", "v1"), pt.Stack("web-lent", "v1"))
	for _, c := range []struct {
		stack, author string
		want          int
	}{
		{"core", "", 200}, {"core", "github:ann", 200}, {"core", "github:cy", 403}, {"core", "github:stranger", 403},
		{"core", "the queue", 200}, {"web", "", 403}, {"web-lent", "github:stranger", 200},
	} {
		held, origin := r.Hold(job.Preview, c.stack), run.Origin{}
		if c.author != "" {
			origin.Pull = &run.Pull{Number: "1", Author: c.author, Head: head, Merged: c.author == "the queue"}
		}
		started, err := r.Control.Submit(t.Context(), access.Itself, run.Request{Kind: run.Preview, Stacks: []string{c.stack}}, origin)
		r.must(err)
		j := held.Claimed()
		given := j.Description.Work.Registry
		got := []int{
			r.get(vault+"/versions", given.Token).Code, r.get("acme/vpc/aws/1.0.0/download", given.Token).Code,
			r.get("acme/vpc/aws/versions", given.Token+"0").Code, r.get("acme/vpc/aws/versions", strings.Replace(given.Token, ".0.", ".1.", 1)).Code,
			call(r.service.Handler(), http.MethodGet, api.Prefix+"/modules", given.Token, nil).Code,
			pt.Status(j.Call(job.RouteModuleUpload, struct{}{}, new(job.Link))),
		}
		j.Release(pt.Succeed)
		r.Await(started.ID, run.Succeeded)
		got = append(got, r.get("acme/vpc/aws/versions", given.Token).Code)
		if want := []int{c.want, 204, 401, 401, 401, 403, 401}; fmt.Sprint(got) != fmt.Sprint(want) || given.Host != "stepform.example.com" {
			t.Errorf("%+v at %s: got %v, want %v", c, given.Host, got, want)
		}
	}
}
