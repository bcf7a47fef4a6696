package adopt

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// notImportable are the common types that generators write and that no provider imports.
var notImportable = strings.Fields(`
	aws_main_route_table_association aws_iam_policy_attachment aws_iam_group_membership aws_autoscaling_attachment
	aws_acm_certificate_validation aws_elb_attachment aws_lambda_invocation aws_vpn_gateway_attachment
	aws_vpn_gateway_route_propagation aws_vpn_connection_route null_resource local_file local_sensitive_file
	tls_private_key random_password`)

// importIDs has the types whose import id is not the id in their state.
var importIDs = map[string]func(*instance) string{
	"aws_api_gateway_authorizer":               from("{rest_api_id}/{id}"),
	"aws_api_gateway_deployment":               from("{rest_api_id}/{id}"),
	"aws_api_gateway_gateway_response":         from("{rest_api_id}/{response_type}"),
	"aws_api_gateway_integration":              from("{rest_api_id}/{resource_id}/{http_method}"),
	"aws_api_gateway_integration_response":     from("{rest_api_id}/{resource_id}/{http_method}/{status_code}"),
	"aws_api_gateway_method":                   from("{rest_api_id}/{resource_id}/{http_method}"),
	"aws_api_gateway_method_response":          from("{rest_api_id}/{resource_id}/{http_method}/{status_code}"),
	"aws_api_gateway_model":                    from("{rest_api_id}/{name}"),
	"aws_api_gateway_resource":                 from("{rest_api_id}/{id}"),
	"aws_api_gateway_stage":                    from("{rest_api_id}/{stage_name}"),
	"aws_api_gateway_usage_plan_key":           from("{usage_plan_id}/{key_id}"),
	"aws_apigatewayv2_authorizer":              from("{api_id}/{id}"),
	"aws_apigatewayv2_deployment":              from("{api_id}/{id}"),
	"aws_apigatewayv2_integration":             from("{api_id}/{id}"),
	"aws_apigatewayv2_route":                   from("{api_id}/{id}"),
	"aws_apigatewayv2_stage":                   from("{api_id}/{name}"),
	"aws_appautoscaling_policy":                from("{service_namespace}/{resource_id}/{scalable_dimension}/{name}"),
	"aws_appautoscaling_target":                from("{service_namespace}/{resource_id}/{scalable_dimension}"),
	"aws_autoscaling_lifecycle_hook":           from("{autoscaling_group_name}/{name}"),
	"aws_autoscaling_policy":                   from("{autoscaling_group_name}/{name}"),
	"aws_autoscaling_schedule":                 from("{autoscaling_group_name}/{scheduled_action_name}"),
	"aws_backup_selection":                     from("{plan_id}|{id}"),
	"aws_cloudwatch_event_target":              from("{event_bus_name}/{rule}/{target_id}", "{rule}/{target_id}"),
	"aws_cloudwatch_log_metric_filter":         from("{log_group_name}:{name}"),
	"aws_cloudwatch_log_stream":                from("{log_group_name}:{name}"),
	"aws_cloudwatch_log_subscription_filter":   from("{log_group_name}|{name}"),
	"aws_cognito_user_pool_client":             from("{user_pool_id}/{id}"),
	"aws_db_instance":                          from("{identifier}"),
	"aws_ecs_cluster":                          from("{name}"),
	"aws_ecs_service":                          serviceID,
	"aws_ecs_task_definition":                  from("{arn}"),
	"aws_iam_group_policy_attachment":          from("{group}/{policy_arn}"),
	"aws_iam_role_policy_attachment":           from("{role}/{policy_arn}"),
	"aws_iam_user_group_membership":            membershipID,
	"aws_iam_user_policy_attachment":           from("{user}/{policy_arn}"),
	"aws_lambda_alias":                         ofFunction("{function_name}/{name}"),
	"aws_lambda_function":                      ofFunction("{function_name}"),
	"aws_lambda_permission":                    ofFunction("{function_name}:{qualifier}/{statement_id}", "{function_name}/{statement_id}"),
	"aws_lb_target_group_attachment":           from("{target_group_arn},{target_id},{port},{availability_zone}", "{target_group_arn},{target_id},{port}", "{target_group_arn},{target_id}"),
	"aws_network_acl_rule":                     from("{network_acl_id}:{rule_number}:{protocol}:{egress}"),
	"aws_route":                                from("{route_table_id}_{destination_cidr_block}", "{route_table_id}_{destination_ipv6_cidr_block}", "{route_table_id}_{destination_prefix_list_id}"),
	"aws_route_table_association":              from("{subnet_id}/{route_table_id}", "{gateway_id}/{route_table_id}"),
	"aws_s3_object":                            from("{bucket}/{key}"),
	"aws_security_group_rule":                  securityRuleID,
	"aws_ssm_maintenance_window_target":        from("{window_id}/{id}"),
	"aws_ssm_maintenance_window_task":          from("{window_id}/{id}"),
	"aws_volume_attachment":                    from("{device_name}:{volume_id}:{instance_id}"),
	"aws_vpc_dhcp_options_association":         from("{vpc_id}"),
	"aws_vpc_endpoint_route_table_association": from("{vpc_endpoint_id}/{route_table_id}"),
	"aws_vpc_endpoint_subnet_association":      from("{vpc_endpoint_id}/{subnet_id}"),
	"aws_wafv2_ip_set":                         from("{id}/{name}/{scope}"),
	"aws_wafv2_regex_pattern_set":              from("{id}/{name}/{scope}"),
	"aws_wafv2_rule_group":                     from("{id}/{name}/{scope}"),
	"aws_wafv2_web_acl":                        from("{id}/{name}/{scope}"),
}

