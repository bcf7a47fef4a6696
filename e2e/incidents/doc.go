// Package incidents tests the commands and runbooks for incidents, with the
// built binary and real engines.
package incidents
