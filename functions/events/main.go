// Command events is the Lambda function that sweeps, and settles what failed executions leave.
package main

import "github.com/stepform/stepform/internal/cloud"

func main() { cloud.Start(cloud.Events) }
