// Package s3store keeps objects in an S3 bucket. It leaves encryption to the
// bucket's default, so a link needs no header even when that is a KMS key.
package s3store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/stepform/stepform/internal/store"
)

// Objects implements store.Objects.
type Objects struct {
	client *s3.Client
	bucket *string
}

// New returns the objects in bucket.
func New(cfg aws.Config, bucket string) *Objects {
	client := s3.NewFromConfig(cfg, func(o *s3.Options) {
		o.UsePathStyle = o.BaseEndpoint != nil
		// What a runner uploads by link has no checksum.
		o.DisableLogOutputChecksumValidationSkipped = true
	})
	return &Objects{client: client, bucket: &bucket}
}

// Open streams the object. Without s3:ListBucket, S3 reports a missing one as forbidden.
func (o *Objects) Open(ctx context.Context, key string) (io.ReadCloser, error) {
	out, err := o.client.GetObject(ctx, &s3.GetObjectInput{Bucket: o.bucket, Key: &key})
	if _, missing := errors.AsType[*types.NoSuchKey](err); missing {
		return nil, store.ErrNotFound
	}
	if err != nil {
		return nil, fmt.Errorf("reading the object %s: %w", key, err)
	}
	return out.Body, nil
}

// Put replaces the object.
func (o *Objects) Put(ctx context.Context, key string, body []byte) error {
	if _, err := o.client.PutObject(ctx, &s3.PutObjectInput{Bucket: o.bucket, Key: &key, Body: bytes.NewReader(body)}); err != nil {
		return fmt.Errorf("writing the object %s: %w", key, err)
	}
	return nil
}

// Link presigns a request. The link also ends with the session that signs it.
func (o *Objects) Link(ctx context.Context, method, key string, ttl time.Duration) (string, error) {
	signer := s3.NewPresignClient(o.client, s3.WithPresignExpires(ttl), s3.WithPresignClientFromClientOptions(func(o *s3.Options) {
		// Otherwise the signature covers checksum headers that a plain client does not send.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	}))
	var request *v4.PresignedHTTPRequest
	var err error
	switch method {
	case http.MethodGet:
		request, err = signer.PresignGetObject(ctx, &s3.GetObjectInput{Bucket: o.bucket, Key: &key})
	case http.MethodPut:
		request, err = signer.PresignPutObject(ctx, &s3.PutObjectInput{Bucket: o.bucket, Key: &key})
	default:
		err = fmt.Errorf("%s is neither GET nor PUT", method)
	}
	if err != nil {
		return "", fmt.Errorf("linking to the object %s: %w", key, err)
	}
	return request.URL, nil
}
