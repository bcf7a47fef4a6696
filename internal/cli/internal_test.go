package cli

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/api"
	"github.com/stepform/stepform/internal/run"
)

func TestATokenNeverTravelsInClearOffTheMachine(t *testing.T) {
	for address, want := range map[string]string{
		"http://127.0.0.1:8080/":              "http://127.0.0.1:8080",
		"http://[::1]:8080":                   "http://[::1]:8080",
		"http://localhost/api/v1/":            "http://localhost",
		"https://stepform.example.com/prefix": "https://stepform.example.com/prefix",
		"http://stepform.example.com":         "",
		"http://127.0.0.1.example.com":        "",
		"HTTP://192.0.2.1":                    "",
	} {
		// Making a client sends nothing.
		client, err := remoteClient(address)
		if want == "" && (err == nil || !strings.Contains(err.Error(), "plain http")) || want != "" && (err != nil || client.URL != want) {
			t.Errorf("remoteClient(%q) = %+v, %v", address, client, err)
		}
	}
}

func TestSameRemote(t *testing.T) {
	const served = "https://git.example.com/acme/infra"
	for origin, want := range map[string]bool{
		"git@git.example.com:acme/infra.git":          true,
		"ssh://git@git.example.com:22/Acme/infra.git": true,
		"https://git.example.com/acme/infra/":         true,
		"https://git.example.com/acme/infra-old":      false,
		"https://example.com/acme/infra":              false,
		"":                                            false,
	} {
		if sameRemote(served, origin) != want {
			t.Errorf("sameRemote(%q) != %v", origin, want)
		}
	}
	if !sameRemote("file:///srv/git/infra", "/srv/git/infra/.git") {
		t.Error("a path and its file URL differ")
	}
}

func bigRun() api.Run {
	var r api.Run
	for i := range 5000 {
		r.Stacks = append(r.Stacks, api.Stack{Path: fmt.Sprintf("services/with/a/very/long/path/to/each/of/them/%04d", i), Status: run.Queued})
	}
	r.Stacks[4000].Status, r.Stacks[4500].Status, r.Stacks[7].Status = run.Applying, run.Failed, run.Unchanged
	return r
}

func TestAShortWindowKeepsTheStacksThatMatter(t *testing.T) {
	view, _ := newScreens(io.Discard, io.Discard)
	p := newProgress(view, api.Run{})
	p.update(bigRun())
	for height := 1; height < 30; height++ {
		if lines := p.lines(60, height, time.Now()); len(lines) > max(height-2, 1) {
			t.Errorf("%d lines in a window of %d", len(lines), height)
		}
	}
	got := strings.Join(p.lines(60, 6, time.Now()), "\n")
	for _, want := range []string{"/4000  applying", "/4500  failed", "and 4997 more: 4996 queued, 1 unchanged"} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is missing from:\n%s", want, got)
		}
	}
}

func TestJSONHoldsNoControlCharacters(t *testing.T) {
	var out bytes.Buffer
	if err := writeJSON(&out, "é\x1b\u009b\u202e<"); err != nil || out.String() != `"é\u001b\u009b\u202e<"`+"\n" {
		t.Errorf("got %q, %v", out.String(), err)
	}
}

func BenchmarkProgressOf5000Stacks(b *testing.B) {
	view, _ := newScreens(io.Discard, io.Discard)
	r := bigRun()
	p := newProgress(view, r)
	for b.Loop() {
		p.update(r)
		p.lines(100, 50, time.Now())
	}
}
