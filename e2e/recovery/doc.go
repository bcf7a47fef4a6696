// Package recovery runs the commands of docs/recovery.md. Those for AWS need the build tag deployed.
package recovery
