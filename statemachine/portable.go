package statemachine

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awscodebuild"
	"github.com/aws/aws-cdk-go/awscdk/v2/awslambda"
	sfn "github.com/aws/aws-cdk-go/awscdk/v2/awsstepfunctions"
	"github.com/aws/jsii-runtime-go"

	"github.com/stepform/stepform/internal/job"
)

// functionPrefix is cut from the definition again, since CDK imports only whole ARNs.
const functionPrefix = "arn:aws:lambda:us-east-1:111111111111:function:"

// Portable synthesizes the definition that the embedded engine runs. Its
// functions are named steps and review, and its projects after the kinds of job.
func Portable() ([]byte, error) {
	stack := awscdk.NewStack(nil, nil, nil)
	function := func(name string) awslambda.IFunction {
		return awslambda.Function_FromFunctionArn(stack, &name, jsii.String(functionPrefix+name))
	}
	props := Props{Steps: function("steps"), Review: function("review"), Launchers: map[job.Kind]Launcher{}}
	for _, kind := range job.Kinds {
		name := string(kind)
		props.Launchers[kind] = CodeBuild(awscodebuild.Project_FromProjectName(stack, jsii.String(name+"-project"), &name))
	}
	machine := sfn.NewStateMachine(stack, jsii.String("Machine"), &sfn.StateMachineProps{DefinitionBody: Define(stack, props)})

	var resource sfn.CfnStateMachine
	jsii.UnsafeCast(machine.Node().DefaultChild(), &resource)
	text, err := joinPartition(stack.Resolve(resource.DefinitionString()))
	if err != nil {
		return nil, fmt.Errorf("resolve the definition: %w", err)
	}
	var out bytes.Buffer
	if err := json.Indent(&out, []byte(strings.ReplaceAll(text, functionPrefix, "")+"\n"), "", "  "); err != nil {
		return nil, fmt.Errorf("indent the definition: %w", err)
	}
	return out.Bytes(), nil
}

// joinPartition evaluates an Fn::Join of text and references to the partition.
func joinPartition(resolved any) (string, error) {
	call, _ := resolved.(map[string]any)
	args, _ := call["Fn::Join"].([]any)
	if len(args) != 2 {
		return "", fmt.Errorf("want an Fn::Join, got %v", resolved)
	}
	parts, _ := args[1].([]any)
	var text strings.Builder
	for _, part := range parts {
		if literal, ok := part.(string); ok {
			text.WriteString(literal)
		} else if ref, _ := part.(map[string]any); ref["Ref"] == "AWS::Partition" {
			text.WriteString("aws")
		} else {
			return "", fmt.Errorf("%v is known only on AWS", part)
		}
	}
	return text.String(), nil
}
