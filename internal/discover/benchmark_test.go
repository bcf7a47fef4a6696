package discover

import (
	"fmt"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stepform/stepform/internal/git"
	"github.com/stepform/stepform/internal/testkit"
)

// monorepo has ten files for each stack, no two alike, so that no cache helps.
// Five are configuration. Each stack calls one of 20 modules, which all call a
// shared one, and reads the state of another stack.
func monorepo(stacks int) files {
	content := files{"modules/common/main.tf": resource, "stepform.yaml": "stacks: [{match: 'services/*/env0', watch: ['config/**']}]", "config/a": ""}
	for i := range 20 {
		content[fmt.Sprintf("modules/m%d/main.tf", i)] = call("../common") + block("name = var.name", "policy = file(var.policy)")
	}
	template := files{
		"backend.tf":   s3("ID") + "terraform {\n  required_version = \">= 1.5\"\n}\n",
		"data.tf":      "# ID\n" + readsS3("UP"),
		"variables.tf": "variable \"name\" {\n  type    = string\n  default = \"ID\"\n}\n\nvariable \"size\" {\n  type = number\n}\n",
		"outputs.tf":   output(`"ID-${aws_sqs_queue.jobs.arn}"`),
		"main.tf": call("../../../modules/MODULE", `name = "ID"`, `policy = "${path.module}/files/policy.json"`) + `
resource "aws_sqs_queue" "jobs" {
  name             = "${var.name}-jobs"
  max_message_size = var.size
  policy           = templatefile("${path.module}/files/queue.tpl", { name = var.name })
  tags             = { Service = var.name, Network = data.terraform_remote_state.r.outputs.id }
}
`,
		"terraform.tfvars": "size = 1024 # ID\n", ".terraform.lock.hcl": "# ID\n", "README.md": "ID", "files/policy.json": `["ID"]`, "files/queue.tpl": "ID ${name}",
	}
	for i := range stacks {
		fill := strings.NewReplacer("ID", fmt.Sprint("s", i), "UP", fmt.Sprint("s", i/2), "MODULE", fmt.Sprint("m", i%20))
		for name, text := range template {
			content[fmt.Sprintf("services/s%d/env%d/%s", i/4, i%4, name)] = fill.Replace(text)
		}
	}
	return content
}

// cpuTime is that of this process and its finished children, which are git.
func cpuTime() (total time.Duration) {
	for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
		var usage syscall.Rusage
		_ = syscall.Getrusage(who, &usage) // It fails only on a bad argument.
		total += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	return total
}

// BenchmarkAffected changes the module that every stack reaches. The memory is
// all that Go has ever taken from the system, so sizes run in rising order.
func BenchmarkAffected(b *testing.B) {
	for _, stacks := range []int{200, 1000, 5000} {
		b.Run(fmt.Sprint(stacks), func(b *testing.B) {
			source := testkit.NewRepo(b)
			importCommits(b, source, "main", monorepo(stacks), files{"modules/common/main.tf": output("1")})
			repo, start := must(git.Open(b.Context(), source.Dir)), cpuTime()
			for b.Loop() {
				same(b, len(must(Outside{}.Affected(b.Context(), repo, "main^", "main")).Changes), stacks)
			}
			b.ReportMetric((cpuTime()-start).Seconds()/float64(b.N), "cpu-s/op")
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.Sys)/1e6, "peak-MB")
		})
	}
}
