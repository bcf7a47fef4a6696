package job

// ObjectUpload is someone's working tree as a gzipped tar. Only a checkout reads it.
const ObjectUpload Object = "upload.tar.gz"

// The limits on an uploaded working tree: in bytes as it is sent, in bytes
// once it is unpacked, and in files.
const (
	MaxUpload         = 100 << 20
	MaxUploadUnpacked = 500 << 20
	MaxUploadFiles    = 100_000
)
