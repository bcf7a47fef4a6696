// Package rivals tests that a stack is blocked while another state may be its own,
// and that the command in the message resolves that.
package rivals
