// Command web is the Lambda function that serves the API.
package main

import "github.com/stepform/stepform/internal/cloud"

func main() { cloud.Start(cloud.Web) }
