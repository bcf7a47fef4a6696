package s3

import (
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
)

// The contract test runs in e2e/deployed, on an emulator that checks no signature.
func TestLinksNeedNoHeader(t *testing.T) {
	objects := New(aws.Config{
		Region: "eu-west-1", Credentials: credentials.NewStaticCredentialsProvider("a", "b", "c"),
		RequestChecksumCalculation: aws.RequestChecksumCalculationWhenSupported,
		ResponseChecksumValidation: aws.ResponseChecksumValidationWhenSupported,
	}, "bucket")
	for _, method := range []string{"GET", "PUT"} {
		link, err := objects.Link(t.Context(), method, "runs/a b", time.Minute)
		if err != nil {
			t.Fatal(err)
		}
		u, _ := url.Parse(link)
		if !strings.HasPrefix(link, "https://bucket.s3.eu-west-1.amazonaws.com/runs/a%20b?") || strings.Contains(strings.ToLower(link), "checksum") ||
			u.Query().Get("X-Amz-SignedHeaders") != "host" || u.Query().Get("X-Amz-Expires") != "60" {
			t.Errorf("%s: %s", method, link)
		}
	}
	if _, err := objects.Link(t.Context(), "DELETE", "a", time.Minute); err == nil {
		t.Error("got a link that deletes")
	}
}
