package runner

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/stepform/stepform/internal/engine"
	"github.com/stepform/stepform/internal/job"
)

func TestAVariablesMarkNeedsAKeyThatTheBundleLacks(t *testing.T) {
	const name = "TF_VAR_pin"
	kept := func(m manifest, key, value string) bool {
		s := &session{claimedJob: &claimedJob{}, cli: &engine.CLI{}, manifest: m, env: map[string]string{name: value}}
		s.Run, s.Work = "run", &job.Work{MarkKey: key}
		s.dropChangedVariables()
		return len(s.env) == 1
	}
	m := manifest{Salt: "salt"}
	planner := &session{claimedJob: &claimedJob{}, cli: &engine.CLI{}, manifest: m, env: map[string]string{name: "1234"}}
	planner.Run, planner.Work = "run", &job.Work{MarkKey: "key"}
	m.Variables = map[string]string{name: planner.variableMark(name)}
	if !kept(m, "key", "1234") || kept(m, "key", "4321") || kept(m, "", "1234") {
		t.Error("the mark must match for its own value and key, and for no other")
	}
	unsalted := manifest{Variables: map[string]string{name: fmt.Sprintf("%x", sha256.Sum256([]byte("run\x001234")))}}
	if !kept(unsalted, "key", "1234") || kept(unsalted, "key", "4321") {
		t.Error("a bundle without a salt must still tell its value from another")
	}
}
