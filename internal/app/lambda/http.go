package lambda

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/aws/aws-lambda-go/events"
)

// maxBody is the largest body that fits Lambda's 6 MiB in base64, with room for headers.
const maxBody = (6<<20 - 64<<10) / 4 * 3

// The event and its answer.
type (
	HTTPRequest  = events.LambdaFunctionURLRequest
	HTTPResponse = events.LambdaFunctionURLResponse
)

type identityKey struct{}

// callerARN returns the ARN that AWS authenticated, or "" on a public URL.
func callerARN(r *http.Request) string {
	arn, _ := r.Context().Value(identityKey{}).(string)
	return arn
}

// serveHTTP answers one event of Lambda's payload format 2.0, which function URLs
// and HTTP APIs share. AWS's own lambdaurl package only streams, and a streamed
// response cannot be replaced when it grows too large.
//
// The request's Host is the name that AWS routed, and never one that the client chose.
func serveHTTP(ctx context.Context, handler http.Handler, event HTTPRequest) HTTPResponse {
	r, err := httpRequest(ctx, event)
	if err != nil {
		return refusal(http.StatusBadRequest, "the request's address or body is malformed")
	}
	recorder := httptest.NewRecorder()
	w := &limitedWriter{ResponseWriter: recorder}
	handler.ServeHTTP(w, r)
	if w.size > maxBody {
		return refusal(http.StatusInternalServerError, "the answer is larger than Lambda can send: ask for less at a time")
	}
	sent := recorder.Result()
	defer sent.Body.Close()
	if _, set := sent.Header["Content-Type"]; !set && w.size > 0 {
		sent.Header.Set("Content-Type", http.DetectContentType(recorder.Body.Bytes()))
	}
	response := HTTPResponse{StatusCode: sent.StatusCode, Headers: map[string]string{}, Cookies: sent.Header["Set-Cookie"], IsBase64Encoded: true}
	for name, values := range sent.Header {
		if name != "Set-Cookie" && len(values) > 0 {
			response.Headers[name] = strings.Join(values, ", ")
		}
	}
	// Always base64: as a JSON string, text can grow sixfold.
	if r.Method != http.MethodHead {
		response.Body = base64.StdEncoding.EncodeToString(recorder.Body.Bytes())
	}
	return response
}

func refusal(status int, message string) HTTPResponse {
	return HTTPResponse{StatusCode: status, Headers: map[string]string{"Content-Type": "application/json"}, Body: `{"error":"` + message + `"}`}
}

func httpRequest(ctx context.Context, event HTTPRequest) (*http.Request, error) {
	body, via := []byte(event.Body), event.RequestContext
	if event.IsBase64Encoded {
		var err error
		if body, err = base64.StdEncoding.DecodeString(event.Body); err != nil {
			return nil, err
		}
	}
	if !strings.HasPrefix(event.RawPath, "/") {
		return nil, errors.New("no path")
	}
	if via.Authorizer != nil && via.Authorizer.IAM != nil {
		ctx = context.WithValue(ctx, identityKey{}, via.Authorizer.IAM.UserARN)
	}
	r, err := http.NewRequestWithContext(ctx, via.HTTP.Method, "https://"+via.DomainName+event.RawPath, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	r.URL.RawQuery = event.RawQueryString
	r.RequestURI = r.URL.RequestURI()
	r.RemoteAddr = net.JoinHostPort(via.HTTP.SourceIP, "0")
	for name, value := range event.Headers {
		r.Header.Set(name, value)
	}
	if len(event.Cookies) > 0 {
		r.Header.Set("Cookie", strings.Join(event.Cookies, "; "))
	}
	return r, nil
}

// limitedWriter counts a body, and keeps none of it past maxBody.
type limitedWriter struct {
	http.ResponseWriter
	size int
}

func (w *limitedWriter) Write(p []byte) (int, error) {
	if w.size += len(p); w.size > maxBody {
		return 0, errors.New("the response is over Lambda's limit")
	}
	return w.ResponseWriter.Write(p)
}
