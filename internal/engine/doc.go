// Package engine finds and runs Terraform and OpenTofu. A Finder chooses the
// build that a stack needs: it prefers what is installed, and downloads only
// what a trusted key has signed. A CLI has one typed call for each command.
package engine
