package job

import (
	"regexp"
	"sync"
)

// ObjectUpload is someone's working tree as a gzipped tar. Only a checkout reads it.
const ObjectUpload Object = "upload.tar.gz"

// The limits on an uploaded working tree: in bytes as it is sent, in bytes
// once it is unpacked, and in files.
const (
	MaxUpload         = 100 << 20
	MaxUploadUnpacked = 500 << 20
	MaxUploadFiles    = 100_000
)

// ObjectUnmarked lists the job's secrets that ObjectPlan holds, where the engine
// may not have marked them. A plan that holds none has no such object.
const ObjectUnmarked Object = "unmarked.json"

// RouteTree takes a TreeRequest from a checkout, and gives a Link. The checkout
// reads what is stored first, and writes only a tree that is missing or damaged.
const RouteTree = "/v1/tree"

// ObjectTree has the Git objects of a commit's tree, as a gzipped tar. It is stored
// once for its content. Unpacked over ObjectSource, it completes a shallow clone.
const ObjectTree Object = "tree.tar.gz"

// TreeRequest names a tree by the digest of its ObjectTree.
type TreeRequest struct {
	Digest string `json:"digest"`
	Write  bool   `json:"write,omitempty"`
}

var digestForm = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^sha256:[0-9a-f]{64}$`) })

// Valid reports whether the digest is well formed.
func (t TreeRequest) Valid() bool { return digestForm().MatchString(t.Digest) }
