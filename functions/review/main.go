// Command review is the Lambda function that reviews plans, and the only one that evaluates policies.
package main

import (
	"github.com/stepform/stepform/internal/app/lambda"
	"github.com/stepform/stepform/internal/policy/opa"
)

func main() { lambda.Start(lambda.Review(opa.Evaluate)) }
