package statemachine_test

import (
	"bytes"
	"testing"

	"github.com/aws/jsii-runtime-go"

	"github.com/stepform/stepform/statemachine"
	"github.com/stepform/stepform/statemachine/definition"
)

func TestCommittedDefinitionIsFresh(t *testing.T) {
	t.Cleanup(jsii.Close)
	fresh, err := statemachine.Portable()
	if err != nil {
		t.Fatal(err)
	}
	if !bytes.Equal(fresh, definition.JSON) {
		t.Error("statemachine/definition/definition.json is stale: run go generate ./statemachine")
	}
}
