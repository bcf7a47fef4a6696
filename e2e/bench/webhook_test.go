package bench

import (
	"fmt"
	"testing"

	"github.com/stepform/stepform/e2e/harness"
)

// holding is a stack of ten resources.
func holding(value int) harness.Files {
	code := ""
	for i := range 10 {
		code += fmt.Sprintf("resource \"terraform_data\" \"r%d\" {\n  input = %d\n}\n", i, value)
	}
	return harness.Files{"main.tf": code}
}

// BenchmarkWebhookToComment previews a pull request that changes every stack.
// The sides take turns, and each figure is the median of its rounds.
func BenchmarkWebhookToComment(b *testing.B) {
	for _, size := range []struct {
		stacks, rounds int
		target         float64
	}{{1, 11, 3.5}, {50, 3, 2.3}} {
		b.Run(fmt.Sprint("stacks=", size.stacks), func(b *testing.B) {
			site := harness.New(b, harness.Terraform)
			d := serve(b, site, stacks(size.stacks, holding(0)))
			var r race
			for b.Loop() {
				for range size.rounds {
					files := holding(len(r.ours) + 1)
					r.add(d.preview(b, stacks(size.stacks, files), 10*size.stacks), bare(b, site, size.stacks, files))
				}
			}
			r.report(b, size.target)
		})
	}
}
