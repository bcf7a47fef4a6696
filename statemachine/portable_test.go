package statemachine_test

import (
	"bytes"
	"flag"
	"os"
	"testing"

	"github.com/aws/jsii-runtime-go"

	"github.com/stepform/stepform/statemachine"
	"github.com/stepform/stepform/statemachine/definition"
)

var update = flag.Bool("update", false, "rewrite the definition")

func TestCommittedDefinitionIsFresh(t *testing.T) {
	t.Cleanup(jsii.Close)
	fresh, err := statemachine.Portable()
	if err != nil {
		t.Fatal(err)
	}
	if *update {
		if err := os.WriteFile("definition/definition.json", fresh, 0o644); err != nil {
			t.Fatal(err)
		}
	} else if !bytes.Equal(fresh, definition.JSON) {
		t.Error("statemachine/definition/definition.json is stale: run go generate ./statemachine")
	}
}
