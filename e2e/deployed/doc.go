// Package deployed tests Stepform as cdk deploy installs it, with no AWS account.
//
// moto stands for AWS, and its own Step Functions engine runs the state machine.
// A gateway in front of it does what moto cannot: it runs the deployed function
// binaries in aws-lambda-rie, starts jobs by the template's own commands, and
// records who called what, for iam-simulate to judge. GitHub, CodeCommit and SES
// are fakes. The tests have the build tag deployed, and make test-deployed runs them.
package deployed
