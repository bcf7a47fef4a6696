package chaos

import (
	"errors"
	"net/http"
	"slices"
	"testing"
	"time"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
)

// outage outlasts the interpreter's five tries at its database.
const outage = 7 * time.Second

// crowded is a team whose disk is about to fill. Its provisioners wait at held.
type crowded struct {
	*team
	disk disk
	held h.Mark
}

// fill takes all the room, and checks what a caller then sees.
func (c crowded) fill() {
	c.disk.fill(c.team)
	// A database can go on for a while in the space that its log already has.
	var err error
	for i := 0; err == nil; i++ {
		_, err = c.api.Signal(c.t.Context(), api.Signal{Name: "room", Clear: i%2 == 1})
	}
	c.wantFull(err)
	if len(c.known()) != 1 {
		c.t.Error("reading fails too")
	}
}

func (c crowded) wantFull(err error) {
	c.t.Helper()
	if refusal, ok := errors.AsType[*api.Error](err); !ok || refusal.Status != http.StatusInsufficientStorage {
		c.t.Fatalf("want a full disk, got: %v\n%s", err, c.server.SoFar().Stderr)
	}
	h.Contains(c.t, err.Error(), "disk is full")
}

func (c crowded) free() {
	time.Sleep(outage)
	c.disk.free(c.team)
}

func (c crowded) awaitPlan() (open []api.Run) {
	c.until("a plan", func() bool {
		open = c.open()
		return slices.ContainsFunc(open, func(r api.Run) bool { return r.Status == run.Waiting })
	})
	return open
}

func (c crowded) startApply() string {
	c.push("app")
	open := c.awaitPlan()
	check(c.t, c.approveAll(open))
	c.server.Reaches(c.t, c.held)
	return open[0].ID
}

func TestAFullDisk(t *testing.T) {
	t.Parallel()
	if inOwnMounts(t) {
		return
	}
	for name, test := range map[string]func(*testing.T, crowded){
		"at a push": func(_ *testing.T, c crowded) {
			c.fill()
			c.push("app")
			c.free()
		},
		"during a plan": func(t *testing.T, c crowded) {
			planning := c.Mark("planning")
			c.WrapEngine(t, `[ "$1" != plan ] || { `+planning.Hold()+"; }\n"+namePlans)
			c.push("app")
			c.server.Reaches(t, planning)
			c.fill()
			planning.Release(t)
			c.free()
		},
		"at an approval": func(t *testing.T, c crowded) {
			c.push("app")
			open := c.awaitPlan()
			c.fill()
			c.wantFull(c.approveAll(open))
			c.free()
			c.held.Want(t, 0)
		},
		"when an apply saves its state": func(t *testing.T, c crowded) {
			id := c.startApply()
			c.fill()
			c.held.Release(t)
			c.free()
			c.settle()
			c.Show(t, id).Want(t, h.Stacks{"app": run.Applied})
		},
		"when an apply saves its state, and the server is killed": func(t *testing.T, c crowded) {
			c.startApply()
			c.fill()
			c.held.Release(t)
			c.server.Kill()
			// A runner without a parent gives up on anything else after 10 seconds.
			time.Sleep(outage)
			c.free()
			c.serve()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			site := h.New(t, h.OpenTofu)
			c := crowded{disk: newDisk(t, site.Data), held: site.Mark("held")}
			c.team = newTeam(t, site, c.held.Hold(), "app")
			test(t, c)
			c.held.Release(t)
			c.verify()
		})
	}
}
