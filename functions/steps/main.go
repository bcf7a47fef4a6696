// Command steps is the Lambda function that runs the workflow's steps.
package main

import "github.com/stepform/stepform/internal/app/lambda"

func main() { lambda.Start(lambda.Steps) }
