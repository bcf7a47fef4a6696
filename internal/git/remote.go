package git

import (
	"net/url"
	"path/filepath"
	"strings"
)

// RemoteKey is equal for the spellings of one remote, and holds no credentials.
func RemoteKey(address string) string {
	if u, err := url.Parse(address); err == nil && strings.Contains(address, "://") {
		address = u.Hostname() + u.Path
	} else if host, path, ok := strings.Cut(address, ":"); ok && !strings.Contains(host, "/") {
		address = host[strings.LastIndex(host, "@")+1:] + "/" + strings.TrimLeft(path, "/")
	}
	if !filepath.IsAbs(address) {
		// Forges ignore case in the names of owners and repositories.
		address = strings.ToLower(address)
	} else if resolved, err := filepath.EvalSymlinks(address); err == nil {
		address = resolved
	}
	return strings.TrimRight(strings.TrimSuffix(strings.TrimRight(address, "/"), ".git"), "/")
}
