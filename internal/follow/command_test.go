package follow_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/forge"
	"github.com/stepform/stepform/internal/run"
	. "github.com/stepform/stepform/internal/testkit/followtest"
)

func fork(p *forge.Pull) { p.Fork = true }

func TestUntrustedCodeWaitsForAMaintainerEachTime(t *testing.T) {
	for name, change := range map[string]func(*forge.Pull){"fork": fork, "no write access": func(p *forge.Pull) { p.Author = Stranger }} {
		t.Run(name, func(t *testing.T) {
			r := New(t)
			number := r.Open(Tree{"a": "v2"}, change)
			r.Check(number, forge.Held)
			r.Comment(number, name, "/stepform plan --commit "+r.Forge.Pulls[number].Head)
			r.Say(number, Stranger, "/stepform plan")
			r.Comment(number, "`stranger` was ignored")
			r.Last(run.Preview, 0)

			command := r.Say(number, Maintainer, "/stepform plan")
			r.Check(number, forge.Passed)
			r.Push(Tree{"a": "v9"})
			r.Last(run.Preview, 2)

			r.Update(number, Tree{"a": "v3"})
			r.Send(command)
			r.After(time.Hour)
			r.Check(number, forge.Held)
			r.Last(run.Preview, 2)
		})
	}
}

func TestAPushThatRacesTheCommandIsNotPlanned(t *testing.T) {
	for name, race := range map[string]func(r *Rig, number string){
		"right after it": func(r *Rig, number string) {
			r.Say(number, Maintainer, "/stepform plan")
			r.Update(number, Tree{"a": "evil"})
		},
		"in the same second": func(r *Rig, number string) {
			r.Update(number, Tree{"a": "evil"})
			r.Advance(-time.Second)
			r.Say(number, Maintainer, "/stepform plan")
		},
		"with its event lost": func(r *Rig, number string) {
			r.Say(number, Maintainer, "/stepform plan")
			r.Lose = true
			r.Update(number, Tree{"a": "evil"})
		},
		"ahead of a command that is listed late": func(r *Rig, number string) {
			r.Lose = true
			command := r.Say(number, Maintainer, "/stepform plan")
			r.Lose, r.Forge.Threads[number] = false, r.Forge.Threads[number][:1]
			r.Update(number, Tree{"a": "evil"})
			r.Settle()
			r.Send(command)
		},
		"that puts an earlier head back": func(r *Rig, number string) {
			evil := r.Forge.Pulls[number].Head
			r.Update(number, Tree{"a": "harmless"})
			r.Say(number, Maintainer, "/stepform plan")
			r.Change(number, func(p *forge.Pull) { p.Head = evil })
		},
		"after a command that names the commit": func(r *Rig, number string) {
			read := r.Forge.Pulls[number].Head
			r.Update(number, Tree{"a": "evil"})
			r.Settle()
			r.Say(number, Maintainer, "/stepform plan --commit "+read)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := New(t)
			number := r.Open(Tree{"a": "v2"}, fork)
			r.Settle()
			// The forge's clock counts seconds, and this one has just begun.
			r.Advance(r.Now().Truncate(time.Second).Add(time.Second).Sub(r.Now()))
			race(r, number)
			r.Lose = false
			r.Comment(number, "may have been meant for another commit")
			r.Last(run.Preview, 0)
			r.Say(number, Maintainer, "/stepform plan --commit "+r.Forge.Pulls[number].Head)
			r.Check(number, forge.Passed)
		})
	}
}

func TestACommandThatFollowsAPushIsObeyedThoughBothArriveTogether(t *testing.T) {
	r := New(t)
	number := r.Open(Tree{"a": "v2"}, fork)
	r.Say(number, Maintainer, "/stepform plan")
	r.Check(number, forge.Passed)
}

func TestCommands(t *testing.T) {
	r, previews := New(t), 1
	number := r.Open(Tree{"a": "v2", "my app": "v1"})
	r.Settle()
	for _, c := range []struct{ body, jobs, reply string }{
		{body: "\ufeff /Stepform  plan\u00a0./a/ \r\nbecause of the outage", jobs: "checkout,preview a"},
		{body: "/stepform plan `my app`", jobs: "checkout,preview my app"},
		{body: "/stepform plan b", reply: "names `b`, which is not a stack"},
		{body: "/stepform plan @everyone", reply: "names `@everyone`"},
		{body: "/stepform apply", reply: "applied after the merge"},
		{body: "/stepform plan -target=x", reply: "not one that Stepform knows"},
		{body: "> /stepform plan"},
		{body: "/stepformplan"},
	} {
		r.Advance(10 * time.Minute)
		r.Say(number, Author, c.body)
		if c.jobs != "" {
			previews++
			equal(t, c.body, jobs(r, r.Last(run.Preview, previews)), c.jobs)
		}
		r.Last(run.Preview, previews)
		r.Comment(number, c.reply)
	}
	r.Say(number, Author, "/stepform plan")
	equal(t, "jobs", len(r.Jobs(r.Last(run.Preview, previews+1).ID)), 3)
	equal(t, "a reply is left", strings.Contains(r.Comment(number), "The command"), false)
}
