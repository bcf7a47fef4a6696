package api_test

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
	pt "github.com/stepform/stepform/internal/testkit/pipelinetest"
)

var prod = api.StateRef{Stack: "envs/prod"}

func TestPushRules(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	admin := rig.Client(pt.Admin)
	var stored [][]byte
	for _, c := range []struct {
		name    string
		file    []byte
		force   bool
		status  int
		version int
	}{
		{"the first", pt.State("L", 5), false, http.StatusOK, 1},
		{"the same again", pt.State("L", 5), false, http.StatusOK, 1},
		{"the same with a BOM", append([]byte("\ufeff"), pt.State("L", 5)...), false, http.StatusOK, 1},
		{"an edit at the same serial", bytes.Replace(pt.State("L", 5), []byte("private"), []byte("edited"), 1), false, http.StatusConflict, 0},
		{"an earlier serial", pt.State("L", 4), false, http.StatusConflict, 0},
		{"another lineage", pt.State("M", 9), false, http.StatusConflict, 0},
		{"a later serial", pt.State("L", 6), false, http.StatusOK, 2},
		{"nothing, by force", nil, true, http.StatusBadRequest, 0},
		{"half a file, by force", pt.State("L", 7)[:90], true, http.StatusBadRequest, 0},
		{"a plan, by force", []byte(`{"format_version": "1.2"}`), true, http.StatusBadRequest, 0},
		{"another lineage, by force", pt.State("M", 1), true, http.StatusOK, 3},
	} {
		version, err := admin.PushState(t.Context(), api.StateRef{Stack: "./envs/prod/"}, c.file, c.force)
		equal(t, c.name, [2]int{statusOf(version, err), version.Version}, [2]int{c.status, c.version})
		if version.Version > len(stored) {
			stored = append(stored, c.file)
		}
	}
	for i, want := range append([][]byte{stored[len(stored)-1]}, stored...) {
		got, err := admin.PullState(t.Context(), prod, i)
		must(t, err)
		equal(t, fmt.Sprint("version ", i), string(got), string(want))
	}
	for _, upload := range []string{"", "../../state/infra/envs/prod", "20260102T120000.000Z-AAAAAAAAAAAA"} {
		refusal(t, upload, ask(rig, pt.Admin, "POST /state/push", `{"stack": "a", "upload": "`+upload+`"}`), http.StatusBadRequest, "nothing was uploaded")
	}
	trail := ask(rig, pt.Admin, "GET /audit", "").Body.String()
	equal(t, "pushes and pulls on record", [2]int{strings.Count(trail, "state-push"), strings.Count(trail, "state-pull")}, [2]int{3, 4})
}

func TestOneOfManyPushesOfASerialWins(t *testing.T) {
	t.Parallel()
	admin := pt.New(t, pt.Deployment).Client(pt.Admin)
	var winners atomic.Int64
	var admins sync.WaitGroup
	for i := range 12 {
		admins.Go(func() {
			if _, err := admin.PushState(t.Context(), prod, bytes.Replace(pt.State("L", 1), []byte("private"), fmt.Append(nil, i), 1), false); err == nil {
				winners.Add(1)
			}
		})
	}
	admins.Wait()
	equal(t, "pushes taken", winners.Load(), 1)
}

func TestAPushedStateIsPlannedAgain(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	rig.Commit(pt.Kept("envs/prod", "v1"))
	rig.Deploy(run.Request{})
	equal(t, "push", statusOf(rig.Client(pt.Admin).PushState(t.Context(), prod, pt.State("other", 1), true)), http.StatusOK)
	equal(t, "jobs", fmt.Sprint(rig.Jobs(rig.Deploy(run.Request{}))), "[checkout plan envs/prod]")
}

func TestALargeStateTravelsByLinksThatGetNoToken(t *testing.T) {
	t.Parallel()
	rig := pt.New(t, pt.Deployment)
	var links atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.URL.Path, api.Prefix) {
			links.Add(1)
			equal(t, "a link's Authorization", r.Header.Get("Authorization"), "")
		}
		rig.Mux.ServeHTTP(w, r)
	}))
	defer server.Close()
	admin := rig.Client(pt.Admin)
	admin.URL, admin.Transport = server.URL, nil

	large := bytes.Replace(pt.State("L", 1), []byte("private"), bytes.Repeat([]byte("x"), 5<<20), 1)
	equal(t, "push", statusOf(admin.PushState(t.Context(), prod, large, false)), http.StatusOK)
	equal(t, "status", ask(rig, pt.Admin, "GET /state?stack=envs/prod", "").Code, http.StatusSeeOther)
	got, err := admin.PullState(t.Context(), prod, 0)
	must(t, err)
	equal(t, "it comes back whole", bytes.Equal(got, large), true)
	equal(t, "links followed", links.Load(), 2)
}
