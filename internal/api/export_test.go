package api

// Patterns lists the routes as "GET /runs/{run}".
func Patterns() (patterns []string) {
	for _, r := range routes() {
		patterns = append(patterns, r.method+" "+r.path)
	}
	return patterns
}
