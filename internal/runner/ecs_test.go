package runner

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials"
)

func TestOnlyWhatCanPassIsWaitedFor(t *testing.T) {
	const cluster = "arn:aws:ecs:eu-west-1:111111111111:cluster/shop"
	for _, c := range []struct {
		status                 int
		body, inactive, failed string
	}{
		{200, `{"services":[{"status":"INACTIVE"},{"status":"ACTIVE"}],"failures":[]}`, "", ""},
		{200, `{"services":[{"status":"DRAINING"}]}`, "web is DRAINING", ""},
		{200, `{"services":[],"failures":[{"reason":"MISSING"}]}`, cluster + " has no service web", ""},
		{400, `{"__type":"ClusterNotFoundException","message":"Cluster not found."}`, "the cluster " + cluster + " does not exist", ""},
		{400, `{"__type":"com.amazon.coral.availability#ThrottlingException"}`, "ECS answered ThrottlingException", ""},
		{503, `<html>`, "ECS answered 503 Service Unavailable", ""},
		{400, `{"__type":"AccessDeniedException","Message":"no"}`, "", "the plan role needs ecs:DescribeServices: no"},
		{400, `{"__type":"InvalidParameterException","message":"bad"}`, "", "ECS answered InvalidParameterException: bad"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			if string(body) != `{"cluster":"`+cluster+`","services":["web"]}` || !strings.Contains(r.Header.Get("Authorization"), "/eu-west-1/ecs/aws4_request") {
				t.Errorf("got %s with %v", body, r.Header)
			}
			w.WriteHeader(c.status)
			fmt.Fprint(w, c.body)
		}))
		inactive, err := ecsQuery{
			Cluster: cluster, Service: "web", DefaultRegion: "us-east-1", Endpoint: server.URL,
			Credentials: credentials.NewStaticCredentialsProvider("id", "secret", ""),
		}.Inactive(t.Context())
		server.Close()
		failed := ""
		if err != nil {
			failed = err.Error()
		}
		if inactive != c.inactive || failed != c.failed {
			t.Errorf("%s: got %q and %q", c.body, inactive, failed)
		}
	}
}

func TestARequestNeedsARegion(t *testing.T) {
	for region, want := range map[string]string{"": "no region is set", "EU West": "is not a region"} {
		if _, err := (ecsQuery{Cluster: "a", Service: "b", Region: region}).client(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v", region, err)
		}
	}
}
