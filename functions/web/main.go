// Command web is the Lambda function that serves the API, the console, webhooks and approval links.
package main

import "github.com/stepform/stepform/internal/cloud"

func main() { cloud.Start(cloud.Web) }
