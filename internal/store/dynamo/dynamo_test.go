package dynamo

import (
	"encoding/json"
	"errors"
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

// The contract test runs in e2e/deployed. An emulator never loses an answer, so this does.
func TestPutAfterALostAnswer(t *testing.T) {
	for name, c := range map[string]struct {
		lost, written bool
		now           string
		want          string
	}{
		"it was written":               {true, true, "4", "written"},
		"and others have written":      {true, true, "11", "written"},
		"somebody else won":            {true, false, "4", "conflict"},
		"the mark is gone":             {true, false, "12", "unknown"},
		"an old version, nothing lost": {false, false, "12", "conflict"},
	} {
		t.Run(name, func(t *testing.T) {
			awsenv.Serve(t, func(w http.ResponseWriter, r *http.Request) {
				if c.lost {
					c.lost = false
					w.WriteHeader(http.StatusInternalServerError)
					return
				}
				var in struct {
					ExpressionAttributeNames  map[string]string
					ExpressionAttributeValues map[string]any
				}
				_ = json.NewDecoder(r.Body).Decode(&in)
				item := map[string]any{"version": map[string]string{"N": c.now}, "body": map[string]string{"B": ""}}
				if c.written {
					item[in.ExpressionAttributeNames["#slot"]] = in.ExpressionAttributeValues[":mark"]
				}
				w.WriteHeader(http.StatusBadRequest)
				_ = json.NewEncoder(w).Encode(map[string]any{"__type": "ConditionalCheckFailedException", "Item": item})
			})
			cfg, _ := new(awsutil.LazyConfig).Get(t.Context())
			cfg.Retryer = func() aws.Retryer { return retry.AddWithMaxBackoffDelay(retry.NewStandard(), time.Millisecond) }
			err := New(cfg, "records").Put(t.Context(), store.Key{Partition: "a", Sort: "b"}, 3, nil)
			got := "unknown"
			if err == nil {
				got = "written"
			} else if errors.Is(err, store.ErrConflict) {
				got = "conflict"
			}
			if got != c.want {
				t.Errorf("got %v, want %s", err, c.want)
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
