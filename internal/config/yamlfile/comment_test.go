package yamlfile

import (
	"strings"
	"testing"
)

func TestAValueThatBecameACommentIsRefused(t *testing.T) {
	var into struct{ Channel, Other string }
	for _, text := range []string{"channel: #prod\n", "channel: #prod\nother: x\n"} {
		if _, err := Decode("f.yaml", []byte(text), &into); err == nil || !strings.Contains(err.Error(), "f.yaml:1") {
			t.Errorf("%q: got %v", text, err)
		}
	}
	for _, text := range []string{"channel: # none yet\n", "channel: '#prod' #main\n", "channel:\n#other:\n"} {
		if _, err := Decode("f.yaml", []byte(text), &into); err != nil {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
