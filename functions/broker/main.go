// Command broker is the Lambda function that gives jobs their work and credentials.
package main

import "github.com/stepform/stepform/internal/app/lambda"

func main() { lambda.Start(lambda.Broker) }
