// Command example shows Stepform inside another CDK app: the pipeline in a
// tooling account, and its two roles in a production account.
package main

import (
	"fmt"
	"os"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssnssubscriptions"
	"github.com/aws/jsii-runtime-go"

	"github.com/stepform/stepform/infra"
)

func main() {
	app := awscdk.NewApp(nil)
	err := define(app)
	if err == nil {
		app.Synth(nil)
	}
	jsii.Close()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func define(app awscdk.App) error {
	config, err := infra.LoadConfig("deployment.yaml")
	if err != nil {
		return err
	}
	tooling := stack(app, "Tooling", "111111111111")
	pipeline, err := infra.NewPipeline(tooling, "Stepform", infra.PipelineProps{Config: config})
	if err != nil {
		return err
	}
	pipeline.Alarms.AddSubscription(awssnssubscriptions.NewEmailSubscription(jsii.String("ops@example.com"), nil))
	awscdk.NewCfnOutput(tooling, jsii.String("URL"), &awscdk.CfnOutputProps{Value: pipeline.URL})

	infra.NewTargetRoles(stack(app, "Production", "222222222222"), "Stepform", infra.TargetRolesProps{
		BrokerRoleARN: *pipeline.BrokerRoleARN,
		ApplyPolicies: []string{"PowerUserAccess"},
		Buckets:       []string{"example-terraform-state"},
	})
	return nil
}

func stack(app awscdk.App, name, account string) awscdk.Stack {
	return awscdk.NewStack(app, &name, &awscdk.StackProps{
		Env: &awscdk.Environment{Account: &account, Region: jsii.String("eu-west-1")},
	})
}
