// Package signin tests how people get into a served deployment, with the built binary.
package signin
