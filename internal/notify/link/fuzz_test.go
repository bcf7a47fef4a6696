package link

import (
	"testing"
	"time"
)

func FuzzOnlyTheSealedTokenOpens(f *testing.F) {
	key := []byte("key")
	sealed := func(person string) (claim, string) {
		c := claim{run: "run", request: "offer", channel: "email", expires: time.Unix(1800000000, 0), person: person}
		return c, c.seal(key)
	}
	_, token := sealed("ana@example.com")
	f.Add("ana@example.com", token[1:])
	f.Add("a b ", "")
	f.Fuzz(func(t *testing.T, person, other string) {
		want, token := sealed(person)
		if got, err := unseal(key, token); err != nil || got != want {
			t.Errorf("got %+v: %v", got, err)
		}
		if _, err := unseal([]byte("another"), token); err == nil {
			t.Error("another key opens it")
		}
		if got, err := unseal(key, other); err == nil && got.person != "ana@example.com" && got != want {
			t.Errorf("a forgery says %+v", got)
		}
	})
}
