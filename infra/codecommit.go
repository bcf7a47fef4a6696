package infra

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/aws/aws-cdk-go/awscdk/v2/awsevents"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsiam"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssqs"
	"github.com/aws/jsii-runtime-go"
	"github.com/samber/lo"

	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/forge/codecommit"
)

// perRule keeps a rule's pattern within 2,048 characters, with names of any length.
const perRule = 8

// codeCommitUsers check out, trace what has landed, and report.
var codeCommitUsers = []string{broker, steps, events}

// addCodeCommit gives the functions their way to each CodeCommit repository, and its events to them.
func (b *builder) addCodeCommit() {
	var roles []string
	var roleless []deployment.Repository
	// The deployment's own account is the empty one.
	byAccount := map[string][]string{}
	for _, r := range b.config.Repositories {
		if r.Provider != deployment.ProviderCodeCommit {
			continue
		}
		byAccount[r.Account] = append(byAccount[r.Account], b.beside(r).arn("codecommit", r.Name))
		if r.Role == "" {
			roleless = append(roleless, r)
		} else {
			roles = append(roles, r.Role)
		}
	}
	if len(roleless) > 0 {
		b.addCodeCommitRole(roleless)
		roles = append(roles, *b.CodeCommitRoleARN)
	}
	for _, name := range codeCommitUsers {
		grantEach(b.functions[name].Role(), allow("sts:AssumeRole"), lo.Uniq(roles))
	}
	if len(byAccount) > 0 {
		b.addCodeCommitRules(byAccount)
	}
}

// beside names what is in a repository's account and region.
func (n names) beside(r deployment.Repository) names {
	n.account, n.region = cmp.Or(r.Account, n.account), cmp.Or(r.Region, n.region)
	return n
}

// addCodeCommitRole makes the one identity that all three functions take on,
// because approval rules name it, and each must know another's comments for its own.
func (b *builder) addCodeCommitRole(repositories []deployment.Repository) {
	b.CodeCommitRoleARN = jsii.String(b.roleARN("codecommit"))
	var users, own, modules, services []string
	for _, name := range codeCommitUsers {
		users = append(users, b.roleARN(name))
		b.functions[name].AddEnvironment(jsii.String(codecommit.RoleVariable), b.CodeCommitRoleARN, nil)
	}
	role := awsiam.NewRole(b.Construct, jsii.String("CodeCommitRole"), &awsiam.RoleProps{
		RoleName:    jsii.String(b.roleName("codecommit")),
		Description: jsii.String("Stepform: reads repositories, and comments on and approves pull requests"),
		AssumedBy:   awsiam.NewAccountPrincipal(b.account).WithConditions(&map[string]any{"ArnEquals": map[string]any{"aws:PrincipalArn": users}}),
	})
	for _, r := range repositories {
		own, services = append(own, b.beside(r).arn("codecommit", r.Name)), append(services, b.beside(r).via("codecommit"))
		for _, module := range r.Modules {
			if r.ModulesToken == "" {
				modules = append(modules, b.beside(r).arn("codecommit", module))
			}
		}
	}
	grantEach(role, allow(codecommit.Actions()...), own)
	grantEach(role, allow("codecommit:GitPull"), lo.Uniq(modules))
	grant(role, allow("kms:Encrypt", "kms:Decrypt", "kms:ReEncrypt*", "kms:GenerateDataKey*", "kms:DescribeKey").
		when("StringEquals", "kms:ViaService", lo.Uniq(services)...).on("*"))
	suppress(role, waiver{"IAM5", "CodeCommit uses a repository's key as the caller. The key is unknown here, so the grant is tied to the service."})
}

// addCodeCommitRules uses the bare resources, because CDK's target would add a
// statement for each rule to a queue's policy, which holds only twenty.
func (b *builder) addCodeCommitRules(byAccount map[string][]string) {
	for _, queue := range []awssqs.Queue{b.queue, b.deadLetters} {
		send := allow("sqs:SendMessage").when("ArnLike", "aws:SourceArn", b.arn("events", "rule/"+b.name("codecommit-*"))).on(*queue.QueueArn())
		send.AddServicePrincipal(jsii.String("events.amazonaws.com"), nil)
		queue.AddToResourcePolicy(send)
	}
	for _, account := range slices.Sorted(maps.Keys(byAccount)) {
		label := "codecommit-" + cmp.Or(account, "own")
		for i, some := range slices.Collect(slices.Chunk(byAccount[account], perRule)) {
			name := fmt.Sprint(label, "-", i+1)
			awsevents.NewCfnRule(b.Construct, &name, &awsevents.CfnRuleProps{
				Name:        jsii.String(b.name(name)),
				Description: jsii.String("Stepform: pushes, pull requests and comments"),
				EventPattern: map[string]any{
					"source": []string{codecommit.Source}, "detail-type": codecommit.DetailTypes(), "account": []string{cmp.Or(account, b.account)},
					"resources": some, "detail": map[string]any{"event": codecommit.EventNames()},
				},
				Targets: []any{&awsevents.CfnRule_TargetProperty{
					Id: jsii.String("queue"), Arn: b.queue.QueueArn(),
					DeadLetterConfig: &awsevents.CfnRule_DeadLetterConfigProperty{Arn: b.deadLetters.QueueArn()},
				}},
			})
		}
		if account == "" {
			continue
		}
		forward := allow("events:PutEvents").when("ForAllValues:StringEquals", "events:source", codecommit.Source).on(b.arn("events", "event-bus/default"))
		forward.AddAwsAccountPrincipal(&account)
		awsevents.NewCfnEventBusPolicy(b.Construct, &label, &awsevents.CfnEventBusPolicyProps{
			StatementId: jsii.String(b.name(label)), Statement: forward.ToStatementJson(),
		})
	}
}
