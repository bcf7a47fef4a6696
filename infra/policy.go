package infra

import (
	"slices"
	"strings"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsiam"
	"github.com/aws/constructs-go/constructs/v10"
	"github.com/aws/jsii-runtime-go"
	"github.com/cdklabs/cdk-nag-go/cdknag/v2"
)

// names derives names and ARNs without referring to any resource.
type names struct{ prefix, partition, region, account string }

func newNames(scope constructs.Construct, prefix string) names {
	stack := awscdk.Stack_Of(scope)
	return names{prefix, *stack.Partition(), *stack.Region(), *stack.Account()}
}

func (n names) name(part string) string { return n.prefix + "-" + part }

func (n names) arn(service, resource string) string {
	return strings.Join([]string{"arn", n.partition, service, n.region, n.account, resource}, ":")
}

func (n names) machineARN() string { return n.arn("states", "stateMachine:"+n.prefix) }

// roleName has the region in it because IAM's names span all regions.
func (n names) roleName(part string) string { return n.name(n.region + "-" + part) }

func (n names) roleARN(part string) string {
	return "arn:" + n.partition + ":iam::" + n.account + ":role/" + n.roleName(part)
}

// statement builds a policy's statement, as in allow(actions).when(...).on(resources).
type statement struct {
	effect     awsiam.Effect
	actions    []string
	conditions []condition
	everyone   bool
}

type condition struct {
	operator, key string
	values        []string
}

func allow(actions ...string) statement {
	return statement{effect: awsiam.Effect_ALLOW, actions: actions}
}

func deny(actions ...string) statement {
	return statement{effect: awsiam.Effect_DENY, actions: actions}
}

func (s statement) when(operator, key string, values ...string) statement {
	s.conditions = append(s.conditions[:len(s.conditions):len(s.conditions)], condition{operator, key, values})
	return s
}

// toAllBut makes the statement one for a resource's policy, about every other principal.
func (s statement) toAllBut(principals []string) statement {
	s.everyone = true
	return s.when("ArnNotLike", "aws:PrincipalArn", principals...)
}

func (s statement) on(resources ...string) awsiam.PolicyStatement {
	built := awsiam.NewPolicyStatement(&awsiam.PolicyStatementProps{
		Effect: s.effect, Actions: jsii.Strings(s.actions...), Resources: jsii.Strings(resources...),
	})
	if s.everyone {
		built.AddAnyPrincipal()
	}
	for _, c := range s.conditions {
		var value any = c.values
		if len(c.values) == 1 {
			value = c.values[0]
		}
		built.AddCondition(&c.operator, map[string]any{c.key: value})
	}
	return built
}

func grant(role awsiam.IRole, statements ...awsiam.PolicyStatement) {
	for _, s := range statements {
		role.AddToPrincipalPolicy(s)
	}
}

// perStatement keeps a long list in statements small enough for CDK to spread
// over further policies, since a role's inline ones may have only 10 KB.
const perStatement = 20

// grantEach adds a statement for a list of any length, or for none.
func grantEach(role awsiam.IRole, s statement, resources []string) {
	for some := range slices.Chunk(resources, perStatement) {
		grant(role, s.on(some...))
	}
}

// waiver is a rule of cdk-nag's AwsSolutions pack, and why it does not apply.
type waiver struct{ rule, reason string }

// suppress records waivers on a construct and its children, for apps that run cdk-nag.
func suppress(construct constructs.IConstruct, waivers ...waiver) {
	var all []*cdknag.NagPackSuppression
	for _, w := range waivers {
		all = append(all, &cdknag.NagPackSuppression{Id: jsii.String("AwsSolutions-" + w.rule), Reason: &w.reason})
	}
	cdknag.NagSuppressions_AddResourceSuppressions(construct, &all, jsii.Bool(true))
}
