package bench

import (
	"archive/zip"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/klauspost/compress/flate"
	"golang.org/x/mod/sumdb/dirhash"

	"github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/testkit"
	"github.com/stepform/stepform/internal/testkit/moto"
)

const (
	awsAddress = "registry.terraform.io/hashicorp/aws"
	// awsStack plans without a call to AWS, so that only the provider's own cost is timed.
	awsStack = `provider "aws" {
  region                      = "us-east-1"
  access_key                  = "none"
  secret_key                  = "none"
  skip_credentials_validation = true
  skip_requesting_account_id  = true
  skip_metadata_api_check     = true
}

resource "aws_sqs_queue" "queue" {
  count = 10
  name  = "round-%d-${count.index}"
}
`
)

// zippedAWS returns a mirror with the AWS provider as a registry serves it, and a lock file for it.
func zippedAWS(b *testing.B) (mirror, lock string) {
	found, _ := filepath.Glob(filepath.Join(moto.Mirror(b), awsAddress, "*", testkit.Platform))
	unpacked, err := filepath.EvalSymlinks(found[0])
	must(b, err)
	version, mirror := filepath.Base(filepath.Dir(found[0])), b.TempDir()
	must(b, os.MkdirAll(filepath.Join(mirror, awsAddress), 0o755))
	file, err := os.Create(filepath.Join(mirror, awsAddress, fmt.Sprintf("terraform-provider-aws_%s_%s.zip", version, testkit.Platform)))
	must(b, err)
	archive := zip.NewWriter(file)
	archive.RegisterCompressor(zip.Deflate, func(w io.Writer) (io.WriteCloser, error) { return flate.NewWriter(w, flate.DefaultCompression) })
	must(b, archive.AddFS(os.DirFS(unpacked)))
	must(b, archive.Close())
	must(b, file.Close())
	h1, err := dirhash.HashDir(unpacked, "", dirhash.Hash1)
	must(b, err)
	return mirror, fmt.Sprintf("provider %q {\n  version = %q\n  hashes  = [%q]\n}\n", awsAddress, version, h1)
}

// BenchmarkAWSProvider previews a pull request that changes one locked stack, against a bare
// engine with a warm plugin cache. The sides take turns, and each figure is the median of its
// rounds. They follow a first round, in which each side unpacks the provider.
func BenchmarkAWSProvider(b *testing.B) {
	const rounds = 5
	mirror, lock := zippedAWS(b)
	nowhere := httptest.NewServer(http.NotFoundHandler())
	defer nowhere.Close()
	site := harness.New(b, harness.Terraform)
	site.Shell = site.With("TF_CLI_CONFIG_FILE="+testkit.CLIConfig(b, mirror), "AWS_ENDPOINT_URL="+nowhere.URL)
	inRound := func(n int) harness.Files {
		return harness.Files{".terraform.lock.hcl": lock, "main.tf": fmt.Sprintf(awsStack, n)}
	}
	d, cache, played := serve(b, site, stacks(1, inRound(0))), "TF_PLUGIN_CACHE_DIR="+b.TempDir(), 0
	play := func() (ours, theirs time.Duration) {
		played++
		return d.preview(b, stacks(1, inRound(played)), 10), bare(b, site, 1, inRound(played), cache)
	}
	firstOurs, firstBare := play()
	var r race
	for b.Loop() {
		for range rounds {
			r.add(play())
		}
	}
	r.report(b, 1.15)
	b.ReportMetric(firstOurs.Seconds()/firstBare.Seconds(), "first-ratio")
}
