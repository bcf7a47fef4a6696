package runner

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/job"
	"github.com/stepform/stepform/internal/plan"
)

// linkClient follows presigned links.
var linkClient = &http.Client{Transport: bounded.Transfer.Transport(nil)}

// Upload stores content as one of the job's objects.
func (c *brokerClient) Upload(ctx context.Context, object job.Object, content []byte) error {
	return c.upload(ctx, object, job.RouteObject, job.ObjectRequest{Object: object, Write: true}, fromBytes(content))
}

// UploadFile stores a file as one of the job's objects.
func (c *brokerClient) UploadFile(ctx context.Context, object job.Object, file string) error {
	return c.upload(ctx, object, job.RouteObject, job.ObjectRequest{Object: object, Write: true}, fromFile(file))
}

// UploadModule stores the archive that the job's next job.RouteModulePublish is for.
func (c *brokerClient) UploadModule(ctx context.Context, archive []byte) error {
	return c.upload(ctx, "a module", job.RouteModuleUpload, nil, fromBytes(archive))
}

// UploadTree stores a file as the job.ObjectTree with that digest, unless a sound one is stored.
func (c *brokerClient) UploadTree(ctx context.Context, digest, file string) error {
	var link job.Link
	if err := c.Call(ctx, job.RouteTree, job.TreeRequest{Digest: digest}, &link); err != nil {
		return fmt.Errorf("looking for %s: %w", job.ObjectTree, err)
	}
	if sum := sha256.New(); transfer(ctx, link, nil, sum) == nil && fmt.Sprintf("sha256:%x", sum.Sum(nil)) == digest {
		return nil
	}
	return c.upload(ctx, job.ObjectTree, job.RouteTree, job.TreeRequest{Digest: digest, Write: true}, fromFile(file))
}

func (c *brokerClient) upload(ctx context.Context, what job.Object, route string, request any, put mover) error {
	if err := c.retry(ctx, c.withLink(ctx, route, request, put)); err != nil {
		return fmt.Errorf("uploading %s: %w", what, err)
	}
	return nil
}

// withLink returns one try at asking a route for a link, and using it.
func (c *brokerClient) withLink(ctx context.Context, route string, request any, move mover) func() error {
	return func() error {
		var link job.Link
		if err := c.Try(ctx, route, request, &link); err != nil {
			return err
		}
		return move(ctx, link)
	}
}

// A mover uploads to a link, or downloads from it, from the start.
type mover func(context.Context, job.Link) error

func fromBytes(content []byte) mover {
	return func(ctx context.Context, link job.Link) error {
		return transfer(ctx, link, io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content))), io.Discard)
	}
}

func fromFile(name string) mover {
	return func(ctx context.Context, link job.Link) error {
		file, err := os.Open(name)
		if err != nil {
			return &job.Refused{Reason: err.Error()}
		}
		defer file.Close()
		size, err := file.Seek(0, io.SeekEnd)
		if err != nil {
			return &job.Refused{Reason: err.Error()}
		}
		return transfer(ctx, link, io.NewSectionReader(file, 0, size), io.Discard)
	}
}

func toFile(name string) mover {
	return func(ctx context.Context, link job.Link) error {
		file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
		return errors.Join(transfer(ctx, link, nil, file), file.Close())
	}
}

// ReadState returns the stack's kept state, or nothing when it has none.
func (c *brokerClient) ReadState(ctx context.Context) ([]byte, error) {
	var state bytes.Buffer
	err := c.retry(ctx, func() error {
		state.Reset()
		var link job.Link
		if err := c.Try(ctx, job.RouteStateRead, nil, &link); err != nil || link.URL == "" {
			return err
		}
		return transfer(ctx, link, nil, &state)
	})
	if err != nil {
		return nil, fmt.Errorf("reading the state: %w", err)
	}
	return state.Bytes(), nil
}

