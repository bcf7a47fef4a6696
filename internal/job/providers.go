package job

import (
	"regexp"
	"strings"
	"sync"
)

// RouteProvider is the route of the provider store.
const RouteProvider = "/v1/provider" // ProviderRequest -> Link

// Providers tells a job about the provider store. A job without it has only its own disk.
type Providers struct {
	// Add is false for a job that may only read.
	Add bool `json:"add,omitempty"`
}

// Provider names one release of a provider for one platform.
type Provider struct {
	// Address is host/namespace/type.
	Address  string `json:"address"`
	Version  string `json:"version"`
	Platform string `json:"platform"`
}

var pathForm = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:[0-9A-Za-z][0-9A-Za-z.:_+-]*/){4}[a-z0-9]+_[a-z0-9]+$`)
})

// Path is the package's place in a plugin cache or a store. It is empty unless every field is well formed.
func (p Provider) Path() string {
	path := p.Address + "/" + p.Version + "/" + p.Platform
	if len(path) > 300 || strings.Count(p.Address, "/") != 2 || !pathForm().MatchString(path) {
		return ""
	}
	return path
}

// ProviderRequest asks for a link to a provider's zip, as its registry served it.
// Whoever reads one must have it checked against a lock file.
type ProviderRequest struct {
	Provider
	Write bool `json:"write,omitempty"`
}
