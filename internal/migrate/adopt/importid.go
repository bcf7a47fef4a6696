package adopt

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"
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
