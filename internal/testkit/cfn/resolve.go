package cfn

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

type declaration struct {
	Type, DeletionPolicy, UpdateReplacePolicy string
	DependsOn, Properties                     any
}

// identities say which property names a resource, and how its ARN goes on after "arn:aws:".
var identities = map[string]struct {
	property, arn string
	// refIsARN is set where Ref gives the ARN instead of the name.
	refIsARN bool
}{
	"AWS::CloudWatch::Alarm":           {property: "AlarmName", arn: "cloudwatch:REGION:ACCOUNT:alarm:NAME"},
	"AWS::CodeBuild::Project":          {property: "Name", arn: "codebuild:REGION:ACCOUNT:project/NAME"},
	"AWS::DynamoDB::Table":             {property: "TableName", arn: "dynamodb:REGION:ACCOUNT:table/NAME"},
	"AWS::ECS::Cluster":                {property: "ClusterName", arn: "ecs:REGION:ACCOUNT:cluster/NAME"},
	"AWS::ECS::TaskDefinition":         {property: "Family", arn: "ecs:REGION:ACCOUNT:task-definition/NAME:1", refIsARN: true},
	"AWS::Events::Rule":                {property: "Name", arn: "events:REGION:ACCOUNT:rule/NAME"},
	"AWS::IAM::Role":                   {property: "RoleName", arn: "iam::ACCOUNT:role/NAME"},
	"AWS::KMS::Key":                    {arn: "kms:REGION:ACCOUNT:key/NAME"},
	"AWS::Lambda::Function":            {property: "FunctionName", arn: "lambda:REGION:ACCOUNT:function:NAME"},
	"AWS::Logs::LogGroup":              {property: "LogGroupName", arn: "logs:REGION:ACCOUNT:log-group:NAME:*"},
	"AWS::S3::Bucket":                  {property: "BucketName", arn: "s3:::NAME"},
	"AWS::SNS::Topic":                  {property: "TopicName", arn: "sns:REGION:ACCOUNT:NAME", refIsARN: true},
	"AWS::SQS::Queue":                  {property: "QueueName", arn: "sqs:REGION:ACCOUNT:NAME"},
	"AWS::StepFunctions::StateMachine": {property: "StateMachineName", arn: "states:REGION:ACCOUNT:stateMachine:NAME", refIsARN: true},
}

type resolver struct {
	account, region string
	declared        map[string]declaration
	done            map[string]Resource
	// open are the resources being resolved. Meeting one of them again is a cycle.
	open []string
	err  error
}

func (r *resolver) fail(format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf(format, args...)
	}
}

func (r *resolver) resource(id string) Resource {
	if resource, ok := r.done[id]; ok {
		return resource
	}
	d, ok := r.declared[id]
	if !ok {
		r.fail("there is no resource %s", id)
		return Resource{}
	}
	if at := slices.Index(r.open, id); at >= 0 {
		r.fail("dependency cycle: %s -> %s", strings.Join(r.open[at:], " -> "), id)
		return Resource{}
	}
	r.open = append(r.open, id)
	dependsOn := Value{d.DependsOn}.Strings()
	for _, other := range dependsOn {
		r.resource(other)
	}
	resource := Resource{ID: id, Type: d.Type, DeletionPolicy: d.DeletionPolicy, UpdateReplacePolicy: d.UpdateReplacePolicy, Properties: Value{r.value(d.Properties)}}
	r.open, resource.DependsOn = r.open[:len(r.open)-1], dependsOn

	identity := identities[d.Type]
	resource.Name = cmp.Or(resource.Properties.At(identity.property).String(), id)
	if identity.arn != "" {
		resource.ARN = "arn:aws:" + strings.NewReplacer("REGION", r.region, "ACCOUNT", r.account, "NAME", resource.Name).Replace(identity.arn)
	}
	r.done[id] = resource
	return resource
}

func (r *resolver) value(v any) any {
	switch v := v.(type) {
	case []any:
		list := make([]any, len(v))
		for i, item := range v {
			list[i] = r.value(item)
		}
		return list
	case map[string]any:
		object := map[string]any{}
		for key, member := range v {
			if key == "Ref" || strings.HasPrefix(key, "Fn::") {
				return r.call(key, Value{r.value(member)})
			}
			object[key] = r.value(member)
		}
		return object
	}
	return v
}

func (r *resolver) call(function string, args Value) any {
	first, second := args.At("0").String(), args.At("1")
	switch function {
	case "Ref":
		return r.ref(args.String())
	case "Fn::GetAtt":
		return r.attribute(r.resource(first), second.String())
	case "Fn::Join":
		return strings.Join(second.Strings(), first)
	case "Fn::Select":
		return second.At(first).data
	case "Fn::GetAZs":
		return []any{r.region + "a", r.region + "b", r.region + "c"}
	case "Fn::Split":
		var parts []any
		for part := range strings.SplitSeq(second.String(), first) {
			parts = append(parts, part)
		}
		return parts
	case "Fn::Sub":
		if text, ok := args.data.(string); ok {
			return variable.ReplaceAllStringFunc(text, func(match string) string { return r.ref(match[2 : len(match)-1]) })
		}
	}
	r.fail("cannot evaluate %s of %s", function, args)
	return nil
}

var variable = regexp.MustCompile(`\$\{[^}]+\}`)

func (r *resolver) ref(name string) string {
	switch name {
	case "AWS::AccountId":
		return r.account
	case "AWS::Region":
		return r.region
	case "AWS::Partition":
		return "aws"
	case "AWS::URLSuffix":
		return "amazonaws.com"
	}
	resource := r.resource(name)
	if identities[resource.Type].refIsARN {
		return resource.ARN
	}
	return resource.Name
}

func (r *resolver) attribute(resource Resource, name string) string {
	switch {
	case name == "Arn" && resource.ARN != "":
		return resource.ARN
	case name == "FunctionUrl":
		target := resource.Properties.At("TargetFunctionArn").String()
		return "https://" + target[strings.LastIndex(target, ":")+1:] + ".invalid/"
	case name == "GroupId", name == "RegionalHostedZoneId", strings.HasSuffix(name, "Name"):
		return resource.Name
	}
	r.fail("cannot tell the %s of %s", name, resource.ID)
	return ""
}
