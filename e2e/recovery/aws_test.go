//go:build deployed

package recovery

import (
	"bytes"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"

	h "github.com/stepform/stepform/e2e/harness"
	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/config/deployment"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/store/dynamo"
	s3store "github.com/stepform/stepform/internal/store/s3"
	"github.com/stepform/stepform/internal/store/sqlite"
	"github.com/stepform/stepform/internal/testkit/awsenv"
	"github.com/stepform/stepform/internal/testkit/moto"
)

// upload gives a table and a bucket the records and states of a data directory, which have the same keys.
func upload(t *testing.T, data string, aws *moto.Server) {
	ctx, name := t.Context(), awsutil.BucketName(deployment.DefaultName, moto.Account, awsenv.Region)
	moto.CreateTable(t, aws.Config(), awsutil.TableName(deployment.DefaultName))
	_, err := s3.NewFromConfig(aws.Config(), func(o *s3.Options) { o.UsePathStyle = true }).CreateBucket(ctx, &s3.CreateBucketInput{Bucket: &name})
	check(t, err)

	db, err := sqlite.OpenDB(filepath.Join(data, "records.db"))
	check(t, err)
	defer db.Close()
	rows, err := db.QueryContext(ctx, `SELECT pk, sk, value FROM records`)
	check(t, err)
	defer rows.Close()
	var ops []store.Op
	for rows.Next() {
		op := store.Op{Verb: store.Put}
		check(t, rows.Scan(&op.Key.Partition, &op.Key.Sort, &op.Value))
		ops = append(ops, op)
	}
	check(t, rows.Err())
	for some := range slices.Chunk(ops, store.MaxOps) {
		check(t, dynamo.New(aws.Config(), awsutil.TableName(deployment.DefaultName)).Commit(ctx, some...))
	}

	objects, bucket := os.DirFS(filepath.Join(data, "objects")), s3store.New(aws.Config(), name)
	check(t, fs.WalkDir(objects, "state", func(key string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		raw, err := fs.ReadFile(objects, key)
		if strings.Contains(key, "/infra2/app/") {
			// A state of this size is fetched by a link.
			raw = append(raw, bytes.Repeat([]byte(" "), 5<<20)...)
		}
		check(t, err)
		return bucket.Put(ctx, key, raw)
	}))
}

// recoveryRole stands before moto, and allows what the manual says that the role needs.
func recoveryRole(t *testing.T, aws *moto.Server) string {
	target, err := url.Parse(aws.URL)
	check(t, err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		_, action, _ := strings.Cut(r.Header.Get("X-Amz-Target"), ".")
		if action != "GetItem" && action != "Query" && r.Method != http.MethodGet && !bytes.Contains(body, []byte("Action=GetCallerIdentity")) {
			t.Errorf("the role may not %s %s %s", r.Method, r.URL, action)
			w.WriteHeader(http.StatusForbidden)
			return
		}
		httputil.NewSingleHostReverseProxy(target).ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestTheRecipeOnAWS(t *testing.T) {
	h.EachEngine(t, func(t *testing.T, s *h.Site) {
		aws, o := moto.Start(t), newOutage(t, s)
		upload(t, s.Data, aws)
		check(t, os.RemoveAll(s.Data))
		config := filepath.Join(s.Home, "deployment.yaml")
		shell := s.With(awsenv.Variables(recoveryRole(t, aws))...).With("DEPLOYMENT_YAML=" + config)
		o.findsEveryState(t, shell, o.manual.aws)
		h.Contains(t, shell.Text(t, h.Done, "state", "history", "moved", "--repository", "renamed", "--aws", config).Stdout, "VERSION")
	})
}
