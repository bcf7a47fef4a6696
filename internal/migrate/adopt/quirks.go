package adopt

import (
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// quirk is an argument that generators write and that the AWS provider refuses.
type quirk struct {
	// at is the argument's name, after those of the blocks that hold it.
	at string
	// A quirk with neither of these always holds. zero is for 0, false, "" and [],
	// and beside names a rival argument or block that says the same.
	zero   bool
	beside string
}

var everywhere = []quirk{{at: "tags_all"}, {at: "id"}, {at: "name_prefix", beside: "name"}}

var quirks = map[string][]quirk{
	"aws_autoscaling_group": {{at: "availability_zones", beside: "vpc_zone_identifier"}, {at: "launch_template.name", beside: "id"}},
	"aws_db_instance":       {{at: "identifier_prefix", beside: "identifier"}, {at: "domain_dns_ips", zero: true}, {at: "name", beside: "db_name"}},
	"aws_dynamodb_table":    {{at: "point_in_time_recovery.recovery_period_in_days", zero: true}},
	"aws_instance": {
		{at: "ipv6_address_count", zero: true}, {at: "ipv6_addresses", zero: true}, {at: "launch_template.name", beside: "id"},
		{at: "cpu_core_count", beside: "cpu_options"}, {at: "cpu_threads_per_core", beside: "cpu_options"},
		{at: "primary_network_interface", beside: "subnet_id"},
	},
	"aws_kms_key":                     {{at: "rotation_period_in_days", zero: true}},
	"aws_lambda_event_source_mapping": {{at: "parallelization_factor", zero: true}, {at: "maximum_record_age_in_seconds", zero: true}},
	"aws_lb":                          {{at: "subnets", beside: "subnet_mapping"}},
	"aws_lb_listener":                 {{at: "default_action.order", zero: true}},
	"aws_network_interface": {
		{at: "private_ip_list", beside: "private_ips"}, {at: "private_ips_count", zero: true}, {at: "ipv4_prefix_count", zero: true},
		{at: "ipv6_address_count", zero: true}, {at: "ipv6_prefix_count", zero: true}, {at: "ipv6_address_list", zero: true},
	},
	"aws_route53_record": {{at: "multivalue_answer_routing_policy", zero: true}, {at: "ttl", zero: true, beside: "alias"}, {at: "records", zero: true}},
	"aws_s3_bucket":      {{at: "arn"}, {at: "hosted_zone_id"}, {at: "bucket_prefix", beside: "bucket"}, {at: "acl", beside: "grant"}},
	"aws_sns_topic":      {{at: "signature_version", zero: true}},
	"aws_sqs_queue":      {{at: "sqs_managed_sse_enabled", zero: true, beside: "kms_master_key_id"}},
	"aws_ssm_parameter":  {{at: "arn"}},
	"aws_subnet": {
		{at: "map_customer_owned_ip_on_launch", zero: true}, {at: "enable_lni_at_device_index", zero: true},
		{at: "availability_zone_id", beside: "availability_zone"},
	},
	"aws_vpc": {{at: "ipv6_netmask_length", zero: true}, {at: "enable_classiclink", zero: true}, {at: "enable_classiclink_dns_support", zero: true}},
}

// mend takes out what would fail validation.
func (b *block) mend() {
	if !strings.HasPrefix(b.typ, "aws_") {
		return
	}
	for _, q := range slices.Concat(everywhere, quirks[b.typ]) {
		b.mendBody(b.body, strings.Split(q.at, "."), q)
	}
	// -generate-config-out gives each route every field, and "" is no valid CIDR block.
	if routes := b.body.Attributes["route"]; routes != nil && strings.HasSuffix(b.typ, "route_table") {
		_ = hclsyntax.VisitAll(routes.Expr, func(node hclsyntax.Node) hcl.Diagnostics {
			if text, ok := node.(*hclsyntax.TemplateExpr); ok && b.slice(text.Range()) == `""` {
				b.cuts, b.mended = append(b.cuts, replace(text.Range(), "null")), append(b.mended, "empty fields of route")
			}
			return nil
		})
	}
	b.mended = slices.Compact(b.mended)
}

func (b *block) mendBody(body *hclsyntax.Body, at []string, q quirk) {
	cut := false
	for _, nested := range body.Blocks {
		if nested.Type == at[0] && len(at) > 1 {
			b.mendBody(nested.Body, at[1:], q)
		} else if nested.Type == at[0] && !q.zero && isSet(body, q.beside) {
			b.cuts, cut = append(b.cuts, b.file.cut(nested.Range())), true
		}
	}
	if a := body.Attributes[at[0]]; a != nil && len(at) == 1 && (!q.zero || isZero(a)) && (q.beside == "" || isSet(body, q.beside)) {
		if value, known := evaluated(a.Expr, nil); !known || !value.IsNull() {
			b.cuts, cut = append(b.cuts, b.file.cut(a.SrcRange)), true
		}
	}
	if cut {
		b.mended = append(b.mended, q.at)
	}
}

func isZero(a *hclsyntax.Attribute) bool {
	value, known := evaluated(a.Expr, nil)
	if known && !value.IsNull() && value.CanIterateElements() {
		return value.LengthInt() == 0
	}
	return known && (value.IsNull() || slices.Contains([]string{"", "0", "false"}, asText(value)))
}

func isSet(body *hclsyntax.Body, name string) bool {
	if a := body.Attributes[name]; a != nil {
		return !isZero(a)
	}
	return slices.ContainsFunc(body.Blocks, func(nested *hclsyntax.Block) bool { return nested.Type == name })
}
