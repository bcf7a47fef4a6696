// Command events is the Lambda function that polls, sweeps, and talks to forges, email and chat.
package main

import "github.com/stepform/stepform/internal/app/lambda"

func main() { lambda.Start(lambda.Events) }
