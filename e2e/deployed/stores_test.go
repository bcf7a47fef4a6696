//go:build deployed

package deployed

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/s3"

	"github.com/stepform/stepform/internal/store/dynamo"
	s3store "github.com/stepform/stepform/internal/store/s3"
	"github.com/stepform/stepform/internal/testkit/moto"
	"github.com/stepform/stepform/internal/testkit/storetest"
)

func (r *rig) s3() *s3.Client {
	return s3.NewFromConfig(r.aws, func(o *s3.Options) {
		// moto reports a multipart upload's checksum as if it were the whole object's.
		o.UsePathStyle, o.ResponseChecksumValidation = true, aws.ResponseChecksumValidationWhenRequired
	})
}

func (r *rig) createBucket(t *testing.T, name string) {
	_, err := r.s3().CreateBucket(t.Context(), &s3.CreateBucketInput{Bucket: &name})
	check(t, err)
}

func (r *rig) recordsContract(t *testing.T) {
	moto.CreateTable(t, r.aws, "contract")
	storetest.Records(t, dynamo.New(r.aws, "contract"))
}

func (r *rig) objectsContract(t *testing.T) {
	r.createBucket(t, "contract")
	storetest.Objects(t, s3store.New(r.aws, "contract"))
}
