package awsutil

import (
	"errors"
	"net/http"
	"testing"
	"time"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"

	"github.com/stepform/stepform/internal/testkit"
)

func TestASilentServiceIsGivenUp(t *testing.T) {
	usual := deadlines
	defer func() { deadlines = usual }()
	deadlines.Stall = 50 * time.Millisecond
	cfg, err := LoadConfig(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+testkit.Silent(t), nil)
	response, err := cfg.HTTPClient.Do(request)
	if err == nil {
		response.Body.Close()
	}
	if _, overdue := errors.AsType[*awshttp.ResponseTimeoutError](err); !overdue {
		t.Errorf("got %v", err)
	}
}
