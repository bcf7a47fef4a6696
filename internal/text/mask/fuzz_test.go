package mask

import (
	"slices"
	"strings"
	"testing"
)

func FuzzAStreamIsMaskedAsTheWholeIs(f *testing.F) {
	f.Add("hunter2 two", "a hunter2 ", "\n", uint8(0))
	f.Add(`{"key": "abababab"}`, "ababab", "abab", uint8(2))
	f.Add("line one\nline two\n", "  ", " \n", uint8(4))
	f.Fuzz(func(t *testing.T, secret, before, after string, size uint8) {
		var set Set
		set.Add(secret)
		text := before + secret + after
		whole := set.String(text)
		var streamed strings.Builder
		w := set.Writer(&streamed, Long)
		for piece := range slices.Chunk([]byte(text), int(size)+1) {
			_, _ = w.Write(piece)
		}
		if _ = w.Flush(); streamed.String() != whole {
			t.Errorf("streamed %q, whole %q", streamed.String(), whole)
		}
		if bare := strings.TrimSpace(secret); len(bare) >= Shortest && !strings.Contains(bare, "*") && strings.Contains(whole, bare) {
			t.Errorf("the secret is in %q", whole)
		}
	})
}
