package adopt

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestEveryResourceIsPlacedOrSetAside(t *testing.T) {
	cases := []struct {
		address, body string
		state         files
		want          string
	}{
		{"aws_sqs_queue.a", "", files{"name": "gift-cards-PROD-in"}, "services/gift-cards/production"},
		{"aws_sqs_queue.b", "", files{"tags.%": "2", "tags.service": "../Gift Cards", "tags.Env": "stg"}, "services/gift-cards/staging"},
		{"aws_sqs_queue.agreed", "", files{"name": "cart-prod-x", "tags.%": "2", "tags.Service": "cart", "tags.Env": "production"}, "services/cart/production"},
		{"aws_sqs_queue.two", "", files{"name": "cart-prod-x", "tags.%": "2", "tags.Service": "till", "tags.Env": "prod"}, "ambiguous"},
		{"aws_sqs_queue.none", "", files{"name": "cart-dev-x"}, "unmatched"},
		{"aws_sqs_queue.twin", "", files{"id": "aws_sqs_queue.a"}, "duplicate"},
		{"aws_sqs_queue.new", `name = "cart-prod-y"`, nil, "not_importable"},
		{"aws_sqs_queue.counted", "count = 2", files{"name": "cart-prod-z"}, "not_importable"},
		{"aws_iam_policy_attachment.a", "", files{"name": "cart-prod-z"}, "not_importable"},
		{"aws_default_vpc.a", "", files{"name": "cart-prod-z"}, "skipped"},
		{"aws_sqs_queue_policy.owned", "a = [aws_sqs_queue.a.id, aws_vpc.a.id]", files{}, "services/gift-cards/production"},
		{"aws_thing.torn", "a = [aws_sqs_queue.a.id, aws_sqs_queue.b.id]", files{}, "ambiguous"},
		{"aws_thing.chained", "a = aws_subnet.a.id", files{}, "network"},
		{"aws_subnet.a", `vpc_id = "vpc-0123abcd"`, files{}, "network"},
		{"aws_vpc.a", "", files{"id": "vpc-0123abcd"}, "network"},
	}
	config, state, want := "", map[string]files{}, files{}
	for _, c := range cases {
		typ, name, _ := strings.Cut(c.address, ".")
		config += fmt.Sprintf("resource %q %q {\n%s\n}\n", typ, name, c.body)
		if want[c.address] = c.want; c.state != nil {
			if state[c.address] = c.state; c.state["id"] == "" {
				c.state["id"] = c.address
			}
		}
	}
	o := split(t, files{"main.tf": config, "terraform.tfstate": oldState(state), "rules.yaml": `
values:
  environment: {production: [prod], staging: [stg]}
rules:
  - name: "{service}-{environment}-*"
  - tags: {Service: "{service}", Env: "{environment}"}
  - {type: "aws_default_*", skip: true}
  - follow: true
  - {type: "aws_vpc|aws_eip", fallback: true, stack: ./network/}
`})
	got := files{}
	for _, p := range o.Report.Placed {
		got[p.Address] = p.Stack
	}
	for _, s := range o.Report.SetAside {
		got[s.Address] = string(s.Reason)
		o.has("report/set-aside", `resource "`+strings.Replace(s.Address, ".", `" "`, 1)+`"`)
	}
	if diff := cmp.Diff(want, got); diff != "" || len(o.Report.Agreed) != 1 {
		t.Errorf("%s%+v", diff, o.Report.Agreed)
	}
}

func TestImportIDs(t *testing.T) {
	for _, c := range []struct {
		typ   string
		state files
		want  string
	}{
		{"aws_vpc", files{"id": "vpc-1"}, "vpc-1"},
		{"aws_db_instance", files{"id": "db-ABC", "identifier": "orders"}, "orders"},
		{"aws_route", files{"route_table_id": "rtb-1", "destination_cidr_block": "", "destination_ipv6_cidr_block": "::/0"}, "rtb-1_::/0"},
		{"aws_route", files{"id": "r-rtb-1123"}, ""},
		{"aws_ecs_service", files{"cluster": "arn:aws:ecs:eu-west-1:1:cluster/main", "name": "web"}, "main/web"},
		{"aws_lambda_permission", files{"function_name": "arn:aws:lambda:eu-west-1:1:function:f", "qualifier": "live", "statement_id": "s"}, "f:live/s"},
		{"aws_iam_user_group_membership", files{"user": "ana", "groups.#": "2", "groups.0": "a", "groups.1": "b"}, "ana/a/b"},
		{"aws_security_group_rule", files{"security_group_id": "sg-1", "type": "egress", "protocol": "-1", "from_port": "0", "to_port": "0",
			"self": "true", "cidr_blocks.#": "1", "cidr_blocks.0": "0.0.0.0/0"}, "sg-1_egress_all_0_0_0.0.0.0/0_self"},
	} {
		if got := importID(c.typ, &instance{attrs: unflatten(c.state)}); got != c.want {
			t.Errorf("%s: got %q, want %q", c.typ, got, c.want)
		}
	}
}
