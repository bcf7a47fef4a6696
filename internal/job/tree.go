package job

import (
	"regexp"
	"sync"
)

// RouteTree takes a TreeRequest from a checkout. It gives a Link at which to PUT
// the tree, or one with no URL when the tree is stored already.
const RouteTree = "/v1/tree"

// ObjectTree has the Git objects of a commit's tree, as a gzipped tar. It is stored
// once for its content. Unpacked over ObjectSource, it completes a shallow clone.
const ObjectTree Object = "tree.tar.gz"

// TreeRequest names a tree by the digest of its ObjectTree.
type TreeRequest struct {
	Digest string `json:"digest"`
}

var digestForm = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^sha256:[0-9a-f]{64}$`) })

// Valid reports whether the digest is well formed.
func (t TreeRequest) Valid() bool { return digestForm().MatchString(t.Digest) }
