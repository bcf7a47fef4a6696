package dynamo

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/stepform/stepform/internal/awsutil"
	"github.com/stepform/stepform/internal/store"
	"github.com/stepform/stepform/internal/testkit/awsenv"
)

// The contract test runs in e2e/deployed. An emulator gives none of these answers, which are from DynamoDB's API reference.
func TestWhatDynamoDBAnswersToACommit(t *testing.T) {
	canceled := func(code string) string {
		return `{"__type": "TransactionCanceledException", "CancellationReasons": [{"Code": "None"}, {"Code": "` + code + `"}]}`
	}
	const lost, done = "", "{}"
	for name, c := range map[string]struct {
		answers []string
		want    string
	}{
		"a lost answer":       {[]string{lost, `{"__type": "TransactionInProgressException"}`, done}, "written"},
		"an old version":      {[]string{canceled("ConditionalCheckFailed")}, "conflict"},
		"another transaction": {[]string{canceled("TransactionConflict")}, "conflict"},
		"throttling":          {[]string{canceled("ThrottlingError")}, "conflict"},
		"a bad item":          {[]string{canceled("ValidationError")}, "failed"},
	} {
		t.Run(name, func(t *testing.T) {
			tokens := map[string]bool{}
			awsenv.Serve(t, func(w http.ResponseWriter, r *http.Request) {
				var in struct{ ClientRequestToken string }
				_ = json.NewDecoder(r.Body).Decode(&in)
				answer := c.answers[0]
				if tokens[in.ClientRequestToken], c.answers = true, c.answers[1:]; answer == lost {
					w.WriteHeader(http.StatusInternalServerError)
				} else if answer != done {
					w.WriteHeader(http.StatusBadRequest)
				}
				_, _ = io.WriteString(w, answer)
			})
			cfg, _ := new(awsutil.LazyConfig).Get(t.Context())
			cfg.Retryer = func() aws.Retryer { return retry.AddWithMaxBackoffDelay(retry.NewStandard(), time.Millisecond) }
			err := New(cfg, "records").Commit(t.Context(), store.Op{Verb: store.Put, Key: store.Key{Partition: "a", Sort: "b"}, Version: 3})
			got := "failed"
			if err == nil {
				got = "written"
			} else if errors.Is(err, store.ErrConflict) {
				got = "conflict"
			}
			if got != c.want || len(tokens) != 1 || tokens[""] {
				t.Errorf("got %v with the tokens %v, want %s with one", err, tokens, c.want)
			}
		})
	}
}

func TestARecordOfALaterFormatIsRefused(t *testing.T) {
	for format, readable := range map[int64]bool{store.Format: true, store.Format + 1: false} {
		_, err := decode(item{"version": number(1), "format": number(format), "body": &types.AttributeValueMemberB{}})
		if (err == nil) != readable {
			t.Errorf("format %d gives %v", format, err)
		}
	}
}