// importID is empty when the state does not say enough.
func importID(resourceType string, in *instance) string {
	if build := importIDs[resourceType]; build != nil {
		return build(in)
	}
	return in.public("id")
}

// public is an attribute as text, unless the state marks it sensitive.
func (in *instance) public(name string) string {
	if in.marked([]string{name}) {
		return ""
	}
	return in.text(name)
}

var placeholder = regexp.MustCompile(`\{(\w+)\}`)

// fill replaces each {name}, and returns the first one that has no value.
func fill(form string, value func(name string) string) (text, missing string) {
	text = placeholder.ReplaceAllStringFunc(form, func(match string) string {
		given := value(match[1 : len(match)-1])
		if given == "" {
			missing = cmp.Or(missing, match)
		}
		return given
	})
	return text, missing
}

// from takes the first form whose attributes are all set.
func from(forms ...string) func(*instance) string {
	return func(in *instance) string {
		for _, form := range forms {
			if id, missing := fill(form, in.public); missing == "" {
				return id
			}
		}
		return ""
	}
}

var functionARN = regexp.MustCompile(`^arn:[^/]*?:function:`)

// ofFunction is from, for a function_name that may be an ARN.
func ofFunction(forms ...string) func(*instance) string {
	return func(in *instance) string { return functionARN.ReplaceAllString(from(forms...)(in), "") }
}

func serviceID(in *instance) string {
	if in.public("cluster") == "" || in.public("name") == "" {
		return ""
	}
	return path.Base(in.public("cluster")) + "/" + in.public("name")
}

func (in *instance) texts(name string) (all []string) {
	if !in.marked([]string{name}) {
		for _, value := range elements(in.attrs[name]) {
			all = append(all, asText(value))
		}
	}
	return all
}

func membershipID(in *instance) string {
	if in.public("user") == "" || len(in.texts("groups")) == 0 {
		return ""
	}
	return in.public("user") + "/" + strings.Join(in.texts("groups"), "/")
}

func securityRuleID(in *instance) string {
	sources := slices.Concat(in.texts("cidr_blocks"), in.texts("ipv6_cidr_blocks"), in.texts("prefix_list_ids"))
	if in.text("self") == "true" {
		sources = append(sources, "self")
	} else if group := in.public("source_security_group_id"); group != "" {
		sources = append(sources, group)
	}
	id := from("{security_group_id}_{type}_{protocol}_{from_port}_{to_port}")(in)
	if id == "" || len(sources) == 0 {
		return ""
	}
	return strings.Replace(id, "gress_-1_", "gress_all_", 1) + "_" + strings.Join(sources, "_")
}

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
