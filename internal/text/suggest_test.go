package text

import "testing"

func TestSuggest(t *testing.T) {
	for word, want := range map[string]string{"dependsOn": "depends_on", "ulr": "url", "pth": "path", "zebra": "", "": ""} {
		if got := Suggest(word, []string{"depends_on", "url", "path", "watch"}); got != want {
			t.Errorf("Suggest(%q) = %q, want %q", word, got, want)
		}
	}
}
