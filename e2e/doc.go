// Package e2e tests the built stepform binary with real Git and real engines.
package e2e
