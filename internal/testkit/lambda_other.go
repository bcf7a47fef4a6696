//go:build !linux

package testkit

import "os/exec"

// StartAsOnLambda starts a program. Only Linux has a parent-death signal to refuse.
func StartAsOnLambda(cmd *exec.Cmd) error { return cmd.Start() }
