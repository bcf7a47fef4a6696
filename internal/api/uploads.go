package api

import (
	"context"
)

// NewUpload asks for a place for a working tree of a repository.
type NewUpload struct {
	// Repository may be left out when a deployment has only one.
	Repository string `json:"repository,omitempty"`
}

// Upload is a place at which to PUT a working tree, as a gzipped tar. A
// preview that the same caller starts may then name it.
type Upload struct {
	Upload string `json:"upload"`
	URL    string `json:"url"`
}

func (c *call) uploadTree(ctx context.Context, in NewUpload) (Upload, error) {
	id, link, err := c.Control.UploadTree(ctx, c.actor, in.Repository)
	return Upload{Upload: id, URL: link}, err
}

// UploadTree sends a working tree, and returns the id for RunRequest.Upload.
func (c *Client) UploadTree(ctx context.Context, repository string, archive []byte) (string, error) {
	return upload(ctx, c, "/uploads", NewUpload{Repository: repository}, "working tree", archive)
}
