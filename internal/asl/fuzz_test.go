package asl

import (
	"encoding/json"
	"testing"

	"github.com/stepform/stepform/statemachine/definition"
)

func FuzzLoad(f *testing.F) {
	f.Add(definition.JSON)
	f.Fuzz(func(_ *testing.T, text []byte) { _, _ = Load(text) })
}

func FuzzATemplateGivesJSON(f *testing.F) {
	f.Add([]byte(`{"a": [{"b.$": "$.c.d"}], "e.$": "$$.Task.Token"}`), []byte(`{"c": {"d": [1, 2.5, null, "x,é"]}}`))
	f.Fuzz(func(t *testing.T, text, input []byte) {
		var parameters template
		if parameters.UnmarshalJSON(text) != nil || !json.Valid(input) {
			return
		}
		if result, err := parameters.fill(input, "token"); err == nil && !json.Valid(result) {
			t.Errorf("the result is %s", result)
		}
	})
}
