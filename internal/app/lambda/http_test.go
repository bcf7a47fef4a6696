package lambda

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
)

func serve(t *testing.T, event string, handler http.HandlerFunc) HTTPResponse {
	var request HTTPRequest
	if err := json.Unmarshal([]byte(event), &request); err != nil {
		t.Fatal(err)
	}
	return serveHTTP(t.Context(), handler, request)
}

func TestRoundTrip(t *testing.T) {
	got := serve(t, `{"version": "2.0", "rawPath": "/runs/a%2Fb", "rawQueryString": "stack=a%40b&stack=c",
		"cookies": ["a=1", "b=2"], "headers": {"host": "chosen.example.com", "x-note": "a,b"}, "body": "AP8=", "isBase64Encoded": true,
		"requestContext": {"domainName": "id.lambda-url.eu-west-1.on.aws", "http": {"method": "POST", "sourceIp": "192.0.2.1"},
			"authorizer": {"iam": {"userArn": "arn:caller"}}}}`,
		func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			w.Header()["Set-Cookie"] = []string{"c=3", "d=4"}
			w.Header()["Vary"] = []string{"A", "B"}
			w.WriteHeader(http.StatusCreated)
			fmt.Fprint(w, r.Method, " ", r.Host, r.URL.EscapedPath(), r.URL.Query()["stack"], r.Cookies(), r.Header.Get("X-Note"), callerARN(r), string(body))
		})
	body, _ := base64.StdEncoding.DecodeString(got.Body)
	if want := "POST id.lambda-url.eu-west-1.on.aws/runs/a%2Fb[a@b c] [a=1 b=2]a,barn:caller\x00\xff"; string(body) != want || !got.IsBase64Encoded {
		t.Errorf("got %q, want %q", body, want)
	}
	if got.StatusCode != http.StatusCreated || got.Headers["Vary"] != "A, B" || got.Headers["Set-Cookie"] != "" || !slices.Equal(got.Cookies, []string{"c=3", "d=4"}) {
		t.Errorf("got %+v", got)
	}
}

func TestNoResponseIsOverLambdasLimit(t *testing.T) {
	for size, want := range map[int]int{0: 200, maxBody: 200, maxBody + 1: 500} {
		got := serve(t, `{"rawPath": "/"}`, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, strings.Repeat("<", size)) })
		if payload, _ := json.Marshal(got); got.StatusCode != want || len(payload) > 6<<20 {
			t.Errorf("%d bytes: status %d in %d bytes", size, got.StatusCode, len(payload))
		}
	}
}

func TestMalformedEventsReachNoHandler(t *testing.T) {
	for _, event := range []string{`{}`, `{"rawPath": "/%zz"}`, `{"rawPath": "/", "body": "!", "isBase64Encoded": true}`} {
		if got := serve(t, event, func(http.ResponseWriter, *http.Request) { t.Error("served", event) }); got.StatusCode != http.StatusBadRequest {
			t.Errorf("%s: got %+v", event, got)
		}
	}
}
