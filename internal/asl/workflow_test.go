package asl

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stepform/stepform/statemachine/definition"
)

func TestStepformsWorkflowLoads(t *testing.T) {
	_, err := Load(definition.JSON)
	must(t, err)
}

// BenchmarkTokenMap parks every child of a Distributed Map on a token, and
// answers them one by one. The time for a child should not grow with their number.
func BenchmarkTokenMap(b *testing.B) {
	for _, children := range []int{100, 1000, 4000} {
		b.Run(fmt.Sprint(children), func(b *testing.B) {
			with, tokens := asking()
			e := serve(b, b.TempDir(), with)
			for i := 0; b.Loop(); i++ {
				name := fmt.Sprint(i)
				start(b, e, name, mapOf(tokenTask, `"ResultPath": null,`), sequence(children))
				eventually(b, "every token", func() bool { return len(tokens) == children })
				reaches(b, e, name, Activity{Waiting: children})
				for range children {
					must(b, e.SendTaskSuccess(b.Context(), <-tokens, []byte("{}")))
				}
				ends(b, e, name, Succeeded, "")
			}
			b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N*children), "ms/child")
		})
	}
}

// BenchmarkTaskChain measures the time from one task's start to the next one's.
func BenchmarkTaskChain(b *testing.B) {
	const length = 100
	var states strings.Builder
	for i := range length {
		fmt.Fprintf(&states, `"T%d": {%s, "Next": "T%d"},`, i, workTask, i+1)
	}
	chain := machine(fmt.Sprintf(`"A": {"Type": "Pass", "Next": "T0"}, %s "T%d": {"Type": "Pass", "End": true}`, &states, length))
	for name, accept := range map[string]func(Call) bool{"plain": nil, "Accept": func(Call) bool { return true }} {
		b.Run(name, func(b *testing.B) {
			calls := make(chan Call, length)
			e := serve(b, b.TempDir(), integrations{"work": {Accept: accept, Start: func(ctx context.Context, call Call) (json.RawMessage, error) {
				calls <- call
				return echo(ctx, call)
			}}})
			for i := 0; b.Loop(); i++ {
				start(b, e, fmt.Sprint(i), chain, "")
				for range length {
					receive(b, calls)
				}
			}
			b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N*length), "ms/task")
		})
	}
}
