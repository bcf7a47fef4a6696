// Command generate writes the portable definition to the file that it is given.
package main

import (
	"fmt"
	"os"

	"github.com/aws/jsii-runtime-go"

	"github.com/stepform/stepform/statemachine"
)

func main() {
	if err := generate(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "generate:", err)
		os.Exit(1)
	}
}

func generate(args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("want one file to write, got %d", len(args))
	}
	defer jsii.Close()
	definition, err := statemachine.Portable()
	if err != nil {
		return err
	}
	return os.WriteFile(args[0], definition, 0o644)
}
