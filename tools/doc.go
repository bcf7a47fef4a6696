// Package tools holds the scripts behind the Makefile, and their tests.
package tools
