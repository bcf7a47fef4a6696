package job

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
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

// Path is the provider's place in a plugin cache. It is empty unless every field is well formed.
func (p Provider) Path() string {
	path := p.Address + "/" + p.Version + "/" + p.Platform
	if len(path) > 300 || strings.Count(p.Address, "/") != 2 || !pathForm().MatchString(path) {
		return ""
	}
	return path
}

// Package names a provider as a store has it: unpacked, or as the zip that its registry served.
type Package struct {
	Provider
	// Hash is the "h1:" of an unpacked package, and empty for the zip.
	Hash string `json:"hash,omitempty"`
}

// Key is the package's name in a store. It is empty unless every field is well formed.
func (p Package) Key() string {
	encoded, isH1 := strings.CutPrefix(p.Hash, "h1:")
	sum, _ := base64.StdEncoding.DecodeString(encoded)
	switch {
	case p.Path() == "":
	case p.Hash == "":
		return p.Path() + ".zip"
	case isH1 && len(sum) == sha256.Size && base64.StdEncoding.EncodeToString(sum) == encoded:
		return p.Path() + "/" + hex.EncodeToString(sum)
	}
	return ""
}

// ProviderRequest asks for a link to a package. An unpacked one is a tar in Zstandard.
// Whoever reads either kind must have it checked against a lock file.
type ProviderRequest struct {
	Package
	Write bool `json:"write,omitempty"`
}
