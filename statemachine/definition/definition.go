// Package definition holds the synthesized workflow, for programs that must not
// depend on CDK. After changing the workflow, run go generate ./statemachine.
package definition

import _ "embed"

// JSON is the workflow in the Amazon States Language, with CodeBuild's job
// tasks. A FunctionName is steps or review, and a ProjectName is a kind of job.
//
//go:embed definition.json
var JSON []byte
