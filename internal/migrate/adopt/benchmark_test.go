package adopt

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stepform/stepform/internal/migrate"
)

// BenchmarkSplit reads, splits and writes 2,000 resources of 30 arguments as
// terraformer gives them. They make 100 stacks, and each refers to another stack.
func BenchmarkSplit(b *testing.B) {
	const resources = 2000
	var config strings.Builder
	state := map[string]files{}
	for i := range resources {
		name, service, environment := fmt.Sprint("tfer--queue-002D-", i), fmt.Sprint("service", i%50), []string{"staging", "production"}[i/50%2]
		attributes := files{"id": fmt.Sprint("queue-", i), "tags.%": "2", "tags.Service": service, "tags.Environment": environment}
		fmt.Fprintf(&config, "# Queue %d.\nresource \"aws_sqs_queue\" %q {\n", i, name)
		for n := range 28 {
			attributes[fmt.Sprint("setting_", n)] = "some value"
			fmt.Fprintf(&config, "  setting_%d = \"some value\"\n", n)
		}
		fmt.Fprintf(&config, "  next = \"${data.terraform_remote_state.local.outputs.aws_sqs_queue_tfer--queue-002D-%d_id}\"\n", (i+1)%resources)
		fmt.Fprintf(&config, "  tags = {\n    Service = %q\n    Environment = %q\n  }\n}\n", service, environment)
		fmt.Fprintf(&config, "output \"aws_sqs_queue_%s_id\" {\n  value = \"${aws_sqs_queue.%[1]s.id}\"\n}\n", name)
		state["aws_sqs_queue."+name] = attributes
	}
	o, err := options(b, files{"main.tf": config.String(), "terraform.tfstate": oldState(state),
		"rules.yaml": "rules:\n  - tags: {Service: '{service}', Environment: '{environment}'}\n  - follow: true\n"})
	if err != nil {
		b.Fatal(err)
	}
	for b.Loop() {
		result, err := Split(o)
		if err != nil {
			b.Fatal(err)
		}
		if _, err := migrate.Write(b.TempDir(), result.Files, migrate.WriteOptions{}); err != nil || len(result.Report.Stacks) != 100 || len(result.Report.Crossings) != resources {
			b.Fatalf("%d stacks and %d crossings: %v", len(result.Report.Stacks), len(result.Report.Crossings), err)
		}
	}
}
