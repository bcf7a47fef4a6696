package repoconfig

import "testing"

func TestVariablesOfAScript(t *testing.T) {
	got := ScriptVariables(`own=1; for f in *; do echo "$f $own ${given}"; done; PATH=$PATH:/bin`)
	if len(got) != 2 || !got["given"] || !got["PATH"] {
		t.Errorf("got %v", got)
	}
}
