package console

import (
	"maps"
	"slices"
)

// Routes lets the test of roles prove that it leaves none out.
func Routes() []string { return slices.Sorted(maps.Keys(routes)) }
