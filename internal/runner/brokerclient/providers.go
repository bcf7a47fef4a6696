package brokerclient

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/stepform/stepform/internal/job"
)

// DownloadProvider saves a package of the provider store in a file.
func (c *Client) DownloadProvider(ctx context.Context, p job.Package, file string) error {
	return c.withProvider(ctx, job.ProviderRequest{Package: p}, func(link job.Link) error {
		f, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
		return errors.Join(transfer(ctx, link, nil, f), f.Close())
	})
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
	content, err := os.Open(file)
	if err != nil {
		return err
	}
	defer content.Close()
	size, err := content.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	return c.withProvider(ctx, job.ProviderRequest{Package: p, Write: true}, func(link job.Link) error {
		return transfer(ctx, link, io.NewSectionReader(content, 0, size), io.Discard)
	})
}

// withProvider makes three tries at most, because a job can do without the store.
func (c *Client) withProvider(ctx context.Context, request job.ProviderRequest, move func(job.Link) error) (err error) {
	tries := 0
	_ = c.retry(ctx, func() error {
		var link job.Link
		if err = c.Try(ctx, job.RouteProvider, request, &link); err == nil {
			err = move(link)
		}
		if tries++; tries == 3 {
			return nil
		}
		return err
	})
	return err
}
