package brokerclient

import (
	"context"
	"errors"
	"io"

	"github.com/stepform/stepform/internal/job"
)

// DownloadProvider saves a package of the provider store in a file.
func (c *Client) DownloadProvider(ctx context.Context, p job.Package, file string) error {
	return c.withProvider(ctx, job.ProviderRequest{Package: p}, toFile(file))
}

// HasProvider reports whether the provider store is known to have a package.
func (c *Client) HasProvider(ctx context.Context, p job.Package) bool {
	var link job.Link
	err := c.Try(ctx, job.RouteProvider, job.ProviderRequest{Package: p}, &link)
	// A link allows only a GET, which ends at its first bytes.
	return err == nil && errors.Is(transfer(ctx, link, nil, closed{}), io.ErrClosedPipe)
}

type closed struct{}

func (closed) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

// UploadProvider adds a package to the provider store.
func (c *Client) UploadProvider(ctx context.Context, p job.Package, file string) error {
	return c.withProvider(ctx, job.ProviderRequest{Package: p, Write: true}, fromFile(file))
}

// withProvider makes three tries at most, because a job can do without the store.
func (c *Client) withProvider(ctx context.Context, request job.ProviderRequest, move mover) (err error) {
	tries, try := 0, c.withLink(ctx, job.RouteProvider, request, move)
	_ = c.retry(ctx, func() error {
		err = try()
		if tries++; tries == 3 {
			return nil
		}
		return err
	})
	return err
}
