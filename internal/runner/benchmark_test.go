package runner

import (
	"testing"

	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/testkit"
)

// BenchmarkPlan sets a whole plan job beside the three commands that a person would type.
func BenchmarkPlan(b *testing.B) {
	const text = `resource "terraform_data" "a" { count = 10 }`
	b.Run("job", func(b *testing.B) {
		r := newRig(b, "terraform")
		r.write("main.tf", text)
		for b.Loop() {
			r.run(r.add(job.Plan), job.Succeeded)
		}
	})
	b.Run("engine", func(b *testing.B) {
		m := testkit.NewModule(b, testkit.Program(b, "terraform"))
		m.Write(text)
		for b.Loop() {
			m.Run("init")
			m.Run("plan", "-out=saved")
			m.Run("show", "-json", "saved")
		}
	})
}
