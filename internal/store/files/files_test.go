package files

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/testkit/storetest"
)

func TestContract(t *testing.T) {
	objects := New(t.TempDir(), "")
	server := httptest.NewServer(objects)
	defer server.Close()
	objects.base = server.URL
	storetest.Objects(t, objects)
}

func TestLinkAllowsOneMethodOnOneObjectForAWhile(t *testing.T) {
	objects := New(t.TempDir(), "")
	for _, key := range []string{"a", "b"} {
		if err := objects.Put(t.Context(), key, []byte(key)); err != nil {
			t.Fatal(err)
		}
	}
	fresh, _ := objects.Link(t.Context(), http.MethodGet, "a", time.Hour)
	expired, _ := objects.Link(t.Context(), http.MethodGet, "a", -time.Hour)
	for _, c := range []struct {
		method, link string
		want         int
	}{
		{"GET", fresh, 200}, {"PUT", fresh, 403}, {"GET", expired, 403},
		{"GET", strings.Replace(fresh, "key=a", "key=b", 1), 403},
	} {
		w := httptest.NewRecorder()
		objects.ServeHTTP(w, httptest.NewRequest(c.method, c.link, nil))
		if w.Code != c.want {
			t.Errorf("%s %s: got %d, want %d", c.method, c.link, w.Code, c.want)
		}
	}
}

func TestKeysStayInside(t *testing.T) {
	objects := New(t.TempDir(), "")
	for _, key := range []string{"../x", "/x", "a/../../x", "", "."} {
		if objects.Put(t.Context(), key, nil) == nil {
			t.Errorf("%q was accepted", key)
		}
	}
}

func TestBrokenUploadKeepsTheOldObject(t *testing.T) {
	objects := New(t.TempDir(), "")
	if err := objects.Put(t.Context(), "a", []byte("old")); err != nil {
		t.Fatal(err)
	}
	if objects.write("a", io.MultiReader(strings.NewReader("ne"), iotest.ErrReader(errors.New("cut")))) == nil {
		t.Fatal("the upload succeeded")
	}
	if got, _ := store.Read(t.Context(), objects, "a"); string(got) != "old" {
		t.Fatalf("got %q", got)
	}
}