// ReadOutputs returns a state with an upstream's outputs, or nothing if it has no state.
func (c *brokerClient) ReadOutputs(ctx context.Context, stack string) (state []byte, withheld bool, err error) {
	err = c.retry(ctx, func() error {
		var outputs job.Outputs
		err := c.Try(ctx, job.RouteOutputs, job.OutputsRequest{Stack: stack}, &outputs)
		if state, withheld = outputs.State, outputs.Withheld; err != nil || outputs.Encrypted.URL == "" {
			return err
		}
		var whole bytes.Buffer
		err = transfer(ctx, outputs.Encrypted, nil, &whole)
		state = whole.Bytes()
		return err
	})
	return state, withheld, err
}

// WriteState makes state the stack's current kept state. Even after Hurry it
// waits for room on a full disk, where the engine could not leave a copy either.
func (c *brokerClient) WriteState(ctx context.Context, state []byte) error {
	for {
		err := c.writeState(ctx, state)
		if !errors.Is(err, errNoRoom) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(time.Second):
		}
	}
}

func (c *brokerClient) writeState(ctx context.Context, state []byte) error {
	header, err := plan.ParseState(state)
	var upload job.StateUpload
	if err == nil {
		err = c.retry(ctx, func() error {
			if err := c.Try(ctx, job.RouteStateUpload, nil, &upload); err != nil {
				return err
			}
			return fromBytes(state)(ctx, upload.Link)
		})
	}
	if err == nil {
		err = c.Call(ctx, job.RouteStateCommit, job.StateCommit{Upload: upload.Upload, Lineage: header.Lineage, Serial: header.Serial}, nil)
	}
	if err != nil {
		return fmt.Errorf("writing the state: %w", err)
	}
	return nil
}

// transfer PUTs content to a link or, without content, GETs the link into out.
func transfer(ctx context.Context, link job.Link, content *io.SectionReader, out io.Writer) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, link.URL, nil)
	if err != nil {
		return &job.Refused{Reason: "the broker's link is not a URL"}
	}
	// Asking for gzip would have the transport unpack an object that is stored so.
	req.Header.Set("Accept-Encoding", "identity")
	if content != nil {
		req.Method, req.ContentLength = http.MethodPut, content.Size()
		if content.Size() > 0 {
			req.Body = io.NopCloser(content)
		}
	}
	resp, err := linkClient.Do(req)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		// The link is a credential, so it stays out of the error.
		return failed.Err
	} else if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 == 2 {
		_, err := io.Copy(out, resp.Body)
		return err
	}
	if resp.StatusCode == http.StatusInsufficientStorage {
		return errNoRoom
	}
	reason := "the object store answered " + resp.Status
	// S3 answers 400 to an idle upload or a signer's expired session, and 409 to a race.
	if passing(resp.StatusCode) || resp.StatusCode == http.StatusBadRequest || resp.StatusCode == http.StatusConflict {
		return errors.New(reason)
	}
	return &job.Refused{Status: resp.StatusCode, Reason: reason}
}

// DownloadProvider saves a package of the provider store in a file.
func (c *brokerClient) DownloadProvider(ctx context.Context, p job.Package, file string) error {
	return c.withProvider(ctx, job.ProviderRequest{Package: p}, toFile(file))
}

// HasProvider reports whether the provider store is known to have a package.
func (c *brokerClient) HasProvider(ctx context.Context, p job.Package) bool {
	var link job.Link
	err := c.Try(ctx, job.RouteProvider, job.ProviderRequest{Package: p}, &link)
	// A link allows only a GET, which ends at its first bytes.
	return err == nil && errors.Is(transfer(ctx, link, nil, closedWriter{}), io.ErrClosedPipe)
}

type closedWriter struct{}

func (closedWriter) Write([]byte) (int, error) { return 0, io.ErrClosedPipe }

// UploadProvider adds a package to the provider store.
func (c *brokerClient) UploadProvider(ctx context.Context, p job.Package, file string) error {
	return c.withProvider(ctx, job.ProviderRequest{Package: p, Write: true}, fromFile(file))
}

// withProvider makes three tries at most, because a job can do without the store.
func (c *brokerClient) withProvider(ctx context.Context, request job.ProviderRequest, move mover) (err error) {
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
