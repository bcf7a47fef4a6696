package infra

import (
	"cmp"
	"strings"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsiam"
	"github.com/aws/constructs-go/constructs/v10"
	"github.com/aws/jsii-runtime-go"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/text"
)

// sessionActions are what it takes to start a session that names its run and approver.
var sessionActions = []string{"sts:AssumeRole", "sts:TagSession", "sts:SetSourceIdentity"}

// TargetRolesProps configures TargetRoles.
type TargetRolesProps struct {
	// BrokerRoleARN is the deployment's BrokerRole output. The role need not exist yet.
	BrokerRoleARN string
	// Name begins the roles' names, NAME-plan and NAME-apply. Empty means stepform.
	Name string
	// ApplyPolicies are managed policies: ARNs, or the names of AWS's own.
	ApplyPolicies []string
	// Buckets (names), Keys (ARNs) and Secrets (ARNs in Secrets Manager or SSM)
	// are what both roles may read beyond their policies.
	Buckets, Keys, Secrets []string
}

// TargetRoles are the two roles through which a Pipeline manages an account.
// examples/target-roles makes the same pair with Terraform.
type TargetRoles struct {
	// Plan holds ReadOnlyAccess. Previews of unreviewed code run as it.
	Plan  awsiam.Role
	Apply awsiam.Role
}

// NewTargetRoles adds the roles to scope.
func NewTargetRoles(scope constructs.Construct, id string, props TargetRolesProps) *TargetRoles {
	this := constructs.NewConstruct(scope, &id)
	roles := &TargetRoles{
		Plan:  props.role(this, "plan", []string{"ReadOnlyAccess"}),
		Apply: props.role(this, "apply", props.ApplyPolicies),
	}
	suppress(this,
		waiver{"IAM4", "What Terraform may read and change in the account is the operator's choice, given as managed policies."},
		waiver{"IAM5", "The wildcards cover the objects of the buckets, and the secrets, that the operator lists."})
	return roles
}

func (p TargetRolesProps) role(scope constructs.Construct, kind string, policies []string) awsiam.Role {
	stack := awscdk.Stack_Of(scope)
	// Naming the broker in a condition lets either side come first, and keeps the
	// trust when the broker's role is made anew.
	account := stack.SplitArn(&p.BrokerRoleARN, awscdk.ArnFormat_SLASH_RESOURCE_NAME).Account
	trusted := awsiam.NewAccountPrincipal(account).WithConditions(&map[string]any{
		"ArnEquals": map[string]any{"aws:PrincipalArn": p.BrokerRoleARN},
	})
	role := awsiam.NewRole(scope, jsii.String(text.Capitalize(kind)), &awsiam.RoleProps{
		RoleName:    jsii.String(cmp.Or(p.Name, deployment.DefaultName) + "-" + kind),
		Description: jsii.String("Stepform's " + kind + " jobs"),
		AssumedBy:   trusted,
	})
	role.AssumeRolePolicy().AddStatements(awsiam.NewPolicyStatement(&awsiam.PolicyStatementProps{
		Actions: jsii.Strings(sessionActions[1:]...), Principals: &[]awsiam.IPrincipal{trusted},
	}))
	for _, policy := range policies {
		if strings.HasPrefix(policy, "arn:") || *awscdk.Token_IsUnresolved(policy) {
			role.AddManagedPolicy(awsiam.ManagedPolicy_FromManagedPolicyArn(role, jsii.String(policy), jsii.String(policy)))
		} else {
			role.AddManagedPolicy(awsiam.ManagedPolicy_FromAwsManagedPolicyName(jsii.String(policy)))
		}
	}

	var buckets []string
	for _, bucket := range p.Buckets {
		arn := "arn:" + *stack.Partition() + ":s3:::" + bucket
		buckets = append(buckets, arn, arn+"/*")
	}
	grantEach(role, allow("s3:ListBucket", "s3:GetObject"), buckets)
	grantEach(role, allow("kms:Decrypt"), p.Keys)
	grantEach(role, allow("secretsmanager:DescribeSecret", "secretsmanager:GetSecretValue", "ssm:GetParameter", "ssm:GetParameters"), p.Secrets)
	return role
}
