// Command review is the Lambda function that reviews plans.
package main

import "github.com/stepform/stepform/internal/cloud"

func main() { cloud.Start(cloud.Steps) }
