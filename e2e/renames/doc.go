// Package renames tests that a served repository keeps what is its own when its name or its address changes.
package renames
