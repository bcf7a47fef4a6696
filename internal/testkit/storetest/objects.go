package storetest

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/store"
)

// Objects checks an empty store whose links can be reached.
func Objects(t *testing.T, o store.Objects) {
	const key = "runs/a b/é+@%20/plan.json"
	ctx := t.Context()
	holds := func(text string) {
		t.Helper()
		if got, err := store.Read(ctx, o, key); err != nil || string(got) != text {
			t.Fatalf("got %q, %v; want %q", got, err, text)
		}
	}
	follow := func(method, body string) (int, string) {
		t.Helper()
		link, err := o.Link(ctx, method, key, 10*time.Minute)
		want(t, "linking", err, nil)
		request, err := http.NewRequestWithContext(ctx, method, link, strings.NewReader(body))
		want(t, "making a request", err, nil)
		response, err := http.DefaultClient.Do(request)
		want(t, "following a link", err, nil)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		want(t, "reading a response", err, nil)
		return response.StatusCode, string(text)
	}

	_, err := o.Open(ctx, key)
	want(t, "opening what is missing", err, store.ErrNotFound)
	if status, _ := follow(http.MethodGet, ""); status != http.StatusNotFound {
		t.Fatalf("a link to what is missing gave %d", status)
	}
	for _, text := range []string{"a long first version", "", "second"} {
		want(t, "writing", o.Put(ctx, key, []byte(text)), nil)
		holds(text)
	}
	if status, text := follow(http.MethodGet, ""); status != http.StatusOK || text != "second" {
		t.Fatalf("GET gave %d %q", status, text)
	}
	if status, text := follow(http.MethodPut, "third"); status != http.StatusOK {
		t.Fatalf("PUT gave %d %q", status, text)
	}
	holds("third")

	for _, prefix := range []string{"", "/", "runs"} {
		if o.Prune(ctx, prefix, time.Time{}) == nil {
			t.Fatalf("%q was taken for a prefix", prefix)
		}
	}
	want(t, "pruning another prefix", o.Prune(ctx, "runs/a/", time.Time{}), nil)
	want(t, "pruning what is older", o.Prune(ctx, "runs/", time.Now().Add(-time.Hour)), nil)
	for _, before := range []time.Time{{}, time.Now().Add(time.Hour)} {
		holds("third")
		want(t, "pruning", o.Prune(ctx, "runs/a b/", before), nil)
		_, err = o.Open(ctx, key)
		want(t, "opening what was pruned", err, store.ErrNotFound)
		want(t, "writing", o.Put(ctx, key, []byte("third")), nil)
	}
}
