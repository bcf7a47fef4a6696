// Stepform runs a repository's Terraform and OpenTofu: plan, approval, apply.
package main

import (
	"os"

	"github.com/stepform/stepform/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
