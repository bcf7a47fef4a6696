// Package s3 keeps objects in an S3 bucket. It leaves encryption to the
// bucket's default, so a link needs no header even when that is a KMS key.
package s3

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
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

func (o *Objects) Put(ctx context.Context, key string, body []byte) error {
	if _, err := o.client.PutObject(ctx, &s3.PutObjectInput{Bucket: o.bucket, Key: &key, Body: bytes.NewReader(body)}); err != nil {
		return fmt.Errorf("writing the object %s: %w", key, err)
	}
	return nil
}

// Prune deletes a page at a time. A versioned bucket keeps what is deleted until its lifecycle rule ends that too.
func (o *Objects) Prune(ctx context.Context, prefix string, before time.Time) error {
	if len(prefix) < 2 || !strings.HasSuffix(prefix, "/") {
		return fmt.Errorf("%q is not a prefix of objects", prefix)
	}
	for pages := s3.NewListObjectsV2Paginator(o.client, &s3.ListObjectsV2Input{Bucket: o.bucket, Prefix: &prefix}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return fmt.Errorf("listing %s: %w", prefix, err)
		}
		var old []types.ObjectIdentifier
		for _, object := range page.Contents {
			if before.IsZero() || aws.ToTime(object.LastModified).Before(before) {
				old = append(old, types.ObjectIdentifier{Key: object.Key})
			}
		}
		if len(old) == 0 {
			continue
		}
		out, err := o.client.DeleteObjects(ctx, &s3.DeleteObjectsInput{Bucket: o.bucket, Delete: &types.Delete{Objects: old, Quiet: aws.Bool(true)}})
		if err == nil && len(out.Errors) > 0 {
			// S3 answers 200 even when it refuses every key.
			err = errors.New(aws.ToString(out.Errors[0].Message))
		}
		if err != nil {
			return fmt.Errorf("deleting below %s: %w", prefix, err)
		}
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
