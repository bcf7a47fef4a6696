// Command web is the Lambda function that serves the API, the console, webhooks and approval links.
package main

import "github.com/stepform/stepform/internal/app/lambda"

func main() { lambda.Start(lambda.Web) }
